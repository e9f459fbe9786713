//! `ampoule serve`: from listening to the end of the drain.

mod api;
mod impatient;
mod intake;
mod listener;
mod openapi;
mod response;
mod routes;
mod tokens;

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use ampoule::attestations::{Size, Span};
use anyhow::{Result, anyhow, ensure};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use tokio::sync::Semaphore;

use self::impatient::Impatient;
use self::listener::{Address, Listener};
pub use self::routes::Caller;
use self::routes::Routes;
use self::tokens::Tokens;
use super::service::{Service, plain};
use crate::{Host, printer, trust};

const MAX_CONNECTIONS: usize = 1024;
const MAX_HEAD: usize = 32 << 10;
/// For each of a request's head, its body and the response. An idle connection lasts as long.
const TRANSFER_TIME: Duration = Duration::from_secs(30);
const REVOCATIONS_INTERVAL: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// IP:PORT, or the path of a Unix socket
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8437")]
    listen: Address,
    /// Bearer tokens, as a line of `TOKEN` or `CALLER TOKEN` each [default: $AMPOULE_HOME/tokens, made once]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The largest request body
    #[arg(long, value_name = "SIZE", default_value = "16MiB")]
    max_request: Size,
    /// How long calls may go on after SIGTERM
    #[arg(long, value_name = "DURATION", default_value = "1m")]
    drain: Span,
    /// Install the revocation list from here every minute, as `trust update` would
    #[arg(long, value_name = "FILE|URL")]
    revocations: Option<PathBuf>,
    #[command(flatten)]
    service: super::Options,
}

pub fn run(host: &Host, options: Options) -> Result<()> {
    let service = Service::start(host, options.service)?;
    let tokens = match (options.token_file, &options.listen) {
        (Some(path), _) => Some(Tokens::open(path)?),
        (None, Address::Tcp(_)) => Some(Tokens::of_home(&host.home)?),
        (None, Address::Unix(_)) => None,
    };
    tokens.iter().try_for_each(|tokens| service.roots.require_outside(tokens.path()))?;
    service.roots.require_private_output()?;
    if let Some(source) = options.revocations {
        follow_revocations(host.clone(), source)?;
    }
    let routes = Arc::new(Routes::new(service.clone(), tokens, options.max_request));

    super::run_to_end(&service, async {
        let mut stop = super::stop_signals()?;
        let (listener, connections) = (Listener::bind(&options.listen)?, GracefulShutdown::new());
        printer::note(format_args!("listening on {listener}"));
        let starting = async {
            let service = service.clone();
            tokio::task::spawn_blocking(move || prepare(&service)).await??;
            routes.declare_started();
            std::future::pending::<Result<()>>().await
        };
        tokio::select! {
            never = accept(listener, &routes, &connections) => match never {},
            failed = starting => return failed,
            () = stop() => printer::note(format_args!("draining, for at most {}", options.drain)),
        }
        tokio::select! {
            () = connections.shutdown() => {}
            _ = tokio::time::timeout(options.drain.duration(), stop()) => printer::warning("cancelling the calls that are left"),
        }
        Ok(())
    })
}

/// Starts each tool's first sandboxes. A host on which none will start should not take calls.
fn prepare(service: &Service) -> Result<()> {
    let (mut started, mut failed) = (0, 0);
    let survey = service.survey().map_err(|failure| printer::warning(anyhow!(failure.message)));
    for (name, image) in survey.unwrap_or_default() {
        match image.map(|_| service.pool.prepare(&name).map_err(plain)) {
            Ok(Ok(())) => started += 1,
            Ok(Err(error)) => {
                printer::warning(format_args!("{name} does not start: {error:#}"));
                failed += 1;
            }
            Err(error) => printer::warning(format_args!("{name} is not offered: {error:#}")),
        }
    }
    ensure!(started > 0 || failed == 0, "no tool starts on this host; `ampoule doctor` says more");
    printer::note(format_args!("offering {started} tool(s)"));
    Ok(())
}

/// A list that cannot be had leaves the installed one in force, until that expires.
fn follow_revocations(host: Host, source: PathBuf) -> Result<()> {
    let install = move || {
        if let Err(error) = trust::install_list(&host, &source) {
            printer::warning(format_args!("cannot renew the revocation list: {error:#}"));
        }
    };
    install();
    thread::Builder::new().name("revocations".into()).spawn(move || {
        loop {
            thread::sleep(REVOCATIONS_INTERVAL);
            install();
        }
    })?;
    Ok(())
}

async fn accept(
    listener: Listener,
    routes: &Arc<Routes>,
    connections: &GracefulShutdown,
) -> Infallible {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let place = places.clone().acquire_owned().await;
        let Ok((stream, peer)) = listener.accept().await else {
            // Out of descriptors, most likely, and then each further try would fail at once.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let routes = routes.clone();
        let respond = service_fn(move |request| routes.clone().respond(request, peer));
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(TRANSFER_TIME)
            .max_buf_size(MAX_HEAD)
            .serve_connection(TokioIo::new(Impatient::new(stream)), respond);
        let connection = connections.watch(connection);
        tokio::spawn(async move { drop((connection.await, place)) });
    }
}

//! The HTTP server, from listening to the end of the drain.

mod api;
mod bodies;
mod connections;
mod limits;
mod listener;
mod middleware;
mod openapi;
mod response;
mod routes;
mod state;
mod tokens;
mod write_timeout;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use ampoule_base::text::printable_path;
use ampoule_base::{Size, Span};
use hyper_util::server::graceful::GracefulShutdown;

pub use self::listener::Address;
use self::listener::Listener;
use self::state::ServerState;
use self::tokens::Tokens;
use crate::failure::Failure;
use crate::service::Service;
use crate::{ServerError, revocations};

/// How an [`HttpServer`] listens, and whom it serves.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct HttpOptions {
    /// The TCP port or Unix socket to listen on.
    pub listen: Address,
    /// The file of bearer tokens. Without it, a TCP port uses `tokens` in the home, which is made
    /// once, and a Unix socket needs none.
    pub token_file: Option<PathBuf>,
    /// The largest request body.
    pub max_request: Size,
    /// How long calls may go on after the server is told to stop.
    pub drain: Span,
    /// A file or a URL from which the revocation list is installed every minute.
    pub revocations: Option<PathBuf>,
}

/// Offers a [`Service`] over HTTP, as a JSON API and as MCP.
pub struct HttpServer {
    state: Arc<ServerState>,
    options: HttpOptions,
}

impl HttpOptions {
    /// Makes the options that `ampoule serve --listen` would use.
    pub fn new(listen: Address) -> Self {
        Self {
            listen,
            token_file: None,
            max_request: Size::mib(16),
            drain: Span::seconds(60),
            revocations: None,
        }
    }
}

impl HttpServer {
    /// Checks the tokens and the folders, and installs the revocation list. That may block, so call
    /// this outside any Tokio runtime.
    pub fn new(service: Arc<Service>, options: HttpOptions) -> Result<Self, ServerError> {
        let tokens = match (&options.token_file, &options.listen) {
            (Some(path), _) => Some(Tokens::open(path.clone())?),
            (None, Address::Tcp(_)) => {
                let tokens = Tokens::in_home(&service.home)?;
                service
                    .note(format_args!("the bearer token is in {}", printable_path(tokens.path())));
                Some(tokens)
            }
            (None, Address::Unix(_)) => None,
        };
        tokens.iter().try_for_each(|tokens| service.roots.require_outside(tokens.path()))?;
        service.roots.require_private_output()?;
        if let Some(source) = &options.revocations {
            revocations::follow(&service, source.clone())?;
        }
        Ok(Self { state: ServerState::new(service, tokens, options.max_request).into(), options })
    }

    /// Serves until `stop` returns, and then lets the calls in progress finish. It returns at once
    /// if `stop` returns a second time.
    pub async fn serve(self, mut stop: impl AsyncFnMut()) -> Result<(), ServerError> {
        let Self { state, options } = self;
        let service = &state.service;
        let listener = Listener::bind(&options.listen)?;
        if matches!(options.listen, Address::Tcp(address) if !address.ip().is_loopback()) {
            service.warn("this is plain HTTP; beyond a network that you trust, put TLS before it");
        }
        service.note(format_args!("listening on {listener}"));

        let starting = async {
            service.on_own_thread(prepare_tools).await.map_err(io::Error::other)??;
            state.has_started.store(true, Ordering::Relaxed);
            std::future::pending().await
        };
        let open = GracefulShutdown::new();
        tokio::select! {
            never = connections::accept(listener, routes::router(state.clone()), &open) => match never {},
            failed = starting => return failed,
            () = stop() => service.note(format_args!("draining, for at most {}", options.drain)),
        }
        tokio::select! {
            () = open.shutdown() => {}
            _ = tokio::time::timeout(options.drain.duration(), stop()) => {
                service.warn("cancelling the calls that are left");
            }
        }
        Ok(())
    }
}

/// Starts each tool's first sandboxes. A host on which none will start should not take calls.
fn prepare_tools(service: &Service) -> Result<(), ServerError> {
    let mut started = 0;
    let mut failed = 0;
    let stored = service.stored_tools().inspect_err(|failure| service.warn(failure.message()));
    for (name, offer) in stored.unwrap_or_default() {
        match offer.map(|_| service.pool.prepare(&name).map_err(Failure::from)) {
            Ok(Ok(())) => started += 1,
            Ok(Err(failure)) => {
                service.warn(format_args!("{name} does not start: {}", failure.message()));
                failed += 1;
            }
            Err(failure) => {
                service.warn(format_args!("{name} is not offered: {}", failure.message()))
            }
        }
    }
    if started == 0 && failed > 0 {
        return Err(ServerError::NoToolStarts);
    }
    service.note(format_args!("offering {started} tool(s)"));
    Ok(())
}

//! The HTTP server, from listening to the end of the drain.

mod api;
mod bodies;
mod connections;
mod file_routes;
mod health;
mod limits;
mod listener;
mod mcp_thread;
mod middleware;
mod open_connections;
mod openapi;
mod response;
mod routes;
mod state;
mod tls;
mod write_timeout;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ampoule_base::{Size, Span};
use hyper_util::server::graceful::GracefulShutdown;

use self::health::Health;
pub use self::listener::Address;
use self::listener::Listener;
use self::mcp_thread::McpThread;
use self::state::ServerState;
use self::tls::Tls;
pub use self::tls::TlsFiles;
use crate::auth::Authenticator;
use crate::service::{Service, on_own_thread, repeat};
use crate::{ServerError, revocations};

/// How often the server looks for issuers whose keys are due to be fetched.
const KEYS_INTERVAL: Duration = Duration::from_secs(5);

/// How an [`HttpServer`] listens, and whom it serves.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct HttpOptions {
    /// The TCP port or Unix socket to listen on.
    pub listen: Address,
    /// The file of bearer tokens. Without it, a TCP port uses `hashed-tokens` and `tokens` in the
    /// home, and a Unix socket needs none.
    pub token_file: Option<PathBuf>,
    /// The file that gives each caller their rights. Without it, all have those of the service.
    pub callers: Option<PathBuf>,
    /// The certificate and the key with which to speak TLS.
    pub tls: Option<TlsFiles>,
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
    tls: Option<Arc<Tls>>,
    options: HttpOptions,
}

impl HttpOptions {
    /// Makes the options that `ampoule serve --listen` would use.
    pub fn new(listen: Address) -> Self {
        Self {
            listen,
            token_file: None,
            callers: None,
            tls: None,
            max_request: Size::mib(16),
            drain: Span::seconds(60),
            revocations: None,
        }
    }
}

impl HttpServer {
    /// Checks the tokens, the callers, the certificate and the folders. That may block, so call this
    /// outside any Tokio runtime.
    pub fn new(service: Arc<Service>, options: HttpOptions) -> Result<Self, ServerError> {
        let mut private = service.private.clone();
        let output = service.default_rights.common_output.clone();
        private.add_output(&output.unwrap_or_else(std::env::temp_dir))?;
        let keys = options.tls.iter().map(|files| files.key.clone());
        keys.chain(service.storage.private_folders())
            .try_for_each(|path| private.add_secret(&path))?;
        let authenticator = Arc::new(Authenticator::new(
            service.clone(),
            options.token_file.clone(),
            options.callers.clone(),
            matches!(options.listen, Address::Unix(_)),
            private,
        )?);
        let tls = options
            .tls
            .clone()
            .map(|files| Tls::new(service.clone(), files).map(Arc::new))
            .transpose()?;
        if options.callers.is_some() {
            repeat("issuer-keys", &authenticator, KEYS_INTERVAL, Authenticator::refresh_keys)?;
        }
        if let Some(source) = &options.revocations {
            revocations::follow(&service, source.clone())?;
        }
        let health = Health::new(service.clone(), authenticator.clone(), tls.clone())?;
        let max_request = options.max_request;
        let mcp = McpThread::start(service.clone(), max_request)?;
        Ok(Self {
            state: ServerState { service, mcp, authenticator, health, max_request }.into(),
            tls,
            options,
        })
    }

    /// Serves until `stop` returns, and then lets the calls in progress finish. It returns at once
    /// if `stop` returns a second time.
    pub async fn serve(self, mut stop: impl AsyncFnMut()) -> Result<(), ServerError> {
        let Self { state, tls, options } = self;
        let service = &state.service;
        let listener = Listener::bind(&options.listen)?;
        if tls.is_none()
            && matches!(options.listen, Address::Tcp(address) if !address.ip().is_loopback())
        {
            service.warn("this is plain HTTP; beyond a network that you trust, give --tls-cert and --tls-key");
        }
        service.note(format_args!(
            "listening on {}",
            listener.describe(if tls.is_some() { "https" } else { "http" })?
        ));

        let starting = async {
            let state = state.clone();
            on_own_thread(move || state.health.start_tools()).await?;
            std::future::pending().await
        };
        let open = GracefulShutdown::new();
        tokio::select! {
            never = connections::accept(listener, tls, routes::router(state.clone()), &open) => match never {},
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

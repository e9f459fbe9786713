//! Accepts connections, and holds each to its limits. `axum::serve` has no way to set these.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::Request;
use hyper::server::conn::http1;
use hyper::service::{Service as _, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::limits::{HANDSHAKE_TIME, MAX_CONNECTIONS, MAX_HEAD, TRANSFER_TIME};
use super::listener::{Listener, Stream};
use super::open_connections::OpenConnections;
use super::tls::Tls;
use super::write_timeout::WriteTimeout;
use crate::service::on_own_thread;

/// Serves `router` until this future is dropped, which also closes the port.
pub async fn accept(
    listener: Listener,
    tls: Option<Arc<Tls>>,
    router: Router,
    open: &GracefulShutdown,
) -> Infallible {
    let connections = OpenConnections::new(MAX_CONNECTIONS);
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            // The process is most likely out of descriptors, and another try would fail at once.
            connections.close_one();
            tokio::time::sleep(Duration::from_millis(10)).await;
            continue;
        };
        let (connection, closed) = connections.add();
        let router = TowerToHyperService::new(router.clone());
        let respond = service_fn(move |mut request: Request<_>| {
            request.extensions_mut().insert(peer);
            request.extensions_mut().insert(connection.clone());
            router.call(request)
        });
        let watcher = open.watcher();
        let tls = tls.clone();
        let serve = async move {
            let Ok(Ok(stream)) = timeout(HANDSHAKE_TIME, secure(stream, tls)).await else { return };
            let connection = http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(TRANSFER_TIME)
                .max_buf_size(MAX_HEAD)
                .serve_connection(TokioIo::new(WriteTimeout::new(stream)), respond);
            let _ = watcher.watch(connection).await;
        };
        tokio::spawn(async move {
            tokio::select! { () = serve => (), _ = closed => () }
        });
        // A connection that was told to close must get to do so before more are accepted.
        tokio::task::yield_now().await;
    }
}

/// Makes the TLS handshake on `stream`, if this server speaks TLS.
async fn secure(stream: Box<dyn Stream>, tls: Option<Arc<Tls>>) -> io::Result<Box<dyn Stream>> {
    let Some(tls) = tls else { return Ok(stream) };
    let loaded =
        on_own_thread(move || tls.current().ok_or(io::Error::from(io::ErrorKind::NotFound)))
            .await?;
    Ok(Box::new(TlsAcceptor::from(loaded.config.clone()).accept(stream).await?))
}

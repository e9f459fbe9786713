//! Accepts connections, and holds each to its limits. `axum::serve` has no way to set these.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::Request;
use hyper::server::conn::http1;
use hyper::service::{Service as _, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::sync::Semaphore;

use super::limits::{MAX_CONNECTIONS, MAX_HEAD, TRANSFER_TIME};
use super::listener::Listener;
use super::write_timeout::WriteTimeout;

/// Serves `router` until this future is dropped, which also closes the port.
pub async fn accept(listener: Listener, router: Router, open: &GracefulShutdown) -> Infallible {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let permit = permits.clone().acquire_owned().await;
        let Ok((stream, peer)) = listener.accept().await else {
            // The process is most likely out of descriptors, and another try would fail at once.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let router = TowerToHyperService::new(router.clone());
        let respond = service_fn(move |mut request: Request<_>| {
            request.extensions_mut().insert(peer);
            router.call(request)
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(TRANSFER_TIME)
            .max_buf_size(MAX_HEAD)
            .serve_connection(TokioIo::new(WriteTimeout::new(stream)), respond);
        let connection = open.watch(connection);
        tokio::spawn(async move { drop((connection.await, permit)) });
    }
}

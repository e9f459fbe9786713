//! What happens to every request before it is routed, and to every response afterwards.

use axum::Extension;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::{ALLOW, AUTHORIZATION, CONNECTION, ORIGIN};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http_body_util::BodyExt;

use super::listener::Peer;
use super::open_connections::Connection;
use super::state::{ServerState, SharedState};
use crate::callers::Caller;
use crate::failure::Failure;
use crate::service::on_own_thread;

/// The paths that anybody may ask for. Every other path needs a caller, whether or not it has a
/// route.
const PUBLIC_PATHS: [&str; 2] = ["/healthz", "/readyz"];

pub async fn count_response(State(state): SharedState, request: Request, next: Next) -> Response {
    let response = next.run(request).await;
    state.service.metrics.count_response(response.status().as_u16());
    // The path is the caller's own text, so it is not traced.
    tracing::debug!(status = response.status().as_u16(), "answered a request");
    response
}

/// Gives the request its [`Caller`], or refuses it.
pub async fn authenticate(
    State(state): SharedState,
    Extension(peer): Extension<Peer>,
    Extension(connection): Extension<Connection>,
    mut request: Request,
    next: Next,
) -> Response {
    let response = if PUBLIC_PATHS.contains(&request.uri().path()) {
        next.run(request).await
    } else {
        match caller_of(&state, request.headers(), peer).await {
            Ok(caller) => {
                let busy = connection.begin_request(&caller.name);
                request.extensions_mut().insert(caller);
                // A download keeps the connection busy until its body has been sent.
                let hold = move |error| {
                    let _busy = &busy;
                    error
                };
                return next.run(request).await.map(|body| Body::new(body.map_err(hold)));
            }
            Err(failure) => failure.into_response(),
        }
    };
    // Connections are limited, so an unknown caller may not keep one open.
    ([(CONNECTION, "close")], response).into_response()
}

async fn caller_of(
    state: &ServerState,
    headers: &HeaderMap,
    Peer(user): Peer,
) -> Result<Caller, Failure> {
    if headers.contains_key(ORIGIN) {
        return Err(Failure::FromWebPage);
    }
    let header = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()).map(String::from);
    let authenticator = state.authenticator.clone();
    on_own_thread(move || authenticator.caller(header.as_deref(), user)).await
}

/// Gives a 405 the JSON body that every other failure has.
pub async fn explain_wrong_method(mut request: Request, next: Next) -> Response {
    // axum would answer HEAD wherever GET has a route. The API has no HEAD, nor any OPTIONS.
    if request.method() == Method::HEAD {
        *request.method_mut() = Method::OPTIONS;
    }
    let response = next.run(request).await;
    let allowed = response.headers().get(ALLOW).and_then(|value| value.to_str().ok());
    match allowed.map(|methods| methods.replace(",HEAD", "")) {
        Some(allowed) if response.status() == StatusCode::METHOD_NOT_ALLOWED => {
            ([(ALLOW, allowed.clone())], Failure::WrongMethod { allowed }).into_response()
        }
        _ => response,
    }
}

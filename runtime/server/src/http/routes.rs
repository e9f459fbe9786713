//! What each path does. To add a route, write its handler here with `#[utoipa::path]`, and add one
//! line to [`router`]. It is then authenticated, counted and described in `/openapi.json`.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::{ALLOW, CONTENT_TYPE};
use axum::http::{Method, StatusCode};
use axum::middleware::{from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};
use percent_encoding::percent_decode_str;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::api::{self, Call, Outcome, Problem, Tools};
use super::response::json;
use super::state::ServerState;
use super::{middleware, openapi};
use crate::failure::{Failure, LoggedFailure};
use crate::service::{Caller, Service};

const TOOL_PREFIX: &str = "/v1/tools/";

const NOT_AUTHENTICATED: &str = "The bearer token is missing or unknown";
const FORBIDDEN: &str = "The policy refuses the image, or a web page sent the request";
const SERVER_FAILED: &str = "The server failed";
const UNAVAILABLE: &str = "The policy is broken, or the host has no sandbox for this tool";

type SharedState = State<Arc<ServerState>>;

pub fn router(state: Arc<ServerState>) -> Router {
    let (routes, description) = OpenApiRouter::with_openapi(openapi::outline())
        .routes(routes!(list_tools))
        .routes(routes!(call_tool))
        .routes(routes!(health))
        .routes(routes!(readiness))
        .routes(routes!(metrics))
        .split_for_parts();
    let description = Arc::new(description);
    let routes = routes
        .route("/mcp", post(mcp))
        .route("/openapi.json", get(async move || json(&*description)))
        .fallback(no_route)
        .with_state(state.clone());
    // The outer router has no routes, so its layers run before any routing. The last runs first.
    Router::new()
        .fallback_service(routes)
        .layer(from_fn(middleware::explain_wrong_method))
        .layer(from_fn_with_state(state.clone(), middleware::authenticate))
        .layer(from_fn_with_state(state, middleware::count_response))
}

/// List the tools that may run now
#[utoipa::path(
    get,
    path = "/v1/tools",
    operation_id = "listTools",
    responses(
        (status = 200, body = Tools, description = "The tools that the policy admits"),
        (status = 401, body = Problem, description = NOT_AUTHENTICATED),
        (status = 403, body = Problem, description = FORBIDDEN),
        (status = 500, body = Problem, description = SERVER_FAILED),
        (status = 503, body = Problem, description = UNAVAILABLE),
    )
)]
async fn list_tools(State(state): SharedState) -> Result<Response, Failure> {
    Ok(json(&Tools::from(state.service.offered_tools().await?)))
}

/// Run a tool once
#[utoipa::path(
    post,
    path = "/v1/tools/{tool}",
    operation_id = "callTool",
    params(("tool" = String, Path, description = "NAME, NAME@VERSION or NAME@sha256:…", example = "jq")),
    request_body = Call,
    responses(
        (status = 200, body = Outcome, description = "The tool ran, whatever its exit status"),
        (status = 400, body = Problem, description = "The call cannot be made as asked"),
        (status = 401, body = Problem, description = NOT_AUTHENTICATED),
        (status = 403, body = Problem, description = FORBIDDEN),
        (status = 404, body = Problem, description = "There is no such tool"),
        (status = 408, body = Problem, description = "The body came too slowly"),
        (status = 413, body = Problem, description = "The body is over the server's limit"),
        (status = 429, body = Problem, description = "The queue is full; try again"),
        (status = 500, body = Problem, description = SERVER_FAILED),
        (status = 502, body = Problem, description = "The sandbox did not start, or was lost in mid-call"),
        (status = 503, body = Problem, description = UNAVAILABLE),
    )
)]
async fn call_tool(
    State(state): SharedState,
    Extension(caller): Extension<Caller>,
    request: Request,
) -> Result<Response, LoggedFailure> {
    // axum's `Path` would refuse a name that is not UTF-8 before the call log saw it.
    let tool = request.uri().path().strip_prefix(TOOL_PREFIX).unwrap_or_default();
    let tool = percent_decode_str(tool).decode_utf8_lossy().into_owned();
    let (permit, call_request) = match state.bodies.read(&state.service, request.into_body()).await
    {
        Ok((permit, body)) => (permit, api::parse_call(&body)),
        Err(failure) => return Err(state.service.log_unread(&caller, &tool, failure).await),
    };
    let call = state.service.call(&caller, &tool, call_request).await?;
    Ok(permit.keep_until_sent(json(&Outcome::from(call))))
}

/// Ask whether the server is alive
#[utoipa::path(
    get,
    path = "/healthz",
    operation_id = "health",
    security(),
    responses((status = 200, body = String, description = "The server is alive"))
)]
async fn health() -> impl IntoResponse {
    ([(CONTENT_TYPE, "text/plain")], "alive\n")
}

/// Ask whether the server can take calls
#[utoipa::path(
    get,
    path = "/readyz",
    operation_id = "readiness",
    security(),
    responses(
        (status = 200, body = String, description = "It has started, and its policy is usable"),
        (status = 503, body = Problem, description = UNAVAILABLE),
    )
)]
async fn readiness(State(state): SharedState) -> Result<impl IntoResponse, Failure> {
    // Anybody may ask, so the answer gives no detail.
    let reason = match state.service.one_at_a_time(Service::check).await {
        Ok(()) if state.has_started.load(Ordering::Relaxed) => {
            return Ok(([(CONTENT_TYPE, "text/plain")], "ready\n"));
        }
        Ok(()) => "it is starting",
        Err(_) => "its policy, revocation list or call log is unusable; /v1/tools says why",
    };
    Err(Failure::NotReady { reason })
}

/// Read the server's metrics
#[utoipa::path(
    get,
    path = "/metrics",
    operation_id = "metrics",
    responses(
        (status = 200, body = String, content_type = "application/openmetrics-text", description = "For Prometheus"),
        (status = 401, body = Problem, description = NOT_AUTHENTICATED),
        (status = 403, body = Problem, description = FORBIDDEN),
    )
)]
async fn metrics(State(state): SharedState) -> impl IntoResponse {
    let text = state.service.metrics.render(state.service.pool.status());
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}

async fn mcp(
    State(state): SharedState,
    Extension(caller): Extension<Caller>,
    request: Request,
) -> Result<Response, LoggedFailure> {
    let (head, body) = request.into_parts();
    let (permit, body) = match state.bodies.read(&state.service, body).await {
        Ok(read) => read,
        Err(failure) => return Err(state.service.log_unread(&caller, "", failure).await),
    };
    let response = state.mcp.handle(Request::from_parts(head, Body::from(body))).await;
    Ok(permit.keep_until_sent(response.into_response()))
}

/// Answers a path that has no route. A tool's name that is empty or has a `/` in it still makes a
/// call, which is refused and logged.
async fn no_route(state: SharedState, caller: Extension<Caller>, request: Request) -> Response {
    match request.uri().path().starts_with(TOOL_PREFIX) {
        true if request.method() == Method::POST => {
            call_tool(state, caller, request).await.into_response()
        }
        true => (StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, "POST")]).into_response(),
        false => Failure::UnknownPath.into_response(),
    }
}

//! What each path does. To add a route, write its handler here with `#[utoipa::path]`, and add one
//! line to [`router`]. It is then authenticated, counted and described in `/openapi.json`.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::{ALLOW, CONTENT_TYPE};
use axum::http::{Method, StatusCode};
use axum::middleware::{from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::api::{self, Call, Outcome, Problem, Tools};
use super::openapi::{FORBIDDEN, NOT_AUTHENTICATED, SERVER_FAILED, UNAVAILABLE};
use super::response::{json, name_after};
use super::state::{ServerState, SharedState};
use super::{bodies, file_routes, middleware, openapi};
use crate::callers::Caller;
use crate::failure::{Failure, LoggedFailure};
use crate::json_values;
use crate::service::on_own_thread;

const TOOL_PREFIX: &str = "/v1/tools/";

pub fn router(state: Arc<ServerState>) -> Router {
    let (routes, description) = OpenApiRouter::with_openapi(openapi::outline())
        .routes(routes!(list_tools))
        .routes(routes!(call_tool))
        .routes(routes!(file_routes::list))
        .routes(routes!(file_routes::upload, file_routes::download, file_routes::delete))
        .routes(routes!(health))
        .routes(routes!(readiness))
        .routes(routes!(metrics))
        .split_for_parts();
    let description = Arc::new(description);
    let routes = routes
        // OpenAPI cannot say that a parameter may hold a `/`, as a stored file's name does.
        .route(
            "/v1/files/{name}/{*rest}",
            get(file_routes::download).post(file_routes::upload).delete(file_routes::delete),
        )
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
        (status = 200, body = Tools, description = "The caller's tools that the policy admits"),
        (status = 401, body = Problem, description = NOT_AUTHENTICATED),
        (status = 403, body = Problem, description = FORBIDDEN),
        (status = 500, body = Problem, description = SERVER_FAILED),
        (status = 503, body = Problem, description = UNAVAILABLE),
    )
)]
async fn list_tools(
    State(state): SharedState,
    Extension(caller): Extension<Caller>,
) -> Result<Response, Failure> {
    state
        .service
        .one_at_a_time(&caller, |service, caller| {
            Ok(json(&Tools::new(&service.tools_of(caller)?, &caller.rights)))
        })
        .await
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
        (status = 404, body = Problem, description = "The caller has no such tool"),
        (status = 408, body = Problem, description = "The body came too slowly"),
        (status = 413, body = Problem, description = "The body is over the server's limit, or the caller's quota is used up"),
        (status = 429, body = Problem, description = "The queue is full, or the caller is over their rate; try again"),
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
    let service = &state.service;
    let tool = name_after(TOOL_PREFIX, request.uri());
    let (permit, body) =
        match bodies::read(service, &caller, request.into_body(), state.max_request).await {
            Ok(read) => read,
            Err(failure) => return Err(service.refuse(&caller, &tool, failure).await),
        };
    // The call's thread holds the permit too, since it goes on for a while if the caller leaves.
    let held = permit.clone();
    let read = move || json_values::check(&body).and_then(|()| api::parse_call(&body));
    service
        .call(&caller, &tool, read, move |_, call| {
            Ok(held.keep_until_sent(json(&Outcome::new(call)?)))
        })
        .await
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
        (status = 200, body = String, description = "A call could be served now"),
        (status = 503, body = Problem, description = "No call could be served, for the reason given"),
    )
)]
async fn readiness(State(state): SharedState) -> Result<impl IntoResponse, Failure> {
    state.health.check().await.map_err(|reason| Failure::NotReady { reason })?;
    Ok(([(CONTENT_TYPE, "text/plain")], "ready\n"))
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
async fn metrics(
    State(state): SharedState,
    Extension(caller): Extension<Caller>,
) -> Result<impl IntoResponse, Failure> {
    if !caller.rights.reads_metrics {
        return Err(Failure::NoMetrics);
    }
    let is_ready = state.health.check().await.is_ok();
    let text = state.service.metrics.render(state.service.pool.status(), is_ready);
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}

async fn mcp(
    State(state): SharedState,
    Extension(caller): Extension<Caller>,
    request: Request,
) -> Result<Response, LoggedFailure> {
    let (mut head, body) = request.into_parts();
    let read = async {
        let (permit, body) = bodies::read(&state.service, &caller, body, state.max_request).await?;
        on_own_thread(move || {
            json_values::check(&body).map(|()| (permit, crate::mcp::parse_error(&body), body))
        })
        .await
    };
    match read.await {
        Ok((permit, None, body)) => {
            // The request's work holds the place too, since it goes on for a while if the caller leaves.
            head.extensions.insert(permit.place.clone());
            let response = state.mcp.handle(Request::from_parts(head, Body::from(body))).await?;
            Ok(permit.keep_until_sent(response))
        }
        Ok((_, Some(error), _)) => Ok((StatusCode::BAD_REQUEST, json(&error)).into_response()),
        Err(failure) => Err(state.service.refuse(&caller, "", failure).await),
    }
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

//! The parts of `/openapi.json` that no one route states.

use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Components, OpenApi};

pub const NOT_AUTHENTICATED: &str = "The bearer token is missing, unknown, expired or revoked";
pub const FORBIDDEN: &str =
    "The caller lacks the right, the policy refuses the image, or a web page sent the request";
pub const SERVER_FAILED: &str = "The server failed";
pub const UNAVAILABLE: &str =
    "The policy or a file of callers is broken, or the host has no sandbox for this tool";

#[derive(utoipa::OpenApi)]
#[openapi(
    info(
        title = "Ampoule",
        description = "Runs each call in a single-use sandbox. MCP is at /mcp, over streamable HTTP."
    ),
    security(("bearer" = []))
)]
struct Outline;

/// Returns a description that has no routes yet.
pub fn outline() -> OpenApi {
    let mut outline = <Outline as utoipa::OpenApi>::openapi();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    outline.components.get_or_insert_with(Components::new).add_security_scheme("bearer", bearer);
    outline
}

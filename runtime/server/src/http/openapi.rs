//! The parts of `/openapi.json` that no one route states.

use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Components, OpenApi};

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

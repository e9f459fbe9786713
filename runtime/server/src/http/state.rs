//! What every route of one server shares.

use std::sync::Arc;

use ampoule_base::Size;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};

use super::health::Health;
use crate::auth::Authenticator;
use crate::mcp;
use crate::service::Service;

pub struct ServerState {
    pub service: Arc<Service>,
    pub mcp: StreamableHttpService<mcp::Handler, NeverSessionManager>,
    pub authenticator: Arc<Authenticator>,
    pub health: Health,
    pub max_request: Size,
}

/// The extractor of that state.
pub type SharedState = axum::extract::State<Arc<ServerState>>;

impl ServerState {
    pub fn new(
        service: Arc<Service>,
        authenticator: Arc<Authenticator>,
        health: Health,
        max_request: Size,
    ) -> Self {
        // With no sessions, any replica can take any request. The `Host` header needs no check,
        // since a page that rebinds a name to this server still has no token.
        let config = StreamableHttpServerConfig::default()
            .with_legacy_session_mode(false)
            .with_json_response(true)
            .with_max_request_body_bytes(max_request.bytes() as usize)
            .disable_allowed_hosts();
        let handler = mcp::Handler::over_http(service.clone());
        let mcp = StreamableHttpService::new(move || Ok(handler.clone()), Arc::default(), config);
        Self { service, mcp, authenticator, health, max_request }
    }
}

//! What every route of one server shares.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use ampoule_base::Size;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};

use super::bodies::BodyReader;
use super::tokens::Tokens;
use crate::mcp;
use crate::service::Service;

pub struct ServerState {
    pub service: Arc<Service>,
    pub mcp: StreamableHttpService<mcp::Handler, NeverSessionManager>,
    /// The bearer tokens. A server on a Unix socket may have none.
    pub tokens: Option<Tokens>,
    pub bodies: BodyReader,
    /// Whether each tool's first sandboxes are ready.
    pub has_started: AtomicBool,
}

impl ServerState {
    pub fn new(service: Arc<Service>, tokens: Option<Tokens>, max_request: Size) -> Self {
        // With no sessions, any replica can take any request. The `Host` header needs no check,
        // since a page that rebinds a name to this server still has no token.
        let config = StreamableHttpServerConfig::default()
            .with_legacy_session_mode(false)
            .with_json_response(true)
            .with_max_request_body_bytes(max_request.bytes() as usize)
            .disable_allowed_hosts();
        let handler = mcp::Handler(service.clone());
        Self {
            mcp: StreamableHttpService::new(move || Ok(handler.clone()), Arc::default(), config),
            bodies: BodyReader::new(&service, max_request),
            service,
            tokens,
            has_started: false.into(),
        }
    }
}

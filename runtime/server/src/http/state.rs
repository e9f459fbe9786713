//! What every route of one server shares.

use std::sync::Arc;

use ampoule_base::Size;

use super::health::Health;
use super::mcp_thread::McpThread;
use crate::auth::Authenticator;
use crate::service::Service;

pub struct ServerState {
    pub service: Arc<Service>,
    pub mcp: McpThread,
    pub authenticator: Arc<Authenticator>,
    pub health: Health,
    pub max_request: Size,
}

/// The extractor of that state.
pub type SharedState = axum::extract::State<Arc<ServerState>>;

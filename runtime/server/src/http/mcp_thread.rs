//! Runs MCP's requests on a thread of their own. The library reads and writes whole messages without
//! yielding, which on the connections' thread would hold up the probes.

use std::sync::Arc;
use std::{io, thread};

use ampoule_base::Size;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use crate::mcp::Handler;
use crate::service::{Service, new_runtime};

/// MCP over streamable HTTP. Dropping it ends its thread, and cancels its calls.
pub struct McpThread {
    transport: StreamableHttpService<Handler, NeverSessionManager>,
    runtime: Handle,
    _keep_running: oneshot::Sender<()>,
}

impl McpThread {
    pub fn start(service: Arc<Service>, max_request: Size) -> io::Result<Self> {
        // With no sessions, any replica can take any request. The `Host` header needs no check,
        // since a page that rebinds a name to this server still has no token.
        let config = StreamableHttpServerConfig::default()
            .with_legacy_session_mode(false)
            .with_json_response(true)
            .with_max_request_body_bytes(max_request.bytes() as usize)
            .disable_allowed_hosts();
        let handler = Handler::over_http(service);
        let transport =
            StreamableHttpService::new(move || Ok(handler.clone()), Arc::default(), config);

        let runtime = new_runtime()?;
        let handle = runtime.handle().clone();
        let (keep_running, stopped) = oneshot::channel();
        thread::Builder::new().name("mcp".into()).spawn(move || _ = runtime.block_on(stopped))?;
        Ok(Self { transport, runtime: handle, _keep_running: keep_running })
    }

    /// Answers `request`. Dropping this future cancels it.
    pub async fn handle(&self, request: Request) -> io::Result<Response> {
        let transport = self.transport.clone();
        let mut task = JoinSet::new();
        task.spawn_on(
            async move { transport.handle(request).await.into_response() },
            &self.runtime,
        );
        task.join_next().await.ok_or(io::ErrorKind::NotFound)?.map_err(io::Error::other)
    }
}

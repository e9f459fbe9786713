//! Offers each admitted image as an MCP tool, each sealed server's tools beside those, and each
//! stored file as a resource.

mod arguments;
mod describe;
mod handler;
mod media;
mod one_server;
mod reply;
mod resources;
mod sealed;
mod stdio;

use std::io;
use std::sync::Arc;

use ampoule_base::error::Escaped;
use rmcp::ServiceExt;
use rmcp::service::ServerInitializeError;

pub use self::describe::tool as describe_tool;
pub use self::handler::Handler;
pub use self::stdio::parse_error;
use crate::ServerError;
use crate::service::{Service, on_own_thread};

/// Speaks MCP on this process's stdin and stdout, until the client hangs up.
pub async fn serve_stdio(service: Arc<Service>) -> Result<(), ServerError> {
    let checked = service.clone();
    let greeting = on_own_thread(move || match &checked.one_server {
        Some(only) => one_server::check(&checked, only).map(Some),
        None => checked
            .survey()
            .map(|_| None)
            .map_err(|failure| ServerError::CannotListTools(failure.into())),
    });
    let greeting = greeting.await?;
    let name = format!("uid {}", rustix::process::getuid().as_raw());
    let user = service.caller(name.clone(), name, service.default_rights.clone());
    match Handler::on_stdio(service, user, greeting).serve(stdio::Stdio::new()).await {
        Ok(session) => Ok(session.waiting().await.map(drop).map_err(io::Error::other)?),
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(error) => Err(ServerError::NotAnMcpClient { source: Escaped::new(error.to_string()) }),
    }
}

//! Checks, before a client is greeted, that one sealed server can stand in for its original command.

use std::path::Path;

use ampoule_base::text::shell_word;
use ampoule_engine::error::RequestError;
use ampoule_engine::{Call, CallError, Request};
use rmcp::model::ServerConfig;

use super::sealed::listing;
use crate::service::Service;
use crate::{OneServer, ServerError, sealed};

/// Fails for whatever would stop every call, warns of likely mistakes, and returns the server's
/// greeting. It starts no sandbox.
pub fn check(service: &Service, only: &OneServer) -> Result<ServerConfig, ServerError> {
    let image = service.pool.admit(&only.image)?;
    let manifest = image.manifest();
    let not_a_server =
        || CallError::from(RequestError::NotAnMcpServer { tool: manifest.tool.name.clone() });
    let server = manifest.mcp.as_ref().ok_or_else(not_a_server)?;
    let rights = &service.default_rights;
    let mut request = Request::default();
    request.allow_hosts = rights.hosts().into();
    sealed::configure(&mut request, server, Some(only), &rights.server_folders);
    let own_arguments =
        manifest.start.default_args.iter().map(Path::new).filter(|_| only.arguments.is_empty());
    Call::new(&image, request).map_err(CallError::from)?;

    let is_given = |path: &Path| {
        rights
            .server_folders
            .iter()
            .any(|folder| path.starts_with(&folder.name) || folder.name.starts_with(path))
    };
    let is_wanted = |path: &Path| {
        server.folders.iter().any(|own| path == own)
            || (path.is_absolute() && path.is_dir() && path != "/tmp")
    };
    for path in only.arguments.iter().map(Path::new).chain(own_arguments) {
        if is_wanted(path) && !is_given(path) {
            let path = shell_word(path);
            service.warn(format_args!(
                "{} is told of {path}, and sees none of its files; pass `--folder {path}`",
                manifest.tool.name
            ));
        }
    }
    Ok(listing::greeting(manifest, &server.listing))
}

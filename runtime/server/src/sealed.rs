//! What the operator gives a sealed MCP server. Its caller chooses only the request.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use ampoule_admission::manifest::McpServer;
use ampoule_admission::policy::DummyRule;
use ampoule_engine::{Input, Request};
use ampoule_store::ImageRef;

/// The one sealed server that a service offers, in the place of its original command.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct OneServer {
    /// The server's image.
    pub image: ImageRef,
    /// Its arguments, which take the place of the image's default ones.
    pub arguments: Vec<OsString>,
    /// Its variables, which must be among those that its manifest lists.
    pub variables: BTreeMap<String, OsString>,
    /// Secrets for its dummies, beside those in the policy.
    pub secrets: Arc<[DummyRule]>,
}

impl OneServer {
    /// Offers `image` as it was built.
    pub fn new(image: ImageRef) -> Self {
        Self { image, arguments: Vec::new(), variables: BTreeMap::new(), secrets: Arc::default() }
    }
}

/// Gives `request` for `server` what the operator chose, out of the caller's `folders`.
///
/// A server that is offered beside others gets only the folders that its manifest expects.
pub(crate) fn configure(
    request: &mut Request,
    server: &McpServer,
    only: Option<&OneServer>,
    folders: &[Input],
) {
    let is_expected = |folder: &&Input| {
        only.is_some() || server.folders.iter().any(|path| folder.name.starts_with(Path::new(path)))
    };
    request.folders = folders.iter().filter(is_expected).cloned().collect();
    if let Some(only) = only {
        request.arguments = only.arguments.clone();
        request.variables = only.variables.clone();
        request.mcp.secrets = only.secrets.clone();
    }
}

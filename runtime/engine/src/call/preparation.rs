//! Decides whether a call can go on from its tool's preparation, and still behave as a cold one does.

use std::ffi::OsString;

use ampoule_admission::VerifiedImage;

use super::Request;
use crate::mcp::client_capabilities;

/// Returns whether the tool's start could not have depended on anything in `request`. Its shares and its
/// memory limit are for `Call::can_use_ready_sandbox` to judge.
pub(super) fn suits(image: &VerifiedImage, request: &Request) -> bool {
    let manifest = image.manifest();
    let Some(preparation) = &manifest.preparation else { return false };
    // A server has run all of its start, and has been told what its client can do.
    let suits_server = || {
        let start = &manifest.start;
        start.arguments(request.arguments.clone()) == start.arguments::<OsString>(Vec::new())
            && request.inputs.is_empty()
            && client_capabilities(image, request.mcp.client.as_deref()).is_empty()
    };
    request.variables.keys().all(|name| preparation.variables.contains(name))
        && request.clock.is_none()
        && request.folders.is_empty()
        && (manifest.mcp.is_none() || suits_server())
}

//! Whether a back end may take an image. The rules are here and not in the back ends, so that a new
//! back end cannot leave one out.

use ampoule_admission::Manifest;
use ampoule_admission::manifest::Isolation;
use ampoule_admission::policy::IsolationRules;

use super::choice::name_of_first;
use crate::backend::BackendKind;
use crate::error::{FloorError, RequestError, RunError};

/// Fails if `backend` cannot or may not take this call. Emulation, once allowed, meets any floor.
pub(super) fn check(
    backend: BackendKind,
    manifest: &Manifest,
    rules: &IsolationRules,
    has_shares: bool,
) -> Result<(), RunError> {
    let tool = || manifest.tool.name.clone();
    if !backend.runs(manifest.platform) {
        return Err(match manifest.platform.is_linux() {
            true => FloorError::NeedsKernel { tool: tool(), backend: backend.name() }.into(),
            false => RequestError::NeedsLinuxImage { tool: tool(), backend: backend.name() }.into(),
        });
    }
    check_floors(backend, manifest, rules)?;
    // A protocol of 0 is no version at all, which `Call::new` reports.
    if manifest.protocol.max(1) < backend.0.oldest_protocol {
        return Err(RequestError::ImageTooOld { tool: tool(), backend: backend.0.title }.into());
    }
    if has_shares && !backend.0.has_shares {
        let alternative = name_of_first(|other| other.0.has_shares);
        return Err(
            RequestError::BackendHasNoShares { backend: backend.name(), alternative }.into()
        );
    }
    Ok(())
}

/// Fails if `backend` isolates less than the manifest or the policy demands.
fn check_floors(
    backend: BackendKind,
    manifest: &Manifest,
    rules: &IsolationRules,
) -> Result<(), FloorError> {
    let tool = manifest.tool.name.clone();
    let is_above = |floor: Option<Isolation>| floor > Some(backend.isolation());
    let for_this_tool = rules.tools.get(&tool).copied();
    // `isolation.minimum` is for Linux images alone.
    if !manifest.platform.is_linux() {
        let rule = match rules.allow_wasm {
            Some(false) => "`isolation.allow-wasm` is false",
            _ if is_above(for_this_tool) => "`isolation.tools` asks for more",
            _ => return Ok(()),
        };
        return Err(FloorError::WasmForbidden { tool, rule });
    }
    let floors = [
        (Some(manifest.capabilities.isolation), "its signed manifest"),
        (for_this_tool, "the policy's `isolation.tools`"),
        (rules.minimum, "the policy's `isolation.minimum`"),
    ];
    match floors.into_iter().find(|(floor, _)| is_above(*floor)) {
        Some((_, demanded_by)) => {
            Err(FloorError::NeedsMicrovm { tool, backend: backend.0.title, demanded_by })
        }
        None => Ok(()),
    }
}

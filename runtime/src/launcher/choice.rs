//! What an image may run in. For Linux, best first: a KVM microVM, gVisor, and emulation if it is
//! permitted.

use ampoule_attestations::Manifest;
use ampoule_attestations::manifest::{Isolation, Platform};
use ampoule_attestations::policy::IsolationRules;

use super::Preferences;
use crate::RunError;
use crate::backend::{Accel, BackendKind};

pub(super) type Choice = (BackendKind, Accel);

const FIRECRACKER: Choice = (BackendKind::Firecracker, Accel::Kvm);
const QEMU: Choice = (BackendKind::Qemu, Accel::Kvm);
const GVISOR: Choice = (BackendKind::Gvisor, Accel::None);
const WASM: Choice = (BackendKind::Wasm, Accel::None);
const EMULATION: Choice = (BackendKind::Qemu, Accel::Tcg);

/// What the caller's flags and the policy leave, for any image.
pub(super) fn wanted(
    preferences: Preferences,
    has_firecracker: bool,
    rules: &IsolationRules,
) -> Result<Vec<Choice>, RunError> {
    let is_wanted = |choice: &Choice| {
        let is_offered = match *choice {
            FIRECRACKER => has_firecracker || preferences.backend.is_some(),
            EMULATION => rules.allow_emulation || preferences.accel.is_some(),
            WASM => preferences.backend.is_some(),
            _ => true,
        };
        is_offered
            && preferences.backend.is_none_or(|it| it == choice.0)
            && preferences.accel.is_none_or(|it| it == choice.1)
    };
    let choices: Vec<_> =
        [FIRECRACKER, QEMU, GVISOR, EMULATION, WASM].into_iter().filter(is_wanted).collect();
    match preferences.backend {
        _ if !choices.is_empty() => Ok(choices),
        Some(backend @ (BackendKind::Gvisor | BackendKind::Wasm)) => {
            Err(RunError::Request(format!("{backend} is no virtual machine; leave out `--accel`")))
        }
        _ => Err(RunError::Request(
            "Firecracker needs KVM; only `--backend qemu` can emulate".into(),
        )),
    }
}

/// Why `backend` cannot take this call, if it cannot. Emulation, once permitted, meets any floor.
pub(super) fn obstacle(
    backend: BackendKind,
    manifest: &Manifest,
    rules: &IsolationRules,
    has_shares: bool,
) -> Option<RunError> {
    let tool = &manifest.tool.name;
    match (manifest.platform, backend) {
        (Platform::WasiP1, BackendKind::Wasm) => return wasm_obstacle(manifest, rules),
        (Platform::WasiP1, _) => {
            return Some(RunError::Request(format!(
                "{tool} is a WebAssembly image, which {backend} cannot run; leave out `--backend` and `--accel`"
            )));
        }
        (Platform::LinuxAmd64, BackendKind::Wasm) => {
            return Some(RunError::BelowFloor(format!(
                "{tool} is a Linux image, which needs gVisor or a microVM\n  \
                 hint: `--backend wasm` runs images that were built for it, such as jq-wasm"
            )));
        }
        (Platform::LinuxAmd64, _) => {}
    }
    let floors = [
        (Some(manifest.capabilities.isolation), "its signed manifest"),
        (rules.tools.get(tool).copied(), "the policy's `isolation.tools`"),
        (rules.minimum, "the policy's `isolation.minimum`"),
    ];
    let raised_by = floors.iter().find(|(floor, _)| *floor > Some(Isolation::Gvisor));
    match (backend, raised_by) {
        (BackendKind::Gvisor, Some((_, source))) => Some(RunError::BelowFloor(format!(
            "gVisor is too weak for {tool}: {source} asks for a microVM"
        ))),
        (BackendKind::Gvisor, _) if manifest.protocol < 3 => {
            Some(RunError::Request(format!("{tool}'s image is too old for gVisor; build it again")))
        }
        _ if has_shares && backend != BackendKind::Qemu => Some(RunError::Request(format!(
            "{backend} cannot share a folder\n  hint: use `--backend qemu`, or copy it in with `--input`"
        ))),
        _ => None,
    }
}

fn wasm_obstacle(manifest: &Manifest, rules: &IsolationRules) -> Option<RunError> {
    let tool = &manifest.tool.name;
    let rule = match rules.allow_wasm {
        Some(false) => "`isolation.allow-wasm` is false",
        _ if rules.tools.get(tool) > Some(&Isolation::Wasm) => "`isolation.tools` asks for more",
        _ => return None,
    };
    Some(RunError::BelowFloor(format!(
        "WebAssembly is too weak for {tool}: the policy's {rule}\n  hint: use the tool's Linux image"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn emulation_is_a_choice_only_by_flag_or_policy() {
        let choices = |backend, accel, has_firecracker, allow_emulation| {
            let rules = IsolationRules { allow_emulation, ..IsolationRules::default() };
            wanted(Preferences { backend, accel, boot_timeout: None }, has_firecracker, &rules)
                .unwrap_or_default()
        };
        assert_eq!(choices(None, None, true, false), [FIRECRACKER, QEMU, GVISOR]);
        assert_eq!(choices(None, None, false, true), [QEMU, GVISOR, EMULATION]);
        assert_eq!(choices(None, Some(Accel::Kvm), false, true), [QEMU]);
        assert_eq!(choices(None, Some(Accel::Tcg), true, false), [EMULATION]);
        assert_eq!(choices(Some(BackendKind::Firecracker), None, false, true), [FIRECRACKER]);
        assert_eq!(choices(Some(BackendKind::Firecracker), Some(Accel::Tcg), true, true), []);
        assert_eq!(choices(Some(BackendKind::Gvisor), Some(Accel::Kvm), true, true), []);
    }
}

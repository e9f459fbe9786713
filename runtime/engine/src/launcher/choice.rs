//! Which back ends the caller's preferences and the policy leave, best first.

use ampoule_admission::manifest::Platform;
use ampoule_admission::policy::IsolationRules;
use ampoule_base::Span;

use crate::backend::{Accel, BackendKind};
use crate::error::RequestError;

/// What the caller wants a tool to run in. `None` leaves the choice to the launcher.
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct Preferences {
    /// The only back end to use.
    pub backend: Option<BackendKind>,
    /// The only way to run a Linux guest's code.
    pub accel: Option<Accel>,
    /// How long a boot may take, for a host so slow that it would be taken for a broken one.
    pub boot_timeout: Option<Span>,
}

/// A back end, and one way in which it can run a guest's code.
pub(super) type Choice = (BackendKind, Accel);

/// Returns the choices for images of any platform: KVM first, and emulation last if it is allowed.
pub(super) fn wanted(
    preferences: Preferences,
    is_installed: impl Fn(BackendKind) -> bool,
    rules: &IsolationRules,
) -> Result<Vec<Choice>, RequestError> {
    let is_wanted = |&(backend, accel): &Choice| {
        let has_backend = match preferences.backend {
            Some(wanted) => wanted == backend,
            None => !backend.0.is_optional || is_installed(backend),
        };
        let runs_linux =
            Platform::all().any(|platform| platform.is_linux() && backend.runs(platform));
        let has_accel = match preferences.accel {
            // Allowing emulation says nothing against an image that has no kernel to emulate.
            Some(Accel::Tcg) if preferences.backend.is_none() && !runs_linux => true,
            Some(wanted) => wanted == accel,
            None => accel != Accel::Tcg || rules.allow_emulation,
        };
        has_backend && has_accel
    };
    let all = BackendKind::all()
        .flat_map(|backend| backend.0.accels.iter().map(move |&accel| (backend, accel)));
    let mut choices: Vec<_> = all.filter(is_wanted).collect();
    choices.sort_by_key(|&(backend, accel)| (accel, std::cmp::Reverse(backend.isolation())));
    match preferences.backend.filter(|_| choices.is_empty()) {
        None => Ok(choices),
        Some(backend) if backend.supports(Accel::None) => {
            Err(RequestError::AccelWithoutVm { backend: backend.name() })
        }
        Some(backend) => Err(RequestError::CannotEmulate {
            backend: backend.0.title,
            alternative: name_of_first(|other| other.supports(Accel::Tcg)),
        }),
    }
}

/// Names a back end that can do what the chosen one cannot, for a hint.
pub(super) fn name_of_first(is_able: impl Fn(&BackendKind) -> bool) -> &'static str {
    BackendKind::all().find(is_able).map_or("", BackendKind::name)
}

#[cfg(test)]
mod tests {
    use ampoule_base::Architecture;

    use super::*;

    const FIRECRACKER: (&str, Accel) = ("firecracker", Accel::Kvm);
    const QEMU: (&str, Accel) = ("qemu", Accel::Kvm);
    const GVISOR: (&str, Accel) = ("gvisor", Accel::None);
    const EMULATION: (&str, Accel) = ("qemu", Accel::Tcg);

    #[test]
    fn emulation_is_a_choice_only_by_flag_or_policy() {
        let choices = |backend: Option<&str>, accel, has_firecracker, allow_emulation| {
            let rules = IsolationRules { allow_emulation, ..IsolationRules::default() };
            let preferences = Preferences {
                backend: backend.and_then(BackendKind::named),
                accel,
                boot_timeout: None,
            };
            let all =
                wanted(preferences, |_| has_firecracker, &rules).unwrap_or_default().into_iter();
            let for_linux =
                all.filter(|(backend, _)| backend.runs(Platform::Linux(Architecture::X86_64)));
            for_linux.map(|(backend, accel)| (backend.name(), accel)).collect::<Vec<_>>()
        };
        assert_eq!(choices(None, None, true, false), [FIRECRACKER, QEMU, GVISOR]);
        assert_eq!(choices(None, None, false, true), [QEMU, GVISOR, EMULATION]);
        assert_eq!(choices(None, Some(Accel::Kvm), false, true), [QEMU]);
        assert_eq!(choices(None, Some(Accel::Tcg), true, false), [EMULATION]);
        assert_eq!(choices(Some("firecracker"), None, false, true), [FIRECRACKER]);
        assert_eq!(choices(Some("firecracker"), Some(Accel::Tcg), true, true), []);
        assert_eq!(choices(Some("gvisor"), Some(Accel::Kvm), true, true), []);
    }
}

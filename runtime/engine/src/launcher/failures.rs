//! What went wrong with the better choices, which decides whether a weaker one is tried.

use crate::backend::{Accel, BackendKind};
use crate::error::{KvmError, RunError};

/// The failures so far in one attempt to start a sandbox.
#[derive(Default)]
pub(super) struct BackendFailures {
    /// The last error from a microVM, emulated or not.
    microvm: Option<RunError>,
    /// The last error from a sandbox that is not a virtual machine.
    without_vm: Option<RunError>,
    /// Why a microVM was not even tried.
    skipped_microvm: Option<RunError>,
    /// Whether something failed for another reason than a lack of KVM or of a program.
    is_final: bool,
}

impl BackendFailures {
    /// Notes why a choice was not tried.
    pub fn note_skipped(&mut self, accel: Accel, reason: RunError) {
        *if accel == Accel::None { &mut self.without_vm } else { &mut self.skipped_microvm } =
            Some(reason);
    }

    /// Notes that a choice was tried, and failed with `error`.
    pub fn note_failure(&mut self, accel: Accel, error: RunError) {
        let host_lacks_something = matches!(error, RunError::Kvm(_) | RunError::Unavailable(_));
        // That a later choice is not installed must not hide why an earlier one failed.
        if !(host_lacks_something && self.is_final) {
            *if accel == Accel::None { &mut self.without_vm } else { &mut self.microvm } =
                Some(error);
        }
        self.is_final |= !host_lacks_something;
    }

    /// Returns whether a choice with `accel` may still be tried. Only what the host lacks is a
    /// reason to weaken isolation. A guest's own failure never is.
    pub fn allows(&self, accel: Accel) -> bool {
        match accel {
            Accel::Kvm => true,
            _ if self.is_final => false,
            Accel::Tcg => matches!(self.microvm, None | Some(RunError::Kvm(_))),
            Accel::None => true,
        }
    }

    /// Returns a line that says why `backend` is used, if it was not the first choice.
    pub fn notice(&self, backend: BackendKind, accel: Accel) -> Option<String> {
        let cause = match self.microvm.as_ref()? {
            RunError::Kvm(cause) if accel != Accel::Kvm => format!("KVM is not usable: {cause}"),
            other => format!("the first choice failed: {}", other.first_line()),
        };
        Some(match accel {
            Accel::Tcg => format!("emulating, as the policy allows, since {cause}"),
            _ => format!("using {backend}, since {cause}"),
        })
    }

    /// Returns the error that best explains why no choice worked.
    pub fn into_error(self) -> RunError {
        match (self.microvm, self.without_vm) {
            (Some(RunError::Kvm(cause)), Some(error)) => {
                KvmError::NoAlternative { source: cause.into(), alternative: error.into() }.into()
            }
            (microvm, without_vm) => microvm
                .or(without_vm)
                .or(self.skipped_microvm)
                .expect("there is at least one choice"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::{BootError, Unavailable};

    #[test]
    fn only_what_the_host_lacks_leads_to_a_weaker_tier() {
        let permits = |failures: Vec<(Accel, RunError)>| {
            let mut recorded = BackendFailures::default();
            failures.into_iter().for_each(|(accel, error)| recorded.note_failure(accel, error));
            [Accel::None, Accel::Tcg].map(|accel| recorded.allows(accel))
        };
        let no_kvm = || (Accel::Kvm, RunError::Kvm(KvmError::Missing));
        let no_qemu = || (Accel::Kvm, RunError::Unavailable(Unavailable::Feature { name: "" }));
        let unpinned =
            RunError::Unpinned { path: "qemu".into(), digest: ampoule_base::Digest::of("") };
        let crash = |accel| (accel, RunError::Boot(BootError::NoInit));
        assert_eq!(permits(vec![no_kvm()]), [true, true]);
        assert_eq!(permits(vec![no_qemu()]), [true, false]);
        assert_eq!(permits(vec![crash(Accel::Kvm), no_qemu()]), [false, false]);
        assert_eq!(permits(vec![no_kvm(), crash(Accel::None)]), [false, false]);
        assert_eq!(permits(vec![(Accel::Kvm, unpinned)]), [false, false]);
    }
}

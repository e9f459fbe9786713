//! What went wrong with the better choices, which decides whether a weaker one is tried.

use crate::RunError;
use crate::backend::{Accel, BackendKind};

#[derive(Default)]
pub(super) struct Setbacks {
    /// The last from a microVM, emulated or not.
    microvm: Option<RunError>,
    gvisor: Option<RunError>,
    /// Why a microVM was not even tried.
    obstacle: Option<RunError>,
    /// Something failed that was not for want of KVM or of a program.
    is_final: bool,
}

impl Setbacks {
    pub fn passed_over(&mut self, backend: BackendKind, reason: RunError) {
        *if backend == BackendKind::Gvisor { &mut self.gvisor } else { &mut self.obstacle } =
            Some(reason);
    }

    pub fn failed(&mut self, accel: Accel, error: RunError) {
        let is_lack = matches!(error, RunError::Kvm(_) | RunError::Unavailable(_));
        // That a later choice is not installed must not hide why an earlier one failed.
        if !(is_lack && self.is_final) {
            *if accel == Accel::None { &mut self.gvisor } else { &mut self.microvm } = Some(error);
        }
        self.is_final |= !is_lack;
    }

    /// Only what the host lacks is a reason to weaken isolation. A guest's own failure never is.
    pub fn permit(&self, accel: Accel) -> bool {
        match accel {
            Accel::Kvm => true,
            _ if self.is_final => false,
            Accel::Tcg => matches!(self.microvm, None | Some(RunError::Kvm(_))),
            Accel::None => true,
        }
    }

    /// One line, if `backend` was not the first choice.
    pub fn notice(&self, backend: BackendKind, accel: Accel) -> Option<String> {
        let cause = match self.microvm.as_ref()? {
            RunError::Kvm(cause) if accel != Accel::Kvm => format!("KVM is not usable: {cause}"),
            other => format!("the first choice failed: {}", first_line(other)),
        };
        Some(match accel {
            Accel::Tcg => format!("emulating, as the policy allows, since {cause}"),
            _ => format!("using {backend}, since {cause}"),
        })
    }

    pub fn into_error(self) -> RunError {
        match (self.microvm, self.gvisor) {
            (Some(RunError::Kvm(cause)), Some(gvisor)) => {
                RunError::Kvm(format!("{cause}\n  and {}", first_line(&gvisor)))
            }
            (microvm, gvisor) => {
                microvm.or(gvisor).or(self.obstacle).expect("there is at least one choice")
            }
        }
    }
}

fn first_line(error: &RunError) -> String {
    error.to_string().lines().next().unwrap_or_default().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_host_lacks_leads_to_a_weaker_tier() {
        let permits = |failures: Vec<(Accel, RunError)>| {
            let mut setbacks = Setbacks::default();
            failures.into_iter().for_each(|(accel, error)| setbacks.failed(accel, error));
            [Accel::None, Accel::Tcg].map(|accel| setbacks.permit(accel))
        };
        let no_kvm = || (Accel::Kvm, RunError::Kvm(String::new()));
        let no_qemu = || (Accel::Kvm, RunError::Unavailable(String::new()));
        let crash = |accel| (accel, RunError::Boot(String::new()));
        assert_eq!(permits(vec![no_kvm()]), [true, true]);
        assert_eq!(permits(vec![no_qemu()]), [true, false]);
        assert_eq!(permits(vec![crash(Accel::Kvm), no_qemu()]), [false, false]);
        assert_eq!(permits(vec![no_kvm(), crash(Accel::None)]), [false, false]);
        assert_eq!(permits(vec![(Accel::Kvm, RunError::Unpinned(String::new()))]), [false, false]);
    }
}

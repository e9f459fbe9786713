//! Says why a program usually makes a system call, for the groups that `learn` proposes.

use crate::recipe::profile::ORDINARY;

/// The calls that a C library makes only when the kernel's vDSO cannot answer, so cases rarely show
/// them.
pub const VDSO_FALLBACKS: [&str; 3] = ["clock_gettime", "gettimeofday", "time"];

/// The group for every call that has no usual reason.
pub const UNUSUAL: &str = "REVIEW: few tools need these";

pub fn reason_for(syscall: &str) -> &'static str {
    let group =
        ORDINARY.iter().find(|(_, calls)| calls.split_whitespace().any(|call| call == syscall));
    group.map_or(UNUSUAL, |(reason, _)| reason)
}

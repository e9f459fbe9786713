//! What a host lacks. Only these errors ever lead to a weaker sandbox being tried.

use std::io;
use std::path::PathBuf;

use ampoule_base::Span;
use ampoule_base::text::printable_path;
use ampoule_gateway::GatewayError;
use ampoule_jail::{JailError, KVM_DEVICE};

use super::RunError;

/// Something that a call needs, and that this host or this build does not have.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Unavailable {
    /// The back end's program is not installed.
    #[error("{name} is not on PATH or at {variable}\n  hint: {remedy}")]
    Program {
        /// The program's name.
        name: String,
        /// The environment variable that can give its path.
        variable: &'static str,
        /// How to install it.
        remedy: String,
    },
    /// The VMM is installed without a file that it needs.
    #[error("{} has no firmware file {name}\n  hint: {remedy}", printable_path(program))]
    Firmware {
        /// The VMM's path.
        program: PathBuf,
        /// The file's name.
        name: &'static str,
        /// How to install it.
        remedy: String,
    },
    /// Ampoule or the back end does not support the host's processor.
    #[error("this release of Ampoule cannot run guests on {name}")]
    Architecture {
        /// The processor's architecture.
        name: &'static str,
    },
    /// The back end was left out of this build.
    #[error("this build of Ampoule lacks the `{name}` feature")]
    Feature {
        /// The Cargo feature's name.
        name: &'static str,
    },
    /// The host does not allow a jail.
    #[error(transparent)]
    Jail(JailError),
    /// A secret or a certificate that the policy names is unusable.
    #[error(transparent)]
    Gateway(GatewayError),
    /// The back end gives a reason of its own why it cannot work here.
    #[error(transparent)]
    Backend(Box<dyn std::error::Error + Send + Sync>),
}

/// Why KVM cannot run a guest on this host.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum KvmError {
    /// The device does not exist.
    #[error("there is no {KVM_DEVICE}")]
    Missing,
    /// This user may not open the device.
    #[error("you may not open {KVM_DEVICE}; join the `kvm` group and log in again")]
    Denied,
    /// Opening the device failed for another reason.
    #[error("cannot open {KVM_DEVICE}: {source}")]
    CannotOpen {
        /// The kernel's answer.
        source: io::Error,
    },
    /// The VMM could not set up a machine.
    #[error("{log_line}")]
    CannotStart {
        /// What the VMM printed, escaped.
        log_line: String,
    },
    /// KVM gave up on the guest's code.
    #[error("it opens, but cannot run a guest")]
    CannotRunGuest,
    /// No guest answered in time.
    #[error("no guest booted within {allowed} (`--boot-timeout` waits longer)")]
    Timeout {
        /// How long it had.
        allowed: Span,
    },
    /// KVM failed a few minutes ago, and was not tried again.
    #[error("{cause}")]
    Remembered {
        /// The message of that failure.
        cause: String,
    },
    /// KVM failed, and so did the sandbox that needs none.
    #[error("{source}\n  and {}", alternative.first_line())]
    NoAlternative {
        /// Why KVM failed.
        source: Box<KvmError>,
        /// Why the other sandbox failed or was not allowed.
        alternative: Box<RunError>,
    },
}

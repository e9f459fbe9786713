//! Why a call could not be made, or was lost. Errors nest by kind: a [`CallError`] holds a
//! [`RunError`], and that holds the error of one kind, with its fields.

mod host;
mod preparation;
mod request;
mod sandbox;

use std::io;
use std::path::PathBuf;

use ampoule_base::Digest;
use ampoule_base::error::Coded;
use ampoule_base::text::{excerpt, printable_path};
use ampoule_gateway::GatewayError;
use ampoule_jail::JailError;
use ampoule_store::{AdmitError, PolicyError};

pub use self::host::{KvmError, Unavailable};
pub use self::preparation::{PreparationError, PreparationFault};
pub use self::request::{FloorError, RequestError};
pub use self::sandbox::{BootError, ProtocolError, SandboxFailure, SnapshotError};

/// Why a call on an image that was named has no outcome.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CallError {
    /// The pool's queue is full.
    #[error("{running} calls are running and {queued} are waiting, which is the limit; try again")]
    Busy {
        /// How many calls were running.
        running: usize,
        /// How many calls were waiting.
        queued: usize,
    },
    /// The policy is missing or unusable.
    #[error(transparent)]
    Policy(#[from] PolicyError),
    /// The image is missing, or the policy refuses it.
    #[error(transparent)]
    Admit(#[from] AdmitError),
    /// The image was admitted, but the call failed.
    #[error(transparent)]
    Run(#[from] RunError),
    /// The call could not be logged, so it was not made or its outcome is withheld.
    #[error("cannot write the call log {}: {source}", printable_path(path))]
    Log {
        /// The call log's path.
        path: PathBuf,
        /// Why it cannot be written.
        source: io::Error,
    },
}

/// Why a call on an admitted image has no outcome.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RunError {
    /// The call cannot be made as asked.
    #[error(transparent)]
    Request(#[from] RequestError),
    /// KVM cannot run a guest on this host.
    #[error(
        "KVM is not usable here: {0}\n  \
         hint: `--accel tcg` emulates instead, which is slower and is not a security boundary"
    )]
    Kvm(#[from] KvmError),
    /// The back end that was asked for is too weak for this image.
    #[error(transparent)]
    BelowFloor(#[from] FloorError),
    /// The back end's program is not one that the policy pins.
    #[error(
        "{} is not a VMM that the policy pins\n  measured  {digest}\n  \
         hint: if you upgraded it, add that digest to `isolation.vmm-digests`",
        printable_path(path)
    )]
    Unpinned {
        /// The program's path.
        path: PathBuf,
        /// The digest that its file has.
        digest: Digest,
    },
    /// The host lacks something that the back end needs.
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    /// The sandbox did not start.
    #[error("the guest did not boot: {0}")]
    Boot(#[from] BootError),
    /// A snapshot could not be made or used. A cold boot may still work.
    #[error(transparent)]
    Snapshot(#[from] SnapshotError),
    /// The tool's preparation failed, in a call that was to use it whatever happened.
    #[error(transparent)]
    Preparation(#[from] PreparationError),
    /// The caller cancelled the call.
    #[error("the call was cancelled")]
    Cancelled,
    /// The sandbox died while the tool was running.
    #[error("the machine was lost in mid-call, so any output is incomplete: {0}")]
    Lost(#[source] SandboxFailure),
    /// The guest sent something that the protocol does not allow.
    #[error("the guest broke the protocol, and was stopped: {0}")]
    Protocol(#[from] ProtocolError),
    /// The guest says that it could not run the tool.
    #[error("the guest could not run the tool: {}", excerpt(message))]
    Guest {
        /// The guest's own words, which are not escaped.
        message: String,
    },
    /// An operation on the host failed.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl RunError {
    /// Blames the snapshot for a failure that came after its guest had booted.
    pub(crate) fn in_snapshot(self) -> Self {
        match self {
            Self::Cancelled | Self::Snapshot(_) | Self::Preparation(_) => self,
            Self::Boot(cause) => SnapshotError::Boot(cause).into(),
            Self::Kvm(cause) => SnapshotError::Boot(BootError::Kvm(cause)).into(),
            other => SnapshotError::Other(other.into()).into(),
        }
    }

    /// Returns the message without the hint or the log lines that may follow it.
    pub fn first_line(&self) -> String {
        self.to_string().lines().next().unwrap_or_default().into()
    }
}

impl From<JailError> for RunError {
    fn from(error: JailError) -> Self {
        match error {
            JailError::Unpinned { path, digest } => Self::Unpinned { path, digest },
            JailError::HostLacks { .. } => Unavailable::Jail(error).into(),
            JailError::Killed { .. } | JailError::Unresponsive { .. } => {
                BootError::Jail(error).into()
            }
            JailError::Program { ref source, .. } | JailError::Step { ref source, .. } => {
                io::Error::new(source.kind(), error).into()
            }
            JailError::Io(error) => error.into(),
            _ => io::Error::other(error).into(),
        }
    }
}

impl From<GatewayError> for RunError {
    fn from(error: GatewayError) -> Self {
        match error {
            GatewayError::NoNetwork { .. } | GatewayError::NoDummy { .. } => {
                RequestError::Egress(error).into()
            }
            GatewayError::Authority { .. } => io::Error::other(error).into(),
            _ => Unavailable::Gateway(error).into(),
        }
    }
}

impl From<RequestError> for CallError {
    fn from(error: RequestError) -> Self {
        Self::Run(error.into())
    }
}

impl Coded for RunError {
    fn code(&self) -> &'static str {
        match self {
            Self::Request(_) => "request",
            Self::Kvm(_) => "kvm",
            Self::BelowFloor(_) => "isolation-floor",
            Self::Unavailable(_) | Self::Unpinned { .. } => "unavailable",
            Self::Boot(_) | Self::Preparation(_) => "boot",
            Self::Snapshot(_) => "snapshot",
            Self::Cancelled => "cancelled",
            Self::Lost(_) => "machine-lost",
            Self::Protocol(_) => "protocol",
            Self::Guest { .. } => "guest",
            Self::Io(_) => "io",
        }
    }

    fn is_refusal(&self) -> bool {
        matches!(self, Self::BelowFloor(_))
    }
}

impl Coded for CallError {
    fn code(&self) -> &'static str {
        match self {
            Self::Busy { .. } => "busy",
            Self::Policy(error) => error.code(),
            Self::Admit(error) => error.code(),
            Self::Run(error) => error.code(),
            Self::Log { .. } => "io",
        }
    }

    fn is_refusal(&self) -> bool {
        match self {
            Self::Policy(error) => error.is_refusal(),
            Self::Admit(error) => error.is_refusal(),
            Self::Run(error) => error.is_refusal(),
            Self::Busy { .. } | Self::Log { .. } => false,
        }
    }
}

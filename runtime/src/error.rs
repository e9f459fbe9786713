//! Why a call could not be made, or was lost.

use std::io;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RunError {
    /// The call cannot be made as asked.
    #[error("{0}")]
    Request(String),
    #[error(
        "KVM is not usable here: {0}\n  \
         hint: `--accel tcg` emulates instead, which is slower and is not a security boundary"
    )]
    Kvm(String),
    /// The back end that was asked for is too weak for this image.
    #[error("{0}")]
    BelowFloor(String),
    /// The back end's program is not one that the policy pins.
    #[error("{0}")]
    Unpinned(String),
    /// The host lacks something that the back end needs.
    #[error("{0}")]
    Unavailable(String),
    #[error("the guest did not boot: {0}")]
    Boot(String),
    #[error("{0}")]
    Snapshot(String),
    #[error("the call was cancelled")]
    Cancelled,
    #[error("the machine was lost in mid-call, so any output is incomplete: {0}")]
    Lost(String),
    #[error("the guest broke the protocol, and was stopped: {0}")]
    Protocol(String),
    #[error("the guest could not run the tool: {0}")]
    Guest(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl RunError {
    /// Blames the snapshot for a failure that came after its guest had booted.
    pub(crate) fn in_snapshot(self) -> Self {
        match self {
            Self::Cancelled | Self::Snapshot(_) => self,
            Self::Boot(cause) | Self::Kvm(cause) => Self::Snapshot(cause),
            other => Self::Snapshot(other.to_string()),
        }
    }

    /// A stable name for programs.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Request(_) => "request",
            Self::Kvm(_) => "kvm",
            Self::BelowFloor(_) => "isolation-floor",
            Self::Unavailable(_) | Self::Unpinned(_) => "unavailable",
            Self::Boot(_) => "boot",
            Self::Snapshot(_) => "snapshot",
            Self::Cancelled => "cancelled",
            Self::Lost(_) => "machine-lost",
            Self::Protocol(_) => "protocol",
            Self::Guest(_) => "guest",
            Self::Io(_) => "io",
        }
    }
}

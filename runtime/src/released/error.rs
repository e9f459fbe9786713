//! The first release's errors, each made from its successor.

use std::io;

use ampoule_attestations::Refusal;
use ampoule_attestations::folder::FolderError;
use ampoule_attestations::policy::PolicyError;
use ampoule_base::text::excerpt;
use ampoule_engine as engine;
use ampoule_store::{self as store, StoreError};

/// Why a call on an admitted image has no outcome.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RunError {
    /// The call cannot be made as asked.
    #[error("{0}")]
    Request(String),
    /// KVM cannot run a guest on this host.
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
    /// The sandbox did not start.
    #[error("the guest did not boot: {0}")]
    Boot(String),
    /// A snapshot could not be made or used.
    #[error("{0}")]
    Snapshot(String),
    /// The caller cancelled the call.
    #[error("the call was cancelled")]
    Cancelled,
    /// The sandbox died while the tool was running.
    #[error("the machine was lost in mid-call, so any output is incomplete: {0}")]
    Lost(String),
    /// The guest sent something that the protocol does not allow.
    #[error("the guest broke the protocol, and was stopped: {0}")]
    Protocol(String),
    /// The guest says that it could not run the tool.
    #[error("the guest could not run the tool: {0}")]
    Guest(String),
    /// An operation on the host failed.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Why a reference did not lead to an admitted image.
#[derive(Debug, thiserror::Error)]
pub enum AdmitError {
    /// The policy refuses the image.
    #[error("{0}\n  hint: {hint}", hint = .0.hint())]
    Refused(Refusal),
    /// The image's folder cannot be read.
    #[error(transparent)]
    Folder(FolderError),
    /// The store has no such image, or cannot be used.
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Why a call through a [`crate::Pool`] has no outcome.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PoolError {
    /// The pool's queue is full.
    #[error("{}", engine::CallError::Busy { running: *running, queued: *queued })]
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
}

impl RunError {
    /// Returns the error's stable name, for programs.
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

impl From<engine::RunError> for RunError {
    fn from(error: engine::RunError) -> Self {
        use engine::RunError as Current;
        match error {
            Current::Request(cause) => Self::Request(cause.to_string()),
            Current::Kvm(cause) => Self::Kvm(cause.to_string()),
            Current::BelowFloor(cause) => Self::BelowFloor(cause.to_string()),
            Current::Unpinned { .. } => Self::Unpinned(error.to_string()),
            Current::Unavailable(cause) => Self::Unavailable(cause.to_string()),
            Current::Boot(cause) => Self::Boot(cause.to_string()),
            Current::Snapshot(cause) => Self::Snapshot(cause.to_string()),
            Current::Cancelled => Self::Cancelled,
            Current::Lost(cause) => Self::Lost(cause.to_string()),
            Current::Protocol(cause) => Self::Protocol(cause.to_string()),
            Current::Guest { message } => Self::Guest(excerpt(message)),
            // The source is dropped, as in the first release, so a printed chain repeats nothing.
            Current::Io(error) if error.get_ref().is_some() => {
                Self::Io(io::Error::new(error.kind(), error.to_string()))
            }
            Current::Io(error) => Self::Io(error),
            other => Self::Io(io::Error::other(other.to_string())),
        }
    }
}

impl From<FolderError> for AdmitError {
    fn from(error: FolderError) -> Self {
        match error {
            FolderError::Refused(refusal) => Self::Refused(refusal),
            other => Self::Folder(other),
        }
    }
}

impl From<store::AdmitError> for AdmitError {
    fn from(error: store::AdmitError) -> Self {
        match error {
            store::AdmitError::Refused(refusal) => Self::Refused(refusal.into()),
            store::AdmitError::Folder(error) => Self::Folder(error.into()),
            store::AdmitError::Store(error) => Self::Store(error),
            other => Self::Store(io::Error::other(other.to_string()).into()),
        }
    }
}

impl From<engine::CallError> for PoolError {
    fn from(error: engine::CallError) -> Self {
        match error {
            engine::CallError::Busy { running, queued } => Self::Busy { running, queued },
            engine::CallError::Policy(error) => Self::Policy(error.into()),
            engine::CallError::Admit(error) => Self::Admit(error.into()),
            engine::CallError::Run(error) => Self::Run(error.into()),
            other => Self::Run(io::Error::other(other.to_string()).into()),
        }
    }
}

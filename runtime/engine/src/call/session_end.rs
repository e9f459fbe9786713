//! How the conversation with a guest ends.

use super::outcome::Ending;
use crate::error::{ProtocolError, RequestError, RunError};

/// How a session ended, if it did not fail.
#[derive(Debug)]
pub(super) struct SessionEnd {
    pub ending: Ending,
    pub complete: bool,
    pub discarded_files: u32,
}

impl SessionEnd {
    /// Makes the end of a session that the host stopped before the guest had finished.
    pub fn cut_short(ending: Ending) -> Self {
        Self { ending, complete: false, discarded_files: 0 }
    }
}

/// Why a session failed.
#[derive(Debug)]
pub(super) enum SessionError {
    /// The channel closed early. The sandbox may know why.
    Closed,
    Failed(RunError),
}

impl From<RunError> for SessionError {
    fn from(error: RunError) -> Self {
        Self::Failed(error)
    }
}

impl From<RequestError> for SessionError {
    fn from(error: RequestError) -> Self {
        Self::Failed(error.into())
    }
}

impl From<ProtocolError> for SessionError {
    fn from(error: ProtocolError) -> Self {
        Self::Failed(error.into())
    }
}

//! How the conversation with a guest ends.

use super::outcome::{Ending, Limit};
use crate::error::{ProtocolError, RequestError, RunError, SandboxFailure};

/// What Linux says when it needs a page and has no process left that it may kill.
const OUT_OF_MEMORY_PANIC: &str = "System is deadlocked on memory";

/// How a session ended, if it did not fail.
#[derive(Debug)]
pub(super) struct SessionEnd {
    pub ending: Ending,
    pub complete: bool,
    pub discarded_files: u32,
    /// Whether the tool is still running, and could take another call.
    pub is_paused: bool,
}

impl SessionEnd {
    /// Makes the end of a session that the host stopped before the guest had finished.
    pub fn cut_short(ending: Ending) -> Self {
        Self { ending, complete: false, discarded_files: 0, is_paused: false }
    }

    /// Makes the end of a call whose MCP server is still running.
    pub fn paused() -> Self {
        Self {
            ending: Ending::Exited { code: 0 },
            complete: true,
            discarded_files: 0,
            is_paused: true,
        }
    }

    /// Says how a session ended whose sandbox died. A tool that takes all memory can leave
    /// `tool_runner` none in which to report that, and the kernel then panics.
    pub fn of_lost_sandbox(failure: SandboxFailure) -> Result<Self, RunError> {
        match failure {
            SandboxFailure::KernelPanic { line } if line.contains(OUT_OF_MEMORY_PANIC) => {
                Ok(Self::cut_short(Ending::Limit { limit: Limit::Memory }))
            }
            other => Err(RunError::Lost(other)),
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_panic_for_lack_of_memory_counts_as_the_memory_limit() {
        let after = |cause: &str| {
            let line = format!("Kernel panic - not syncing: {cause}");
            SessionEnd::of_lost_sandbox(SandboxFailure::KernelPanic { line })
        };
        let end = after("System is deadlocked on memory").unwrap();
        assert_eq!((end.ending, end.complete), (Ending::Limit { limit: Limit::Memory }, false));
        assert!(matches!(after("Attempted to kill init!"), Err(RunError::Lost(_))));
    }
}

//! Preparations that did not get as far as waiting for a call.

use ampoule_base::Size;

use super::RunError;

/// A tool's preparation failed. Its calls can still be made from the start.
#[derive(Debug, thiserror::Error)]
#[error("the tool's preparation {fault}")]
#[non_exhaustive]
pub struct PreparationError {
    /// What went wrong.
    pub fault: PreparationFault,
    /// All that the preparation wrote to stderr, which is not escaped.
    pub stderr: Vec<u8>,
}

/// What went wrong in a preparation.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PreparationFault {
    /// The program ended before it was ready, in the way that the text says.
    #[error("{0} before it was ready")]
    Ended(String),
    /// The program made the forbidden system call of this name.
    #[error("was stopped for a forbidden system call: {0}")]
    ForbiddenSyscall(String),
    /// The program opened a connection, so it would not behave as it does in a call.
    #[error("tried to reach the network, which only a call has")]
    Network,
    /// The MCP server went on to say something that only a call could deal with.
    #[error("asked its client for something, which only a call has")]
    Unanswered,
    /// The program printed more than this.
    #[error("printed more than {0}")]
    Output(Size),
    /// The MCP server could not be greeted, for the reason that the text gives.
    #[error("{0}")]
    Server(String),
    /// The sandbox failed, or ran out of time.
    #[error("did not finish: {}", .0.first_line())]
    Sandbox(Box<RunError>),
}

//! Why one request was not served, as its caller is told.

use std::io;
use std::time::Duration;

use ampoule_admission::policy::ListFault;
use ampoule_base::error::{Coded, Escaped, describe};
use ampoule_base::text::excerpt;
use ampoule_base::{InvalidValue, Size};
use ampoule_engine::CallError;
use ampoule_store::{AdmitError, StoreError};

/// Why one request was not served.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("this server takes no request from a web page")]
    FromWebPage,
    #[error("give a valid token, as `Authorization: Bearer TOKEN`")]
    Unauthorized,
    #[error("the server's token file is unusable")]
    UnusableTokens,
    #[error("the server is not ready: {reason}")]
    NotReady { reason: &'static str },
    #[error("there is no such path; /openapi.json lists them")]
    UnknownPath,
    #[error("this path takes {allowed}")]
    WrongMethod { allowed: String },

    #[error("a request is limited to {limit}; `--max-request` raises that")]
    BodyTooLarge { limit: Size },
    #[error("a request is limited to {limit} JSON values; pass data on stdin")]
    TooManyValues { limit: usize },
    #[error("the body took over {limit:?}")]
    BodyTooSlow { limit: Duration },
    #[error("cannot read the body: {cause}")]
    UnreadableBody { cause: Box<dyn std::error::Error + Send + Sync> },
    #[error("the body is not a call, as /openapi.json describes it: {source}")]
    NotACall { source: Escaped },
    #[error("{source}")]
    MalformedArguments { source: Escaped },
    #[error("some base64 is malformed: {source}")]
    MalformedBase64 { source: base64::DecodeError },
    #[error("the timeout is unusable: {source}")]
    MalformedTimeout { source: InvalidValue },
    #[error("`{}` is not a tool's name", excerpt(name))]
    NotAToolName { name: String },
    #[error("name a tool as it is listed")]
    UnlistedImage,

    #[error("a call takes at most {limit} files; name their folder")]
    TooManyFiles { limit: usize },
    #[error("cannot use the file `{}`: {source}", excerpt(name))]
    File { name: String, source: FileFault },
    #[error("cannot upload `{}`: {source}", excerpt(name))]
    Upload { name: String, source: FileFault },
    /// The engine rejected the request. The message has the caller's names for files in place of
    /// the server's.
    #[error("{message}")]
    Request { message: String },

    #[error("the image is refused: {0}")]
    Refused(#[source] AdmitError),
    #[error(transparent)]
    Call(CallError),
    #[error(transparent)]
    RevocationList(ListFault),
    #[error(transparent)]
    Store(StoreError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Why a file that a caller named cannot be given to the tool.
#[derive(Debug, thiserror::Error)]
pub(crate) enum FileFault {
    #[error("give a relative name with no `..`, such as docs/a.pdf")]
    BadName,
    #[error("it is no earlier call's output, and this server has no --input-root")]
    NoInputRoot,
    #[error("this server has neither --input-root nor --output-dir")]
    NoRoots,
    #[error("it is a link that leads out of the folder")]
    LeavesRoot,
    #[error("there is no such file")]
    Missing,
    #[error("it is neither a file nor a folder")]
    Special,
    #[error(transparent)]
    CannotOpen(#[from] rustix::io::Errno),
    /// The fault is the server's, and not the name's.
    #[error(transparent)]
    Server(io::Error),
}

/// A failure, and the id under which the call log has it, if it does.
#[derive(Debug)]
pub(crate) struct LoggedFailure {
    pub id: Option<String>,
    pub failure: Box<Failure>,
}

impl Failure {
    pub fn message(&self) -> String {
        describe(self)
    }
}

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Admit(refused @ AdmitError::Refused(_)) => Self::Refused(refused),
            other => Self::Call(other),
        }
    }
}

impl From<Failure> for LoggedFailure {
    fn from(failure: Failure) -> Self {
        Self { id: None, failure: failure.into() }
    }
}

impl Coded for Failure {
    fn code(&self) -> &'static str {
        match self {
            Self::FromWebPage => "origin",
            Self::Unauthorized => "unauthorized",
            Self::UnusableTokens | Self::NotReady { .. } => "unavailable",
            Self::UnknownPath => "not-found",
            Self::WrongMethod { .. } => "method",
            Self::BodyTooLarge { .. } | Self::TooManyValues { .. } => "too-large",
            Self::BodyTooSlow { .. } => "too-slow",
            Self::File { source: FileFault::Server(_), .. } | Self::Store(_) | Self::Io(_) => "io",
            Self::UnreadableBody { .. }
            | Self::NotACall { .. }
            | Self::MalformedArguments { .. }
            | Self::MalformedBase64 { .. }
            | Self::MalformedTimeout { .. }
            | Self::NotAToolName { .. }
            | Self::UnlistedImage
            | Self::TooManyFiles { .. }
            | Self::File { .. }
            | Self::Upload { .. }
            | Self::Request { .. } => "request",
            Self::Refused(error) => error.code(),
            Self::Call(error) => error.code(),
            Self::RevocationList(_) => "policy",
        }
    }

    fn is_refusal(&self) -> bool {
        match self {
            Self::Refused(_) => true,
            Self::Call(error) => error.is_refusal(),
            _ => false,
        }
    }
}

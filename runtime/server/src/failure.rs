//! Why one request was not served, as its caller is told.

use std::io;
use std::time::Duration;

use ampoule_admission::policy::ListFault;
use ampoule_base::error::{Coded, Escaped, describe};
use ampoule_base::text::{excerpt, list};
use ampoule_base::{InvalidValue, Size};
use ampoule_engine::CallError;
use ampoule_engine::error::RequestError;
use ampoule_store::{AdmitError, ImageRef};

/// Why one request was not served.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("this server takes no request from a web page")]
    FromWebPage,
    #[error("give a valid token, as `Authorization: Bearer TOKEN`")]
    Unauthorized,
    #[error("the token is not accepted: {reason}")]
    BadToken { reason: &'static str },
    #[error("the callers file gives `{}` no rights; ask the server's operator", excerpt(identity))]
    NoRights { identity: String },
    #[error(
        "the callers file gives `{}` to several callers; ask the server's operator",
        excerpt(identity)
    )]
    SeveralCallers { identity: String },
    #[error("the metrics cover all callers, so they need `metrics = true` in the callers file")]
    NoMetrics,
    #[error("the server has no usable {what}; its operator can see why")]
    Unusable { what: &'static str },
    #[error("you are over your rate of {rate}; try again in {} s", wait.as_secs() + 1)]
    OverRate { rate: String, wait: Duration },
    #[error(
        "this would take your stored files past {limit}; delete some, or ask the operator for more"
    )]
    OverQuota { limit: String },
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
    #[error(r#"{source}; write the arguments like {{"args": ["-n", "1"], "stdin": "text"}}"#)]
    MalformedArguments { source: Escaped },
    #[error("some base64 is malformed: {source}")]
    MalformedBase64 { source: base64::DecodeError },
    #[error("the timeout is unusable: {source}")]
    MalformedTimeout { source: InvalidValue },
    #[error("`{}` is not a tool's name", excerpt(name))]
    NotAToolName { name: String },
    #[error("name a tool as it is listed")]
    UnlistedImage,
    #[error("{image} is not among your tools{advice}")]
    NoSuchTool { image: ImageRef, advice: String },
    #[error(transparent)]
    NotListed(RequestError),
    #[error("you have no share `{}`{}", excerpt(name), among(shares))]
    NoSuchShare { name: String, shares: Vec<String> },

    #[error("a call takes at most {limit} files; name their folder")]
    TooManyFiles { limit: usize },
    #[error("cannot use the file `{}`: {source}", excerpt(name))]
    File { name: String, source: FileFault },
    /// The file is itself what the request is about.
    #[error("`{}`: {source}", excerpt(name))]
    StoredFile { name: String, source: FileFault },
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
    Io(#[from] io::Error),
}

/// Why a file that a caller named cannot be given to the tool.
#[derive(Debug, thiserror::Error)]
pub(crate) enum FileFault {
    #[error("give a relative name with no `..`, such as docs/a.pdf")]
    BadName,
    #[error("give one name of up to 255 bytes, with no `/`, such as data.csv")]
    NotOneName,
    #[error("send the file itself as the body, as `curl -X POST -T FILE` does, and not a form")]
    Form,
    #[error(
        "a link has taken the place of its folder; the server's operator must name the new one"
    )]
    FolderMoved,
    #[error("{}", match &folders[..] {
        [] => "upload it first, and give the name that comes back; you have no input folder (no --input-root, and none in a callers file)".into(),
        folders => format!("it is not stored, nor in one of your folders{}", among(folders)),
    })]
    NoSuchFolder { folders: Vec<String> },
    #[error("you have no such stored file; it may have expired")]
    NotStored,
    #[error("it is a folder; name a file in it")]
    Folder,
    #[error("a resource is limited to {limit}; pass it to a tool, or download it from /v1/files")]
    TooLargeForMcp { limit: Size },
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
    /// Whether the tool had started. If not, the call can safely be made again.
    pub has_tool_started: bool,
    pub failure: Box<Failure>,
}

/// Ends a message with the names that the caller does have.
fn among(names: &[String]) -> String {
    if names.is_empty() { String::new() } else { format!("; you have {}", list(names)) }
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
        Self { id: None, has_tool_started: false, failure: failure.into() }
    }
}

impl From<io::Error> for LoggedFailure {
    /// A thread that was lost may have got to any point.
    fn from(error: io::Error) -> Self {
        Self { has_tool_started: true, ..Failure::Io(error).into() }
    }
}

impl Coded for Failure {
    fn code(&self) -> &'static str {
        match self {
            Self::FromWebPage => "origin",
            Self::Unauthorized | Self::BadToken { .. } => "unauthorized",
            Self::NoRights { .. } | Self::SeveralCallers { .. } | Self::NoMetrics => "forbidden",
            Self::OverRate { .. } => "rate",
            Self::OverQuota { .. } => "quota",
            Self::Unusable { .. } | Self::NotReady { .. } => "unavailable",
            Self::UnknownPath
            | Self::NoSuchTool { .. }
            | Self::NotListed(_)
            | Self::StoredFile { source: FileFault::Missing | FileFault::NotStored, .. } => {
                "not-found"
            }
            Self::WrongMethod { .. } => "method",
            Self::BodyTooLarge { .. } | Self::TooManyValues { .. } => "too-large",
            Self::BodyTooSlow { .. } => "too-slow",
            Self::File { source: FileFault::Server(_), .. }
            | Self::StoredFile { source: FileFault::Server(_), .. }
            | Self::Io(_) => "io",
            Self::UnreadableBody { .. }
            | Self::NotACall { .. }
            | Self::MalformedArguments { .. }
            | Self::MalformedBase64 { .. }
            | Self::MalformedTimeout { .. }
            | Self::NotAToolName { .. }
            | Self::UnlistedImage
            | Self::TooManyFiles { .. }
            | Self::File { .. }
            | Self::StoredFile { .. }
            | Self::NoSuchShare { .. }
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

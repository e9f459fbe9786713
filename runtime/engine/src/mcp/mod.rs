//! Speaks MCP with a sealed server, which is a hostile guest.
//!
//! A call on such an image takes one request on stdin, and gives one answer on stdout. `request`
//! holds that request to the signed listing, and `conversation` is all that is said to the server
//! to get the answer. Only the builder, through `listing`, asks a running server what it offers.

mod conversation;
mod listing;
mod request;

use std::fmt;
use std::sync::Arc;
use std::sync::mpsc::Receiver;

use ampoule_admission::manifest::mcp::ClientFeature;
use ampoule_admission::policy::DummyRule;
use serde::Serialize;
use serde_json::Value;

pub(crate) use self::conversation::{Answer, Conversation, Link, Peer, Stop, client_capabilities};
pub(crate) use self::request::ServerRequest;
use crate::limits;

/// What a call needs only if its tool is an MCP server.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct McpOptions {
    /// Who gets the server's progress, and those of its requests that the policy grants.
    pub client: Option<Arc<dyn McpClient>>,
    /// Which of the caller's sessions the call belongs to. Only a [`crate::Pool`] keeps any.
    pub session: String,
    /// Secrets for the server's dummies, beside those in the policy.
    pub secrets: Arc<[DummyRule]>,
}

/// The client on whose behalf a sealed server is called. None of these methods may block.
pub trait McpClient: fmt::Debug + Send + Sync {
    /// Returns the client's capability for `feature` as MCP writes it, if it has one.
    fn capability(&self, feature: ClientFeature) -> Option<Value>;

    /// Returns whether the client wants to hear of the call's progress.
    fn wants_progress(&self) -> bool;

    /// Takes the `progress`, `total` and `message` of a notification, which are the server's own words.
    fn report_progress(&self, params: Value);

    /// Passes a request of the server's on, and returns where its result or error will come.
    fn ask(&self, feature: ClientFeature, params: Value) -> Receiver<Result<Value, Value>>;
}

/// What was asked of an MCP server, for a log. It holds none of a caller's data.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct McpFacts {
    /// The request's method.
    pub method: &'static str,
    /// The tool or prompt, which is one of the signed listing's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// A random id that the calls in one kept sandbox share.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
}

/// Why an MCP server gave no answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ServerFault {
    /// It exited first, with this status.
    Exited(u8),
    /// It wrote something to stdout that is no JSON-RPC message.
    Noise,
    /// One of its messages was over the limits on size.
    MessageTooLarge,
    /// It made more requests of its own than one call allows.
    TooManyRequests,
    /// It left more of its stdin unread than the host keeps for it.
    NotReading,
    /// It refused the handshake.
    Handshake,
}

impl fmt::Display for ServerFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(code) => write!(f, "exited with status {code} before it answered"),
            Self::Noise => {
                f.write_str("was stopped for writing something to stdout that is not MCP")
            }
            Self::MessageTooLarge => write!(
                f,
                "was stopped for a message of over {} or {} JSON values",
                limits::MCP_MESSAGE,
                limits::MCP_VALUES
            ),
            Self::TooManyRequests => {
                write!(
                    f,
                    "was stopped for making over {} requests in one call",
                    limits::MCP_REQUESTS
                )
            }
            Self::NotReading => f.write_str("was stopped for not reading its stdin"),
            Self::Handshake => f.write_str("refused MCP's handshake"),
        }
    }
}

//! A tool that has been started, and waits for its call.

use ampoule_gateway::Authority;
use serde::Serialize;

use crate::mcp::Peer;

/// Whose preparation a call went on from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Prepared {
    /// Its sandbox had prepared itself.
    Own,
    /// Its sandbox was restored from a snapshot that other calls start from too.
    Shared,
}

/// What the host remembers of a tool that waits for its call.
pub(crate) struct PreparedTool {
    pub kind: Prepared,
    /// The authority that the tool trusts, if its image has a network.
    pub authority: Option<Authority>,
    /// What has been said to the tool, if it is an MCP server.
    pub peer: Peer,
    /// Whether it wrote to stdout or stderr as it prepared, which a snapshot does not record.
    pub has_printed: bool,
}

impl PreparedTool {
    /// Describes a tool that was restored from a shared snapshot.
    pub fn shared() -> Self {
        Self {
            kind: Prepared::Shared,
            authority: None,
            peer: Peer::after_handshake(),
            has_printed: false,
        }
    }
}

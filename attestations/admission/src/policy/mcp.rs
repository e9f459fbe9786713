//! `[mcp]`: what this host lets sealed MCP servers do, beyond answering one call each.

use std::collections::BTreeSet;

use ampoule_base::Span;
use serde::Deserialize;

use crate::ToolName;

/// The policy's `[mcp]` section. By default it allows nothing.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct McpRules {
    /// The servers that may keep a sandbox for a caller's session, if their manifests say so too.
    pub stateful: BTreeSet<ToolName>,
    /// How long such a sandbox lives.
    pub session_time: Span,
    /// The most such sandboxes that one process keeps.
    pub max_sessions: usize,
    /// The most that it keeps for one caller.
    pub max_sessions_per_caller: usize,
    sampling: BTreeSet<ToolName>,
    elicitation: BTreeSet<ToolName>,
    roots: BTreeSet<ToolName>,
}

/// Something that a server can ask of its client.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum ClientFeature {
    /// The client's model answers a prompt of the server's.
    Sampling,
    /// The client's user answers a question of the server's.
    Elicitation,
    /// The client names the folders that it works in.
    Roots,
}

impl ClientFeature {
    /// Every feature that this release knows.
    pub const ALL: &[Self] = &[Self::Sampling, Self::Elicitation, Self::Roots];

    /// Returns its name in the policy, which is also that of the client's capability in MCP.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sampling => "sampling",
            Self::Elicitation => "elicitation",
            Self::Roots => "roots",
        }
    }

    /// Returns the method by which a server asks for it.
    pub fn method(self) -> &'static str {
        match self {
            Self::Sampling => "sampling/createMessage",
            Self::Elicitation => "elicitation/create",
            Self::Roots => "roots/list",
        }
    }
}

impl Default for McpRules {
    fn default() -> Self {
        Self {
            stateful: BTreeSet::new(),
            session_time: Span::seconds(3600),
            max_sessions: 16,
            max_sessions_per_caller: 4,
            sampling: BTreeSet::new(),
            elicitation: BTreeSet::new(),
            roots: BTreeSet::new(),
        }
    }
}

impl McpRules {
    /// Returns whether `server` may ask its client for `feature`.
    pub fn grants(&self, server: &ToolName, feature: ClientFeature) -> bool {
        match feature {
            ClientFeature::Sampling => self.sampling.contains(server),
            ClientFeature::Elicitation => self.elicitation.contains(server),
            ClientFeature::Roots => self.roots.contains(server),
        }
    }

    pub(super) fn servers(&self) -> impl Iterator<Item = &ToolName> {
        [&self.stateful, &self.sampling, &self.elicitation, &self.roots].into_iter().flatten()
    }
}

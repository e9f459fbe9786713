//! `[mcp]`: what this host lets sealed MCP servers do, beyond answering one call each.

use std::collections::BTreeSet;

use ampoule_base::Span;
use serde::Deserialize;

use crate::ToolName;
use crate::manifest::mcp::ClientFeature;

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

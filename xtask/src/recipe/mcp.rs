//! Reads `[mcp]`, the table by which a recipe says that its tool is an MCP server.

use std::collections::BTreeSet;

use ampoule_admission::manifest::mcp::{ClientFeature, dummy_value};
use ampoule_admission::manifest::{Capabilities, McpServer, Platform, Tool};
use ampoule_base::text::excerpt;
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct RawServer {
    stateful: bool,
    folders: BTreeSet<String>,
    secrets: BTreeSet<String>,
    client_features: BTreeSet<ClientFeature>,
}

impl RawServer {
    /// Checks the table, and gives `tool` a dummy for each secret.
    pub fn resolve(
        self,
        tool: &mut Tool,
        platform: Platform,
        capabilities: &Capabilities,
    ) -> Result<McpServer, String> {
        if !platform.is_linux() || tool.warm_up.is_some() {
            return Err("an MCP server is built for Linux, and has no [warm-up]".into());
        }
        for name in &self.secrets {
            let earlier = tool.environment.insert(name.clone(), dummy_value(name));
            if earlier.is_some() || capabilities.variables.contains(name) {
                return Err(format!(
                    "`{}` is a secret, so the guest must never hold it; remove it from [environment] and `variables`",
                    excerpt(name)
                ));
            }
        }
        let mut server = McpServer::default();
        server.stateful = self.stateful;
        server.folders = self.folders;
        server.secrets = self.secrets;
        server.client_features = self.client_features;
        server.check(&tool.name).map(|()| server)
    }
}

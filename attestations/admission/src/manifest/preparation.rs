//! The work that a tool may do before its call arrives.

use std::collections::{BTreeMap, BTreeSet};

use ampoule_base::text::excerpt;
use serde::{Deserialize, Serialize};

use super::{Manifest, is_variable_name};

/// How the tool's program is started ahead of a call, under its usual confinement.
///
/// An MCP server is started as usual, and greeted. Any other program says when it is ready, and is
/// then handed its call, as docs/preparation.md describes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Preparation {
    /// The arguments that follow the manifest's fixed ones, in place of a caller's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
    /// The variables that are set besides the tool's own, whenever the program is to be handed a call.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub environment: BTreeMap<String, String>,
    /// The caller's variables that the program can take once it has started. A call that sets any other
    /// starts the program afresh.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub variables: BTreeSet<String>,
    /// How copies of the prepared program come to differ. Without this it is never shared.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reseed: Option<Reseed>,
}

/// How a prepared program gets new randomness for each call that starts from one snapshot.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Reseed {
    /// It reseeds its generators when it is handed its call, and before it takes that.
    OnCall,
    /// It keeps no generator of its own, and asks the kernel each time.
    Unneeded,
}

impl Preparation {
    /// Checks that the tool of `manifest` could be prepared in this way.
    pub fn check(&self, manifest: &Manifest) -> Result<(), String> {
        if !manifest.platform.is_linux() {
            return Err("only a Linux image can be prepared".into());
        }
        let mut texts = self.args.iter().chain(self.environment.values());
        if texts.any(|text| text.contains('\0'))
            || !self.environment.keys().all(|name| is_variable_name(name))
        {
            return Err("the preparation has a NUL, or a name that no variable can have".into());
        }
        if let Some(name) = self.variables.difference(&manifest.capabilities.variables).next() {
            let name = excerpt(name);
            return Err(format!("no caller may set `{name}`; add it to the tool's `variables`"));
        }
        match &manifest.mcp {
            Some(_) if !self.args.is_empty() || !self.variables.is_empty() => {
                Err("an MCP server is prepared with no `args` or `variables` but its own".into())
            }
            Some(server) if !server.folders.is_empty() => {
                Err("a server that has `folders` cannot be prepared, since it may read them as it starts".into())
            }
            _ => Ok(()),
        }
    }
}

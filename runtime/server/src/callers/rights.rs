//! What one caller may do.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use ampoule_admission::ToolName;
use ampoule_admission::egress::EgressRule;
use ampoule_base::{Size, Span};
use ampoule_engine::{Grants, Input};

use super::rate::Rate;

/// What one caller may do. It comes from the callers file, or else from the server's flags.
#[derive(Clone)]
pub struct Rights {
    /// The tools that they can see and call. `None` means all.
    pub tools: Option<BTreeSet<ToolName>>,
    pub grants: Grants,
    /// The folder in which they name files with no prefix.
    pub input_root: Option<PathBuf>,
    /// The folders in which they name files as `NAME/…`.
    pub folders: BTreeMap<String, PathBuf>,
    pub shares: BTreeMap<String, PathBuf>,
    /// The folders for sealed MCP servers, each named by its path in the guest.
    pub server_folders: Vec<Input>,
    pub rate: Option<Rate>,
    /// The most that their stored files may take.
    pub storage: Size,
    /// How long a stored file of theirs lasts.
    pub keep_files: Span,
    pub keeping: Keeping,
    /// The folder of outputs that belong to no caller, if they may use those.
    pub common_output: Option<PathBuf>,
    pub reads_metrics: bool,
}

/// What becomes of a call's output files, unless the call asks for them to be stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keeping {
    /// They are returned, and not kept.
    Discard,
    /// They go to the common output folder, for good.
    Common,
    /// They are stored for their caller, within the quota and until they expire.
    Store,
}

impl Rights {
    pub fn has_tool(&self, name: &ToolName) -> bool {
        self.tools.as_ref().is_none_or(|tools| tools.contains(name))
    }

    /// Returns every folder of the host's that they can have a tool read.
    pub fn host_folders(&self) -> impl Iterator<Item = &PathBuf> {
        let for_servers = self.server_folders.iter().map(|folder| &folder.path);
        self.input_root
            .iter()
            .chain(self.folders.values())
            .chain(self.shares.values())
            .chain(for_servers)
    }

    pub fn hosts(&self) -> &[EgressRule] {
        self.grants.hosts.as_deref().unwrap_or_default()
    }
}

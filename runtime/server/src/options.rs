//! What an operator decides for a server. No caller can ask for more.

use std::collections::BTreeMap;
use std::path::PathBuf;

use ampoule_base::{Size, Span};
use ampoule_engine::{Input, PoolOptions};

use crate::OneServer;

const TOOLS_KEPT_READY: usize = 16;

/// What an operator decides for a [`crate::Service`]. The defaults are those of `ampoule serve`.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ServiceOptions {
    /// The policy, the sandboxes, the queue and the grants. A server always logs, so a `call_log`
    /// of `None` means the home's usual one.
    pub pool: PoolOptions,
    /// The folder whose files callers may name as input.
    pub input_root: Option<PathBuf>,
    /// The large folders that a tool may read in place, by the names that callers know them by.
    pub shares: BTreeMap<String, PathBuf>,
    /// The folders of which sealed MCP servers get a copy, each named by its path in the guest.
    pub server_folders: Vec<Input>,
    /// The sealed MCP server to offer on stdio, under its own names, in place of the store's tools.
    pub one_server: Option<OneServer>,
    /// Where calls' files are kept, so that later calls can name them. Without it, the files that
    /// callers ask to store go to `files` in the home.
    pub output_dir: Option<PathBuf>,
    /// The most that one caller may store, if not 1 GiB. Setting it makes every call's files count.
    pub storage: Option<Size>,
    /// How long a stored file lasts, if not a day. Setting it makes every call's files expire.
    pub keep_files: Option<Span>,
    /// The most text that MCP hands a model from one call.
    pub max_text: Size,
}

impl Default for ServiceOptions {
    fn default() -> Self {
        let mut pool = PoolOptions::default();
        pool.images = TOOLS_KEPT_READY;
        pool.grants.timeout = Some(Span::seconds(60));
        pool.grants.max_output = Some(Size::mib(16));
        pool.grants.hosts = Some(Vec::new());
        Self {
            pool,
            input_root: None,
            shares: BTreeMap::new(),
            server_folders: Vec::new(),
            one_server: None,
            output_dir: None,
            storage: None,
            keep_files: None,
            max_text: Size::kib(32),
        }
    }
}

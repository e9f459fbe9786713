//! What an operator decides for a server. No caller can ask for more.

use std::path::PathBuf;

use ampoule_base::{Size, Span};
use ampoule_engine::PoolOptions;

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
    /// Where each call's files are kept, so that later calls can name them.
    pub output_dir: Option<PathBuf>,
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
        Self { pool, input_root: None, output_dir: None, max_text: Size::kib(32) }
    }
}

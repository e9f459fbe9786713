//! Gathers `tool_runner`'s sources as a workspace of their own.
//!
//! The checkout's `Cargo.toml` and `Cargo.lock` change with the host programs, so they must not be
//! inputs. `init-runner/image.lock` pins the guest's crates in their place.

use std::path::Path;

use anyhow::Result;

use crate::steps::tree::Tree;

pub const LOCK: &str = "init-runner/image.lock";

const SOURCES: [&str; 4] = [
    "init-runner/Cargo.toml",
    "init-runner/src",
    "init-runner/protocol/Cargo.toml",
    "init-runner/protocol/src",
];

const WORKSPACE: &str = r#"[workspace]
resolver = "3"
members = ["init-runner"]
lints = {}

[profile.release]
codegen-units = 1
lto = true
opt-level = "s"
"#;

/// Returns the workspace's files, without a `Cargo.lock`.
pub fn workspace(root: &Path) -> Result<Tree> {
    SOURCES.iter().try_fold(Tree::default().with("Cargo.toml", WORKSPACE), |tree, path| {
        tree.with_path(root, path)
    })
}

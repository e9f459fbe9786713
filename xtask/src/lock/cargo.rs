//! Lets the host's cargo resolve crates, so that its registries and mirrors are honoured.

use std::fs;
use std::path::Path;

use ampoule_base::text::{excerpt, printable_path};
use anyhow::{Context, Result, ensure};

use crate::cache::Cache;
use crate::pins::cargo_lock;
use crate::printer::Task;
use crate::process::{cargo, shell_in, stdout_of};
use crate::steps::tree::Tree;
use crate::{pins, printer};

/// Resolves a copy of `sources`, keeping the versions that `lock` has, and writes the result to
/// `lock`.
pub fn lock_workspace(
    cache: &Cache,
    root: &Path,
    sources: &Tree,
    folder: &str,
    lock: &Path,
) -> Result<()> {
    let scratch = cache.scratch()?;
    sources.write_to(&scratch.path)?;
    let workspace = scratch.path.join(folder);
    if lock.exists() {
        fs::copy(lock, workspace.join("Cargo.lock"))?;
    }
    // Cargo does not run in the caller's folder, which may be a recipe's, with settings that name
    // programs to run.
    cargo(&shell_in(root)?)
        .args(["update", "--workspace", "--quiet", "--manifest-path"])
        .arg(workspace.join("Cargo.toml"))
        .run()?;
    let resolved =
        fs::read_to_string(workspace.join("Cargo.lock")).context("cargo wrote no Cargo.lock")?;
    cargo_lock::pins(&resolved)?;
    pins::write_beside_recipe(lock, resolved.as_bytes())?;
    printer::status("Locked", printable_path(lock));
    Ok(())
}

/// Returns the version of the newest release of a crate that has not been withdrawn.
pub fn newest_crate(cache: &Cache, root: &Path, name: &str) -> Result<String> {
    ensure!(cargo_lock::is_plain(name), "`{}` is not the name of a crate", excerpt(name));
    let _task = Task::start("Reading", &format!("the index entry of {name}"));
    let scratch = cache.scratch()?;
    let manifest = format!(
        "[workspace]\n[package]\nname = 'ampoule-query'\nedition = '2021'\n[dependencies]\n\
         '{name}' = {{ version = '*', default-features = false }}\n"
    );
    Tree::default().with("Cargo.toml", manifest).with("src/lib.rs", "").write_to(&scratch.path)?;
    let shell = shell_in(root)?;
    let resolve = cargo(&shell).args(["generate-lockfile", "--quiet", "--manifest-path"]);
    stdout_of(resolve.arg(scratch.path.join("Cargo.toml")))?;
    let resolved = cargo_lock::pins(&fs::read_to_string(scratch.path.join("Cargo.lock"))?)?;
    // The lock is in order of version, and a crate may depend on an older release of itself.
    let newest = resolved.into_iter().rfind(|pin| pin.name == name);
    newest.map(|pin| pin.version).with_context(|| format!("cargo did not resolve {name}"))
}

//! Finds the checkout that supplies the builder's inputs, and asks git about it.

use std::path::{Path, PathBuf};

use ampoule_admission::statement::provenance::{Checkout, Repository};
use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use xshell::{Shell, cmd};

use crate::carried;
use crate::process::stdout_of;

/// Returns the checkout around the working directory, or else the folder of the inputs that this
/// program carries.
pub fn root() -> Result<PathBuf> {
    real().or_else(|missing| carried::unpack()?.ok_or(missing))
}

/// Returns the checkout around the working directory, and never the carried inputs.
pub fn real() -> Result<PathBuf> {
    let here = std::env::current_dir().unwrap_or_default();
    let built_in = Path::new(env!("CARGO_MANIFEST_DIR")).parent();
    // As git does, ignore a checkout that another user planted in a shared folder above us.
    let is_checkout = |folder: &&Path| {
        let owner = rustix::fs::stat(folder.join("xtask/toolchain.toml")).map(|file| file.st_uid);
        let is_ours = |owner| [0, rustix::process::geteuid().as_raw()].contains(&owner);
        owner.is_ok_and(|owner| is_ours(owner) || *folder == here || Some(*folder) == built_in)
    };
    here.ancestors()
        .find(is_checkout)
        .map(Path::to_owned)
        .context("run this in a checkout of Ampoule")
}

/// Returns whether this program was compiled in `root`.
pub fn is_our_source(root: &Path) -> bool {
    let compiled_in = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").canonicalize();
    compiled_in.is_ok_and(|folder| root.canonicalize().is_ok_and(|root| root == folder))
}

/// Fails if `recipe` is one that this program carries, since those cannot be changed.
pub fn require_editable(recipe: &Path) -> Result<()> {
    ensure!(
        !carried::contains(recipe),
        "a stock recipe changes only in a checkout of Ampoule; give the path of a recipe of your own"
    );
    Ok(())
}

/// Describes the builder's own checkout. `inputs` are the files in it that a build reads.
pub fn describe_own(root: &Path, inputs: &[String]) -> Checkout {
    let mut checkout = describe(root, inputs);
    if carried::contains(root) {
        return checkout;
    }
    let changes = git(root, &["status", "--porcelain", "--untracked-files=normal"]);
    checkout.dirty =
        checkout.dirty.zip(changes).map(|(dirty, changes)| dirty || !changes.is_empty());
    checkout
}

/// Describes the state of `inputs`, in a repository that may be a stranger's. `git status` would
/// run the filters that such a repository names, so this compares the files with the commit itself.
pub fn describe(folder: &Path, inputs: &[String]) -> Checkout {
    if carried::contains(folder) {
        return carried::origin();
    }
    let repository = git(folder, &["config", "--get", "remote.origin.url"]);
    let commit = git(folder, &["rev-parse", "--verify", "HEAD"]);
    let inputs: Vec<_> = inputs.iter().map(String::as_str).collect();
    let is_committed = || {
        let tree = git(folder, &[&["ls-tree", "-z", "HEAD", "--"], &inputs[..]].concat())?;
        let found = git(folder, &[&["hash-object", "--no-filters", "--"], &inputs[..]].concat())?;
        let is_in_tree = |(id, path)| {
            tree.split('\0').any(|entry| entry.ends_with(&format!(" blob {id}\t{path}")))
        };
        Some(found.lines().zip(&inputs).all(is_in_tree))
    };
    Checkout {
        repository: repository.and_then(|url| Some(url.parse::<Repository>().ok()?.to_string())),
        dirty: git_folder(folder).map(|_| is_committed() != Some(true)),
        commit,
    }
}

/// Returns the git folder of the repository that holds `folder`, which identifies that repository.
pub fn git_folder(folder: &Path) -> Option<String> {
    git(folder, &["rev-parse", "--absolute-git-dir"])
}

/// Returns when the last commit that changed `folder` was made, if git tracks the folder.
pub fn last_commit_time(folder: &Path) -> Option<Timestamp> {
    let line = git(folder, &["rev-list", "--max-count=1", "--timestamp", "HEAD", "--", "."])?;
    Timestamp::from_second(line.split(' ').next()?.parse().ok()?).ok()
}

fn git(folder: &Path, arguments: &[&str]) -> Option<String> {
    let shell = Shell::new().ok()?;
    let git = cmd!(shell, "git --no-optional-locks --no-replace-objects --literal-pathspecs");
    // A monitor, or a fetch of missing objects, would run a program of the repository's choosing.
    let git = git
        .args(["-c", "core.fsmonitor=false"])
        .envs([("GIT_ALLOW_PROTOCOL", ""), ("GIT_NO_LAZY_FETCH", "1")]);
    Some(stdout_of(git.arg("-C").arg(folder).args(arguments)).ok()?.trim().to_owned())
}

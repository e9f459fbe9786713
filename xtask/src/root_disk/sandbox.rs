//! Runs a program on a finished tree, under bubblewrap, with no network and a read-only root.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use ampoule_engine::find_on_path;
use anyhow::Result;
use xshell::{Shell, cmd};

use super::tree::{Kind, Tree};
use crate::cache::{Cache, Scratch};
use crate::process::stdout_of;

#[rustfmt::skip]
const ARGUMENTS: &[&str] = &[
    "--unshare-all", "--unshare-user", "--uid", "1000", "--gid", "1000", "--hostname", "ampoule",
    "--cap-drop", "ALL", "--new-session", "--die-with-parent",
    "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--chdir", "/",
    "--setenv", "HOME", "/tmp", "--setenv", "LC_ALL", "C", "--setenv", "PYTHONHASHSEED", "0",
];

/// A copy of a tree that has its links and modes too. The tree's own folder must never hold a link.
pub struct Sandbox(Scratch);

impl Sandbox {
    pub fn of(cache: &Cache, tree: &Tree) -> Result<Self> {
        let sandbox = Self(cache.scratch()?);
        for (path, entry) in tree.entries() {
            let copy = sandbox.0.path.join(format!("root{path}"));
            match &entry.kind {
                Kind::Folder => fs::create_dir(copy)?,
                Kind::Link(target) => symlink(target, copy)?,
                Kind::File { mode, .. } => {
                    fs::hard_link(tree.on_host(path), &copy)?;
                    fs::set_permissions(copy, PermissionsExt::from_mode(mode | 0o600))?;
                }
            }
        }
        Ok(sandbox)
    }

    /// Runs one of the tree's programs, which can write only to the host's paths in `writable`.
    /// Each of those is given with its place inside.
    pub fn run(&self, command: &[&str], writable: &[(&Path, &str)]) -> Result<String> {
        self.run_with(&[("--ro-bind", &self.root(), "/")], writable, command)
    }

    /// Runs a program of the host's, which sees the host's libraries, and the tree as `/image`.
    pub fn inspect_with(&self, program: &Path, arguments: &[&str]) -> Result<String> {
        let root = self.root();
        let mut mounts = vec![("--ro-bind", &*root, "/image"), ("--ro-bind", program, "/program")];
        mounts.extend(["/lib", "/lib64"].map(|path| ("--ro-bind-try", Path::new(path), path)));
        self.run_with(&mounts, &[], &[&["/program"], arguments].concat())
    }

    fn run_with(
        &self,
        mounts: &[(&str, &Path, &str)],
        writable: &[(&Path, &str)],
        command: &[&str],
    ) -> Result<String> {
        let shell = Shell::new()?;
        let bwrap = find_on_path("bwrap").unwrap_or("bwrap".into());
        let writable = writable.iter().map(|(source, place)| ("--bind", *source, *place));
        let mounts = mounts.iter().copied().chain(writable);
        let start = cmd!(shell, "{bwrap}").env_clear();
        let mounted = mounts
            .fold(start, |bwrap, (kind, source, place)| bwrap.arg(kind).arg(source).arg(place));
        stdout_of(mounted.args(ARGUMENTS).arg("--").args(command))
    }

    fn root(&self) -> PathBuf {
        self.0.path.join("root")
    }
}

//! Runs a program on a finished tree, under bubblewrap, with no network and a read-only root.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use ampoule_engine::find_on_path;
use anyhow::Result;
use xshell::{Cmd, Shell, cmd};

use super::tree::{Kind, Tree};
use crate::cache::{Cache, Scratch};
use crate::process::stdout_of;

#[rustfmt::skip]
const ARGUMENTS: &[&str] = &[
    "--unshare-all", "--unshare-user", "--uid", "1000", "--gid", "1000", "--hostname", "ampoule",
    "--cap-drop", "ALL", "--new-session", "--die-with-parent",
    "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp",
];
const VARIABLES: [(&str, &str); 3] = [("HOME", "/tmp"), ("LC_ALL", "C"), ("PYTHONHASHSEED", "0")];
/// How long a script may take when it is tried, as `timeout` reads it.
const TRIAL_TIME: &str = "30s";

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
                    fs::set_permissions(copy, PermissionsExt::from_mode(mode & 0o777 | 0o600))?;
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

    /// Runs one of the tree's programs for a short time, and ignores what it prints and how it ends.
    pub fn try_briefly(
        &self,
        command: &[&str],
        workdir: &str,
        environment: &BTreeMap<String, String>,
        writable: &[(&Path, &str)],
    ) -> Result<()> {
        let shell = Shell::new()?;
        let start = cmd!(shell, "timeout --signal=KILL {TRIAL_TIME}").arg(bwrap());
        let variables = environment.iter().map(|(name, value)| (&**name, &**value));
        let root = self.root();
        let trial = confined(start, &[("--ro-bind", &root, "/")], writable, variables)
            .args(["--chdir", workdir, "--"])
            .args(command);
        let mut trial = Command::from(trial);
        Ok(trial
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .status()
            .map(drop)?)
    }

    fn run_with(
        &self,
        mounts: &[(&str, &Path, &str)],
        writable: &[(&Path, &str)],
        command: &[&str],
    ) -> Result<String> {
        let shell = Shell::new()?;
        let start = confined(shell.cmd(bwrap()), mounts, writable, VARIABLES.into_iter());
        stdout_of(start.args(["--chdir", "/", "--"]).args(command))
    }

    fn root(&self) -> PathBuf {
        self.0.path.join("root")
    }
}

fn bwrap() -> PathBuf {
    find_on_path("bwrap").unwrap_or("bwrap".into())
}

/// Adds the options of bubblewrap to a command that starts it.
fn confined<'a, 'v>(
    mut bwrap: Cmd<'a>,
    mounts: &[(&str, &Path, &str)],
    writable: &[(&Path, &str)],
    variables: impl Iterator<Item = (&'v str, &'v str)>,
) -> Cmd<'a> {
    for (kind, source, place) in mounts {
        bwrap = bwrap.arg(kind).arg(source).arg(place);
    }
    bwrap = bwrap.args(ARGUMENTS);
    for (source, place) in writable {
        bwrap = bwrap.arg("--bind").arg(source).arg(place);
    }
    bwrap.args(variables.flat_map(|(name, value)| ["--setenv", name, value])).env_clear()
}

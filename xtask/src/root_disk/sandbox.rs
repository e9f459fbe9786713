//! Runs a program on a finished tree, under bubblewrap, with no network, a read-only root and the
//! limits of a step.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use ampoule_base::Size;
use ampoule_base::files::read_regular;
use ampoule_base::text::excerpt;
use ampoule_engine::find_on_path;
use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell};

use super::tree::{Kind, Tree};
use crate::cache::{Cache, Scratch};
use crate::step_limits::StepLimits;
use crate::steps::quote_end_of_log;

#[rustfmt::skip]
const ARGUMENTS: &[&str] = &[
    "--unshare-all", "--unshare-user", "--uid", "1000", "--gid", "1000", "--hostname", "ampoule",
    "--cap-drop", "ALL", "--new-session", "--die-with-parent",
    "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp",
];
/// The place of the emulator. The root is read-only, so a file can be added only in `/tmp`.
const EMULATOR: &str = "/tmp/emulator";
const VARIABLES: [(&str, &str); 3] = [("HOME", "/tmp"), ("LC_ALL", "C"), ("PYTHONHASHSEED", "0")];
/// How long a script may take when it is tried.
const TRIAL_TIME: Duration = Duration::from_secs(30);
/// The most that is read of what a program prints. syft lists every file of a container.
const MAX_OUTPUT: Size = Size::mib(1024);

/// A copy of a tree that has its links and modes too. The tree's own folder must never hold a link.
pub struct Sandbox {
    scratch: Scratch,
    emulator: Option<PathBuf>,
}

/// The error with which a script is stopped once it has been tried for long enough.
#[derive(Debug, thiserror::Error)]
#[error("the trial is over")]
struct TrialOver;

impl Sandbox {
    pub fn of(cache: &Cache, tree: &Tree) -> Result<Self> {
        let sandbox = Self { scratch: cache.scratch()?, emulator: None };
        for (path, entry) in tree.entries() {
            let copy = sandbox.scratch.path.join(format!("root{path}"));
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

    /// Has [`Self::run`] start its programs through `emulator`, if there is one.
    pub fn with_emulator(self, emulator: Option<PathBuf>) -> Self {
        Self { emulator, ..self }
    }

    /// Runs one of the tree's programs, which can write only to the host's paths in `writable`.
    /// Each of those is given with its place inside.
    pub fn run(&self, command: &[&str], writable: &[(&Path, &str)]) -> Result<String> {
        let root = self.root();
        let mut mounts = vec![("--ro-bind", &*root, "/")];
        mounts.extend(self.emulator.iter().map(|emulator| ("--ro-bind", &**emulator, EMULATOR)));
        self.run_with(&mounts, writable, command)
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
        let start = shell.cmd(bwrap());
        let variables = environment.iter().map(|(name, value)| (&**name, &**value));
        let root = self.root();
        let trial = confined(start, &[("--ro-bind", &root, "/")], writable, variables)
            .args(["--chdir", workdir, "--"])
            .args(command);
        let mut trial = Command::from(trial);
        trial.stdout(Stdio::null()).stderr(Stdio::null());
        let started = Instant::now();
        let ended = run_limited(trial, command, writable, &[], || {
            ensure!(started.elapsed() < TRIAL_TIME, TrialOver);
            Ok(())
        });
        match ended {
            Err(error) if !error.is::<TrialOver>() => Err(error),
            _ => Ok(()),
        }
    }

    fn run_with(
        &self,
        mounts: &[(&str, &Path, &str)],
        writable: &[(&Path, &str)],
        command: &[&str],
    ) -> Result<String> {
        let shell = Shell::new()?;
        let start = confined(shell.cmd(bwrap()), mounts, writable, VARIABLES.into_iter());
        let start = start.args(["--chdir", "/", "--"]).args(self.emulator.iter().map(|_| EMULATOR));
        let mut start = Command::from(start.args(command));
        let printed = tempfile::tempdir_in(&self.scratch.path)?;
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| printed.path().join(name));
        start.stdout(File::create(&stdout)?).stderr(File::create(&stderr)?);
        let status = run_limited(start, command, writable, &[printed.path()], || Ok(()))?;
        ensure!(
            status.success(),
            "{} failed ({status}){}",
            program_of(command),
            quote_end_of_log(&stderr)
        );
        Ok(String::from_utf8_lossy(&read_regular(&stdout, MAX_OUTPUT)?).into_owned())
    }

    fn root(&self) -> PathBuf {
        self.scratch.path.join("root")
    }
}

/// Runs `bwrap`, which starts `command`, within the limits of a step. What it writes to `writable`
/// and `logs` counts as its disk space.
fn run_limited(
    mut bwrap: Command,
    command: &[&str],
    writable: &[(&Path, &str)],
    logs: &[&Path],
    meanwhile: impl FnMut() -> Result<()>,
) -> Result<ExitStatus> {
    let limits = StepLimits::start()?;
    let child = (bwrap.stdin(Stdio::null()).spawn())
        .context("cannot run bwrap; install it with `sudo apt-get install bubblewrap`")?;
    let written =
        Vec::from_iter(writable.iter().map(|(path, _)| *path).chain(logs.iter().copied()));
    let ended = limits.wait_for(child, &written, meanwhile);
    ended.with_context(|| format!("{} was stopped", program_of(command)))
}

fn program_of(command: &[&str]) -> String {
    excerpt(command.first().unwrap_or(&""))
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
    // A mount hides what was below it, so the root comes before `/tmp` and its like.
    let (roots, others) = mounts.iter().partition::<Vec<_>, _>(|(.., place)| *place == "/");
    let mount = |bwrap: Cmd<'a>, (kind, source, place): &(&str, &Path, &str)| {
        bwrap.arg(kind).arg(source).arg(place)
    };
    bwrap = others.into_iter().fold(roots.into_iter().fold(bwrap, mount).args(ARGUMENTS), mount);
    for (source, place) in writable {
        bwrap = bwrap.arg("--bind").arg(source).arg(place);
    }
    bwrap.args(variables.flat_map(|(name, value)| ["--setenv", name, value])).env_clear()
}

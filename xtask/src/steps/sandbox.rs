//! Runs a script under bubblewrap: no network, no host file, and the same user, paths and
//! environment on every machine.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, thread};

use ampoule_base::files::failed_to;
use ampoule_base::text::{excerpt, printable_path};
use ampoule_engine::find_on_path;
use anyhow::{Context, Result, bail};
use xshell::{Shell, cmd};

use super::Script;
use crate::printer::Task;
use crate::step_limits::{OverLimit, StepLimits};

#[rustfmt::skip]
pub const FIXED_ARGUMENTS: &[&str] = &[
    "--unshare-all", "--unshare-user", "--uid", "1000", "--gid", "1000", "--hostname", "ampoule",
    "--cap-drop", "ALL", "--new-session", "--die-with-parent",
    "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--chdir", "/build",
];

pub const ENVIRONMENT: [(&str, &str); 5] = [
    ("HOME", "/tmp"),
    ("LC_ALL", "C"),
    ("PATH", "/opt/musl/bin:/opt/rust/bin:/usr/bin:/bin"),
    ("SOURCE_DATE_EPOCH", "315532800"),
    ("TZ", "UTC"),
];

const ROOT_FOLDERS: [&str; 4] = ["bin", "lib", "lib64", "usr"];
const LOG_LINES_SHOWN: usize = 20;
/// The bytes that are kept of the log of a step that went over its disk limit.
const CUT_LOG: u64 = 16 << 20;

/// One run of a script, with the host's paths for all that it sees.
pub struct Run<'a> {
    pub name: &'a str,
    pub script: &'a Script,
    pub root: &'a Path,
    /// Each mount's path on the host, and the path where it appears read-only.
    pub mounts: &'a [(PathBuf, &'a str)],
    pub work: &'a Path,
    pub out: &'a Path,
    pub log: &'a Path,
}

impl Run<'_> {
    /// Runs the script and waits for it. It is stopped as soon as it goes over a limit, or
    /// `check_not_abandoned` fails.
    pub fn execute(&self, check_not_abandoned: impl Fn() -> Result<()>) -> Result<()> {
        let limits = StepLimits::start()?;
        let log = File::create(self.log).map_err(|error| failed_to("write", self.log, &error))?;
        let mut task = Task::start("Building", self.name);
        let child = (self.command()?.stdin(Stdio::null()))
            .stdout(log.try_clone()?)
            .stderr(log.try_clone()?)
            .spawn()
            .context("cannot run bwrap; install it with `sudo apt-get install bubblewrap`")?;
        let ended = limits.wait_for(child, &[self.work, self.out, self.log], || {
            task.update(last_lines(self.log, 1).concat().chars().take(80).collect());
            check_not_abandoned()
        });

        let tail = quote_end_of_log(self.log);
        let name = self.name;
        let path = printable_path(self.log);
        match ended {
            Ok(status) if status.success() => {
                task.finish("Built");
                Ok(())
            }
            Ok(status) => bail!(
                "the step {name} failed ({status}){tail}\n  the whole log is {path}{}",
                self.diagnose(&last_lines(self.log, LOG_LINES_SHOWN))
            ),
            Err(error) => {
                let limit = error.downcast::<OverLimit>()?;
                if matches!(limit, OverLimit::Disk(_)) {
                    log.set_len(log.metadata()?.len().min(CUT_LOG))?;
                }
                bail!("the step {name} was stopped: {limit}{tail}\n  the log is {path}")
            }
        }
    }

    /// Returns the bwrap command. It is a plain [`Command`], since xshell cannot start a program
    /// and then watch it.
    fn command(&self) -> Result<Command> {
        let shell = Shell::new()?;
        let program = find_on_path("bwrap").unwrap_or("bwrap".into());
        // bwrap's `--clearenv` is not enough: bwrap is PID 1 in there, and /proc shows its own
        // environment.
        let mut bwrap = cmd!(shell, "{program} {FIXED_ARGUMENTS...}").env_clear();
        for folder in ROOT_FOLDERS {
            bwrap = bwrap.arg("--ro-bind").arg(self.root.join(folder)).arg(format!("/{folder}"));
        }
        for (source, target) in self.mounts {
            bwrap = bwrap.arg("--ro-bind").arg(source).arg(target);
        }
        bwrap = bwrap.arg("--bind").arg(self.work).arg("/build");
        bwrap = bwrap.arg("--bind").arg(self.out).arg("/out");
        for (name, value) in &self.script.environment {
            bwrap = bwrap.args(["--setenv", name, value]);
        }
        // This is the one thing that differs between machines. It must not change a step's result.
        let jobs = thread::available_parallelism().map_or(1, usize::from);
        let script = format!("umask 022\n{}", self.script.text);
        Ok(bwrap
            .args(["--setenv", "JOBS", &jobs.to_string(), "--remount-ro", "/"])
            .args(["/bin/bash", "-euo", "pipefail", "-c", &script])
            .into())
    }

    /// Returns a hint about a failure whose log ends in `lines`, or else an empty string.
    fn diagnose(&self, lines: &[String]) -> &'static str {
        let log_contains = |text| lines.iter().any(|line| line.contains(text));
        let is_full = rustix::fs::statvfs(self.work)
            .is_ok_and(|disk| disk.f_bavail * disk.f_frsize < 1 << 20);
        if is_full || log_contains("No space left on device") {
            "\n  hint: the disk is full; free some space, or point AMPOULE_CACHE at a larger one"
        } else if matches!(lines, [only] if only.starts_with("bwrap:")) {
            "\n  hint: builds need user namespaces; on Ubuntu, run \
             `sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0`"
        } else {
            ""
        }
    }
}

/// Returns the last lines of a log, indented to follow the first line of an error.
pub fn quote_end_of_log(log: &Path) -> String {
    last_lines(log, LOG_LINES_SHOWN).iter().map(|line| format!("\n  | {line}")).collect()
}

/// Returns the last `count` lines of a log. They are escaped, since a recipe chooses what its log
/// says.
fn last_lines(log: &Path, count: usize) -> Vec<String> {
    const WINDOW: u64 = 16 << 10;
    let mut tail = Vec::new();
    let _ = File::open(log).and_then(|mut file| {
        file.seek(SeekFrom::Start(fs::metadata(log)?.len().saturating_sub(WINDOW)))?;
        file.take(WINDOW).read_to_end(&mut tail)
    });
    let lines: Vec<_> = tail.trim_ascii_end().rsplit(|&byte| byte == b'\n').take(count).collect();
    lines
        .into_iter()
        .rev()
        .map(|line| excerpt(String::from_utf8_lossy(line).replace('\t', " ")))
        .collect()
}

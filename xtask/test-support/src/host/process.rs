//! Runs commands, and checks their results.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// The exit status and the output of a command that has finished.
#[derive(PartialEq, Eq)]
pub struct Ran {
    /// The exit status as a shell would report it, which is 128 plus the number of a fatal signal.
    pub status: i32,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl std::fmt::Debug for Ran {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let start = String::from_utf8_lossy(&self.stdout[..self.stdout.len().min(8000)]);
        write!(f, "status {}\n--- stdout\n{start}\n--- stderr\n{:.8000}", self.status, self.stderr)
    }
}

impl Ran {
    /// Returns stdout as text.
    pub fn text(&self) -> &str {
        str::from_utf8(&self.stdout).unwrap()
    }

    /// Returns stdout, parsed as JSON.
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.stdout).unwrap()
    }

    /// Asserts that the command exited with `status`, and that its stderr contains `in_stderr`.
    #[track_caller]
    pub fn ended(self, status: i32, in_stderr: &str) -> Self {
        assert!(
            self.status == status && self.stderr.contains(in_stderr),
            "wanted status {status} and `{in_stderr}`; got {self:?}"
        );
        self
    }
}

/// Ways to run a command in a test.
pub trait Run {
    /// Runs the command to its end, with `input` as its stdin.
    fn with_stdin(&mut self, input: &[u8]) -> Ran;

    /// Starts the command with all three streams piped. It is killed when the result is dropped.
    fn start(&mut self) -> Running;

    /// Runs the command to its end, with an empty stdin.
    fn ran(&mut self) -> Ran {
        self.with_stdin(b"")
    }

    /// Runs the command, and asserts that it exits with 0.
    #[track_caller]
    fn passes(&mut self) -> Ran {
        self.ran().ended(0, "")
    }

    /// Runs the command, and asserts that it exits with `status`, which may be 0, and that its
    /// stderr contains `in_stderr`.
    #[track_caller]
    fn fails(&mut self, status: i32, in_stderr: &str) -> Ran {
        self.ran().ended(status, in_stderr)
    }
}

impl Run for Command {
    fn with_stdin(&mut self, input: &[u8]) -> Ran {
        let mut running = self.start();
        let mut stdin = running.child().stdin.take().unwrap();
        std::thread::scope(|scope| {
            scope.spawn(move || stdin.write_all(input));
            running.finish()
        })
    }

    fn start(&mut self) -> Running {
        let child =
            self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        Running(Some(child.unwrap_or_else(|error| panic!("{self:?}: {error}"))))
    }
}

/// A command that has started. Dropping it kills the process and waits for it.
pub struct Running(Option<Child>);

impl Running {
    pub fn child(&mut self) -> &mut Child {
        self.0.as_mut().unwrap()
    }

    /// Reads the next line of stdout, and not a byte more.
    pub fn first_line(&mut self) -> String {
        let mut line = String::new();
        BufReader::with_capacity(1, self.child().stdout.as_mut().unwrap())
            .read_line(&mut line)
            .unwrap();
        line
    }

    /// Waits for the command to end, and collects the rest of its output.
    pub fn finish(mut self) -> Ran {
        let output = self.0.take().unwrap().wait_with_output().unwrap();
        let status = output.status.code().or(output.status.signal().map(|signal| 128 + signal));
        Ran {
            status: status.unwrap(),
            stdout: output.stdout,
            stderr: String::from_utf8_lossy(&output.stderr).into(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.as_mut().map(|child| child.kill().and_then(|()| child.wait()));
    }
}

/// Returns `command` behind a wrapper such as `strace`, with the same folder and environment.
pub fn wrapped(wrapper: &[&str], command: &Command) -> Command {
    let mut outer = Command::new(wrapper[0]);
    outer.args(&wrapper[1..]).arg(command.get_program()).args(command.get_args());
    outer.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    outer.current_dir(command.get_current_dir().unwrap());
    outer
}

/// Calls `poll` until it returns a value. The deadline only turns a hang into a failure; no test
/// depends on how fast anything is.
#[track_caller]
pub fn eventually<T>(what: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(180);
    loop {
        if let Some(found) = poll() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

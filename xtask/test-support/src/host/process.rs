//! Runs commands, and judges what came of them.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

#[derive(PartialEq, Eq)]
pub struct Ran {
    /// As a shell would report it.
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
    pub fn text(&self) -> &str {
        str::from_utf8(&self.stdout).unwrap()
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.stdout).unwrap()
    }

    #[track_caller]
    pub fn ended(self, status: i32, said: &str) -> Self {
        assert!(
            self.status == status && self.stderr.contains(said),
            "wanted status {status} and `{said}`; got {self:?}"
        );
        self
    }
}

pub trait Run {
    fn with_stdin(&mut self, input: &[u8]) -> Ran;

    /// Starts it with all three streams piped. It is killed when the result is dropped.
    fn start(&mut self) -> Running;

    fn ran(&mut self) -> Ran {
        self.with_stdin(b"")
    }

    #[track_caller]
    fn passes(&mut self) -> Ran {
        self.ran().ended(0, "")
    }

    #[track_caller]
    fn fails(&mut self, status: i32, said: &str) -> Ran {
        self.ran().ended(status, said)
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

pub struct Running(Option<Child>);

impl Running {
    pub fn child(&mut self) -> &mut Child {
        self.0.as_mut().unwrap()
    }

    pub fn first_line(&mut self) -> String {
        let mut line = String::new();
        BufReader::with_capacity(1, self.child().stdout.as_mut().unwrap())
            .read_line(&mut line)
            .unwrap();
        line
    }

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

/// `command` behind a wrapper such as `strace`, with the same folder and environment.
pub fn wrapped(wrapper: &[&str], command: &Command) -> Command {
    let mut outer = Command::new(wrapper[0]);
    outer.args(&wrapper[1..]).arg(command.get_program()).args(command.get_args());
    outer.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    outer.current_dir(command.get_current_dir().unwrap());
    outer
}

/// The deadline only turns a hang into a failure; no test depends on how fast anything is.
#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(180);
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

//! What came of a call.

use std::path::PathBuf;
use std::time::Duration;

use ampoule_admission::manifest::{Limits, Syscall};
use ampoule_base::Architecture;
use ampoule_gateway::Exchange;
use serde::Serialize;

use crate::backend::{Accel, BackendKind};
use crate::{Boot, Prepared, ServerFault, limits};

/// The result of a call whose tool ran, whether or not the tool succeeded.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Outcome {
    /// How the tool ended.
    pub ending: Ending,
    /// Whether the tool exited by itself, left no process running, and had all of its output
    /// delivered.
    pub complete: bool,
    /// How many bytes of stdout were delivered.
    pub stdout_bytes: u64,
    /// How many bytes of stderr were delivered.
    pub stderr_bytes: u64,
    /// The files that were saved, relative to the output folder.
    pub output_files: Vec<PathBuf>,
    /// How many entries of `/output` were not wanted, or were not regular files.
    pub discarded_files: u32,
    /// Every request that reached the gateway.
    pub requests: Vec<Exchange>,
    /// The back end that ran the call.
    pub backend: BackendKind,
    /// How the guest's code was run.
    pub accel: Accel,
    /// Where the sandbox came from.
    pub boot: Boot,
    /// Whose preparation the call went on from, or `None` if its tool started afresh.
    pub prepared: Option<Prepared>,
    /// Why the call did not run on the first choice of back end, or could not be prepared for.
    pub fallback: Option<String>,
    /// What the user should be told beside the answer, of an MCP server or a preparation. All of it
    /// is safe to print.
    pub notices: Vec<String>,
    /// The limits that were in force.
    pub limits: Limits,
    /// How long it took to get a sandbox.
    pub boot_time: Duration,
    /// How long the call took once it had its sandbox.
    pub call_time: Duration,
}

/// How a tool's run ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Ending {
    /// The tool exited by itself.
    Exited {
        /// Its exit status.
        code: u8,
    },
    /// A signal killed the tool.
    Signalled {
        /// The signal's number.
        signal: u8,
    },
    /// The tool was stopped for a system call that its manifest does not allow.
    ForbiddenSyscall {
        /// The call's name, or `number N` if it has no known name.
        syscall: String,
    },
    /// The tool was stopped at a limit, or failed after reaching one.
    Limit {
        /// The limit that it reached.
        limit: Limit,
    },
    /// Whoever was reading stdout or stderr stopped, as `head` does.
    OutputClosed,
    /// The tool is an MCP server, and gave no answer. One that answers counts as having exited: with
    /// 1 if the answer is an error, and otherwise with 0.
    Unanswered {
        /// What it did instead.
        fault: ServerFault,
    },
}

/// A limit that can end a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Limit {
    /// The limit on the call's wall-clock time.
    Time,
    /// The limit on the guest's memory.
    Memory,
    /// The limit on the bytes of stdout, stderr and output files together.
    Output,
    /// The limits on the number of output files, and on the depth and length of their paths.
    OutputFiles,
    /// The limit on the size of `/tmp`.
    Tmp,
}

impl Ending {
    pub(super) fn forbidden(architecture: Option<Architecture>, number: u32) -> Self {
        let name = architecture
            .and_then(|architecture| Syscall::from_number(architecture, number))
            .map(|call| call.to_string());
        Self::ForbiddenSyscall { syscall: name.unwrap_or_else(|| format!("number {number}")) }
    }

    /// Returns the exit status that a shell would report for the tool, 124 for a limit, or 123 for
    /// an MCP server that gave no answer.
    pub fn status(&self) -> u8 {
        let killed_by = |signal: i32| 128 | signal as u8;
        match self {
            Self::Exited { code } => *code,
            Self::Signalled { signal } => killed_by((*signal).into()),
            Self::ForbiddenSyscall { .. } => killed_by(libc::SIGSYS),
            Self::OutputClosed => killed_by(libc::SIGPIPE),
            Self::Limit { .. } => 124,
            Self::Unanswered { .. } => 123,
        }
    }

    /// Says what a person should be told of a call with `limits` that ended so, if anything.
    pub fn explanation(&self, limits: &Limits) -> Option<String> {
        let Limits { time, memory, output, tmp, .. } = limits;
        Some(match self {
            Self::Exited { .. } | Self::OutputClosed => return None,
            Self::Unanswered { fault } => fault.to_string(),
            Self::Signalled { signal } => format!("was killed by {}", signal_name(*signal)),
            Self::ForbiddenSyscall { syscall } => {
                format!("was stopped for a forbidden system call: {syscall}")
            }
            Self::Limit { limit: Limit::Time } => {
                format!("was stopped at its time limit of {time}")
            }
            Self::Limit { limit: Limit::Memory } => format!("ran out of its {memory} of memory"),
            Self::Limit { limit: Limit::Output } => {
                format!("reached its output limit of {output}; the output is cut")
            }
            Self::Limit { limit: Limit::OutputFiles } => format!(
                "went past the limits on output files: {} files and folders, {} deep, {} bytes a path",
                limits::OUTPUT_FILES,
                limits::PATH_DEPTH,
                limits::PATH_BYTES
            ),
            Self::Limit { limit: Limit::Tmp } => {
                format!("failed after filling its {tmp} of /tmp")
            }
        })
    }
}

impl Outcome {
    /// Says what a person should be told beyond the tool's own output, if anything.
    pub fn explanation(&self) -> Option<String> {
        self.ending.explanation(&self.limits)
    }
}

impl AsRef<Outcome> for Outcome {
    fn as_ref(&self) -> &Self {
        self
    }
}

fn signal_name(signal: u8) -> String {
    let name = match i32::from(signal) {
        libc::SIGILL => "SIGILL",
        libc::SIGABRT => "SIGABRT",
        libc::SIGBUS => "SIGBUS",
        libc::SIGFPE => "SIGFPE",
        libc::SIGKILL => "SIGKILL",
        libc::SIGSEGV => "SIGSEGV",
        libc::SIGSYS => "SIGSYS",
        _ => return format!("signal {signal}"),
    };
    name.into()
}

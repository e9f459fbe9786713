//! A jailed VMM, and what it printed. Dropping it destroys it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use super::Accel;
use super::log::Log;
use crate::RunError;
use crate::jail::{Cell, Prisoner, Role, TIME_TO_DIE};

const LOG_LINES_SHOWN: usize = 5;
/// What QEMU and Firecracker print when KVM gives up on a guest. QEMU then hangs.
const KVM_FAULTS: [&str; 4] =
    ["KVM internal error", "KVM: entry failed", "KVM_EXIT_INTERNAL_ERROR", "KVM_EXIT_FAIL_ENTRY"];

pub(super) struct Vmm {
    pub process: Prisoner,
    pub accel: Accel,
    console: Log,
    messages: Log,
}

impl Vmm {
    /// The cell's descriptors are numbered from 3: stdout is the guest's console, and stderr the
    /// VMM's own messages.
    pub fn start(cell: Cell<'_>) -> Result<Self, RunError> {
        Self::start_with_stdin(cell, io::pipe()?.0.as_fd())
    }

    pub fn start_with_stdin(cell: Cell<'_>, stdin: BorrowedFd<'_>) -> Result<Self, RunError> {
        let ((console, console_end), (messages, messages_end)) = (Log::new()?, Log::new()?);
        let stdio = [stdin, console_end.as_fd(), messages_end.as_fd()];
        let descriptors: Vec<BorrowedFd<'_>> = [&stdio, cell.descriptors].concat();
        let accel = match cell.role {
            Role::Sandbox => Accel::None,
            _ if cell.kvm => Accel::Kvm,
            _ => Accel::Tcg,
        };
        let process = Cell { descriptors: &descriptors, ..cell }.start()?;
        Ok(Self { process, accel, console, messages })
    }

    pub fn has_given_up(&self) -> bool {
        self.process.has_ended() || self.kvm_has_failed()
    }

    pub fn kvm_has_failed(&self) -> bool {
        KVM_FAULTS.iter().any(|fault| self.find(fault).is_some())
    }

    /// Firecracker's messages share stdout with the console.
    pub fn find(&self, text: &str) -> Option<String> {
        self.messages.find(text).or_else(|| self.console.find(text))
    }

    /// Destroys a VMM that stopped answering, and says what became of it.
    pub fn post_mortem(&mut self) -> String {
        let fate = self.process.fate_within(TIME_TO_DIE);
        self.process.kill();
        self.console.finish();
        self.messages.finish();
        match self.console.find("Kernel panic") {
            Some(line) => format!("the guest's kernel panicked\n  console: {line}"),
            None => format!(
                "the VMM {}{}",
                fate.as_deref().unwrap_or("stopped answering"),
                self.last_lines()
            ),
        }
    }

    pub fn last_lines(&self) -> String {
        let labelled = |(label, log): (&'static str, &Log)| {
            let lines = log.lines();
            let earlier = lines.len().saturating_sub(LOG_LINES_SHOWN);
            lines.into_iter().skip(earlier).map(move |line| format!("\n  {label}: {line}"))
        };
        [("console", &self.console), ("vmm", &self.messages)]
            .into_iter()
            .flat_map(labelled)
            .collect()
    }
}

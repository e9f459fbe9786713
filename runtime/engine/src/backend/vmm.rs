//! Starts a VMM in the jail, and keeps what it prints.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use ampoule_jail::{EXIT_WAIT, JailSpec, JailedProcess, KVM_DEVICE, Program};

use super::Accel;
use super::log::Log;
use super::role::Role;
use super::traits::BootRequest;
use crate::error::{KvmError, RunError, SandboxFailure};

const LOG_LINES_SHOWN: usize = 5;
/// What QEMU and Firecracker print when KVM gives up on a guest. QEMU then hangs.
const KVM_FAULTS: [&str; 4] =
    ["KVM internal error", "KVM: entry failed", "KVM_EXIT_INTERNAL_ERROR", "KVM_EXIT_FAIL_ENTRY"];

/// A jailed VMM, and what it printed. Dropping it destroys it.
pub(super) struct Vmm {
    pub process: JailedProcess,
    pub accel: Accel,
    console: Log,
    messages: Log,
}

/// Opens `/dev/kvm`. That does not prove that it can run a guest; only a boot does.
pub fn open_kvm() -> Result<File, RunError> {
    let explain = |source: io::Error| match source.kind() {
        io::ErrorKind::NotFound => KvmError::Missing,
        io::ErrorKind::PermissionDenied => KvmError::Denied,
        _ => KvmError::CannotOpen { source },
    };
    Ok(File::options().read(true).write(true).open(KVM_DEVICE).map_err(explain)?)
}

/// Describes a jail for `program` with the request's shares, and the allowances of `role`.
pub(super) fn jail_for<'a>(
    program: &'a Program,
    request: &BootRequest<'a>,
    role: Role,
) -> JailSpec<'a> {
    let allowances =
        role.allowances(request.limits, !request.shares.is_empty(), request.image.root().is_some());
    let mut spec = JailSpec::new(program, request.host_architecture, allowances);
    spec.shares = request.shares;
    spec
}

impl Vmm {
    /// Starts the VMM of `spec`, whose descriptors are numbered from 3. Stdout is the guest's
    /// console, and stderr has the VMM's own messages.
    pub fn start(spec: JailSpec<'_>, accel: Accel) -> Result<Self, RunError> {
        Self::start_with_stdin(spec, accel, io::pipe()?.0.as_fd())
    }

    pub fn start_with_stdin(
        spec: JailSpec<'_>,
        accel: Accel,
        stdin: BorrowedFd<'_>,
    ) -> Result<Self, RunError> {
        let (console, console_end) = Log::new()?;
        let (messages, messages_end) = Log::new()?;
        // A new binding may borrow the two pipes, which do not live as long as the argument.
        let mut spec = spec;
        spec.descriptors.splice(..0, [stdin, console_end.as_fd(), messages_end.as_fd()]);
        spec.kvm = accel == Accel::Kvm;
        Ok(Self { process: ampoule_jail::start(spec)?, accel, console, messages })
    }

    /// Returns whether the VMM has ended, or KVM has stopped running its guest.
    pub fn has_stopped(&self) -> bool {
        self.process.has_ended() || self.kvm_has_failed()
    }

    pub fn kvm_has_failed(&self) -> bool {
        KVM_FAULTS.iter().any(|fault| self.find(fault).is_some())
    }

    /// Returns a line that contains `text`, from the VMM's messages or the console. Firecracker's
    /// messages share stdout with the console.
    pub fn find(&self, text: &str) -> Option<String> {
        self.messages.find(text).or_else(|| self.console.find(text))
    }

    /// Destroys a VMM that stopped answering, and says what became of it.
    pub fn explain_failure(&mut self) -> SandboxFailure {
        let exit = self.process.exit_within(EXIT_WAIT);
        self.process.kill();
        self.console.finish();
        self.messages.finish();
        match self.console.find("Kernel panic") {
            Some(line) => SandboxFailure::KernelPanic { line },
            None => SandboxFailure::Vmm { exit, log: self.last_lines() },
        }
    }

    /// Returns the last lines of both logs for an error message, each after a line break.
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

//! One deadline over every wait while a machine starts, and what a failure then means.

use std::io;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

use ampoule_base::Span;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{SendFlags, send};

use super::Accel;
use super::traits::BootRequest;
use super::vmm::Vmm;
use crate::error::{BootError, KvmError, ProtocolError};
use crate::{Cancellation, RunError, limits};

/// How often a wait checks whether the VMM has stopped or the call was cancelled.
const CHECK_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

/// The time by which a step of starting a machine must end. A wait under it also ends if the VMM
/// stops or the call is cancelled.
pub(super) struct BootDeadline<'a> {
    pub vmm: &'a Vmm,
    expires_at: Instant,
    cancellation: &'a Cancellation,
}

/// Runs `steps` under a deadline. An error that holds a [`RunError`] comes back as that.
pub(super) fn with_boot_deadline<T>(
    vmm: &mut Vmm,
    request: &BootRequest<'_>,
    steps: impl FnOnce(&BootDeadline<'_>) -> io::Result<T>,
) -> Result<T, RunError> {
    let allowed = request.boot_timeout.unwrap_or(match vmm.accel {
        Accel::Kvm => limits::KVM_BOOT,
        _ => limits::EMULATED_BOOT,
    });
    let expires_at = Instant::now() + allowed.duration();
    steps(&BootDeadline { vmm, expires_at, cancellation: request.cancellation })
        .map_err(|error| error.downcast().unwrap_or_else(|error| diagnose(vmm, allowed, error)))
}

/// Turns an I/O error during a boot into the reason why the boot failed.
fn diagnose(vmm: &mut Vmm, allowed: Span, error: io::Error) -> RunError {
    if error.kind() == io::ErrorKind::InvalidData {
        return ProtocolError::MalformedFrame(error).into();
    }
    if error.kind() == io::ErrorKind::TimedOut {
        return match vmm.accel {
            Accel::Kvm => KvmError::Timeout { allowed }.into(),
            _ => BootError::Timeout { allowed, log: vmm.last_lines() }.into(),
        };
    }
    let failure = vmm.explain_failure();
    match vmm.accel {
        Accel::Kvm if vmm.kvm_has_failed() => KvmError::CannotRunGuest.into(),
        Accel::Kvm if let Some(log_line) = vmm.find("failed to initialize kvm") => {
            KvmError::CannotStart { log_line }.into()
        }
        _ => BootError::Died(failure).into(),
    }
}

impl BootDeadline<'_> {
    /// Wraps `stream` so that its reads and writes obey this deadline.
    pub fn wrap<'a>(&'a self, stream: &'a UnixStream) -> DeadlineStream<'a> {
        DeadlineStream { stream, deadline: self }
    }

    pub fn accept(&self, listener: &UnixListener) -> io::Result<UnixStream> {
        self.until_ready(listener, PollFlags::IN)?;
        Ok(listener.accept()?.0)
    }

    /// Calls `attempt` until it returns a value. This is for waits that have no descriptor to poll.
    pub fn retry<T>(&self, mut attempt: impl FnMut() -> io::Result<Option<T>>) -> io::Result<T> {
        loop {
            if let Some(result) = attempt()? {
                return Ok(result);
            }
            self.check(true)?;
            std::thread::sleep(Duration::from_micros(500));
        }
    }

    fn until_ready(&self, socket: impl AsFd, flags: PollFlags) -> io::Result<()> {
        self.check(false)?;
        while poll(&mut [PollFd::new(&socket, flags)], Some(&CHECK_INTERVAL)) != Ok(1) {
            self.check(true)?;
        }
        Ok(())
    }

    /// Fails if the call is cancelled or the deadline has passed. A stopped VMM counts only if
    /// `is_silent`, so that everything that it sent is read first.
    fn check(&self, is_silent: bool) -> io::Result<()> {
        self.cancellation.check().map_err(io::Error::other)?;
        if is_silent && self.vmm.has_stopped() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if Instant::now() >= self.expires_at {
            return Err(io::ErrorKind::TimedOut.into());
        }
        Ok(())
    }
}

/// A stream whose reads and writes obey a [`BootDeadline`].
pub(super) struct DeadlineStream<'a> {
    pub stream: &'a UnixStream,
    deadline: &'a BootDeadline<'a>,
}

impl Read for DeadlineStream<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.deadline.until_ready(self.stream, PollFlags::IN)?;
        self.stream.read(buffer)
    }
}

impl Write for DeadlineStream<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match send(self.stream, bytes, SendFlags::NOSIGNAL | SendFlags::DONTWAIT) {
                Err(Errno::AGAIN) => self.deadline.until_ready(self.stream, PollFlags::OUT)?,
                sent => return Ok(sent?),
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

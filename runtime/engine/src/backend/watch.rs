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
use super::seam::BootRequest;
use super::vmm::Vmm;
use crate::error::{BootError, KvmError, ProtocolError};
use crate::{Cancellation, RunError, limits};

/// How often a wait looks for a VMM that has given up, or a caller who has.
const CHECK_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

pub(super) struct Watch<'a> {
    pub vmm: &'a Vmm,
    deadline: Instant,
    cancellation: &'a Cancellation,
}

/// Runs `steps` under a deadline. An error that holds a [`RunError`] comes back as that.
pub(super) fn watching<T>(
    vmm: &mut Vmm,
    request: &BootRequest<'_>,
    steps: impl FnOnce(&Watch<'_>) -> io::Result<T>,
) -> Result<T, RunError> {
    let allowed = request.boot_timeout.unwrap_or(match vmm.accel {
        Accel::Kvm => limits::KVM_BOOT,
        _ => limits::EMULATED_BOOT,
    });
    let deadline = Instant::now() + allowed.duration();
    steps(&Watch { vmm, deadline, cancellation: request.cancellation })
        .map_err(|error| error.downcast().unwrap_or_else(|error| diagnose(vmm, allowed, error)))
}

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

impl Watch<'_> {
    pub fn over<'a>(&'a self, stream: &'a UnixStream) -> Watched<'a> {
        Watched { stream, watch: self }
    }

    pub fn accept(&self, listener: &UnixListener) -> io::Result<UnixStream> {
        self.until_ready(listener, PollFlags::IN)?;
        Ok(listener.accept()?.0)
    }

    /// For what gives no descriptor to wait on.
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

    /// A dead VMM matters only once its last words have been read.
    fn check(&self, is_silent: bool) -> io::Result<()> {
        self.cancellation.check().map_err(io::Error::other)?;
        if is_silent && self.vmm.has_given_up() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if Instant::now() >= self.deadline {
            return Err(io::ErrorKind::TimedOut.into());
        }
        Ok(())
    }
}

pub(super) struct Watched<'a> {
    pub stream: &'a UnixStream,
    watch: &'a Watch<'a>,
}

impl Read for Watched<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.watch.until_ready(self.stream, PollFlags::IN)?;
        self.stream.read(buffer)
    }
}

impl Write for Watched<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match send(self.stream, bytes, SendFlags::NOSIGNAL | SendFlags::DONTWAIT) {
                Err(Errno::AGAIN) => self.watch.until_ready(self.stream, PollFlags::OUT)?,
                sent => return Ok(sent?),
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

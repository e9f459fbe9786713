//! A jailed process, from the outside.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::sync::mpsc::Receiver;
use std::thread::JoinHandle;
use std::time::Duration;
use std::{fs, io, thread};

use rustix::fs::{Mode, OFlags, ResolveFlags, open, openat2};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, pidfd_send_signal, waitid};

use crate::ExitReason;
use crate::cgroup::Cgroup;
use crate::child::Plan;

/// How long it may take on a busy host, after a fatal signal, until a process can be waited for.
pub const EXIT_WAIT: Duration = Duration::from_millis(500);

/// A program that is running in a jail. Dropping it kills the process and waits for it.
pub struct JailedProcess {
    pid: Pid,
    handle: OwnedFd,
    exit: Receiver<ExitReason>,
    waiter: Option<JoinHandle<()>>,
    pub(crate) cgroup: Option<Cgroup>,
}

impl JailedProcess {
    /// Starts the child of `plan` from a new thread. The kernel kills the child when the *thread*
    /// that started it ends, so that thread lives exactly as long as the child does.
    pub(crate) fn spawn(plan: Plan) -> io::Result<Self> {
        let (report_start, start) = mpsc::channel();
        let (report_exit, exit) = mpsc::channel();
        let waiter = thread::Builder::new().name("vmm-waiter".into()).spawn(move || {
            let (pid, handle) = match plan.spawn() {
                Ok(started) => started,
                Err(error) => return drop(report_start.send(Err(error))),
            };
            let _ = report_start.send(handle.try_clone().map(|handle| (pid, handle)));
            let ended =
                retry_on_intr(|| waitid(WaitId::PidFd(handle.as_fd()), WaitIdOptions::EXITED));
            let ended = ended
                .ok()
                .flatten()
                .map(|status| (status.exit_status(), status.terminating_signal()));
            let _ = report_exit.send(match ended {
                Some((Some(status), _)) => ExitReason::Status(status),
                Some((_, Some(signal))) => ExitReason::Signal(signal),
                _ => ExitReason::Unknown,
            });
        })?;
        let (pid, handle) = start.recv().map_err(io::Error::other)??;
        Ok(Self { pid, handle, exit, waiter: Some(waiter), cgroup: None })
    }

    /// Returns the process's ID, as this process sees it.
    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Returns whether the process has ended and has been waited for.
    pub fn has_ended(&self) -> bool {
        self.waiter.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Returns whether a signal such as SIGSTOP has suspended the process, or a child of it.
    pub fn is_suspended(&self) -> bool {
        let own = self.pid.as_raw_pid().to_string();
        let threads = fs::read_dir(format!("/proc/{own}/task")).into_iter().flatten().flatten();
        let children: String = threads
            .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok())
            .collect();
        children.split_whitespace().chain([&*own]).any(|id| {
            // The state follows the program's name, which is in brackets and may hold anything.
            let status = fs::read(format!("/proc/{id}/stat")).unwrap_or_default();
            status.rsplit(|&byte| byte == b')').next().is_some_and(|rest| rest.starts_with(b" T"))
        })
    }

    /// Waits up to `timeout` for the process to end, and returns how it did. Only one call gets
    /// that answer.
    pub fn exit_within(&self, timeout: Duration) -> Option<ExitReason> {
        self.exit.recv_timeout(timeout).ok()
    }

    /// Connects to a socket in the jail. No link there can lead to one of the host's.
    pub fn connect(&self, path: &str) -> io::Result<UnixStream> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let root = open(format!("/proc/{}/root", self.pid.as_raw_pid()), flags, Mode::empty())?;
        // If it has still not been reaped, the number above was its own.
        let unreaped = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        waitid(WaitId::PidFd(self.handle.as_fd()), unreaped)?;
        let within = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
        let socket = openat2(root, path, flags, Mode::empty(), within)?;
        UnixStream::connect(format!("/proc/self/fd/{}", socket.as_raw_fd()))
    }

    /// Sends the process SIGKILL, and returns at once.
    pub fn kill_without_waiting(&self) {
        let _ = pidfd_send_signal(&self.handle, Signal::KILL);
    }

    /// Kills the process, and waits until it is gone.
    pub fn kill(&mut self) {
        self.kill_without_waiting();
        let _ = self.waiter.take().map(JoinHandle::join);
    }
}

impl Drop for JailedProcess {
    fn drop(&mut self) {
        self.kill();
    }
}

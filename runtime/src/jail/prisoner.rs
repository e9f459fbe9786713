//! A jailed process, from the outside.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::fs::{Mode, OFlags, ResolveFlags, open, openat2};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, pidfd_send_signal, waitid};

use super::cgroup::Cgroup;
use super::child::Plan;

pub(super) const KILLED: &str = "was killed by signal";
/// From a fatal signal until the process can be waited for, on a busy host.
pub(crate) const TIME_TO_DIE: Duration = Duration::from_millis(500);

/// Dropping it kills the process and waits for it.
pub struct Prisoner {
    pid: Pid,
    handle: OwnedFd,
    fate: Receiver<String>,
    warden: Option<JoinHandle<()>>,
    pub(super) cgroup: Option<Cgroup>,
}

impl Prisoner {
    /// The kernel kills the child when the *thread* that started it ends, so that thread is one
    /// that lives exactly as long as the child does.
    pub(super) fn spawn(plan: Plan) -> io::Result<Self> {
        let (report_start, start) = mpsc::channel();
        let (report_fate, fate) = mpsc::channel();
        let warden = thread::Builder::new().name("vmm-warden".into()).spawn(move || {
            let (pid, handle) = match plan.spawn() {
                Ok(started) => started,
                Err(error) => return drop(report_start.send(Err(error))),
            };
            let _ = report_start.send(handle.try_clone().map(|handle| (pid, handle)));
            let ended =
                retry_on_intr(|| waitid(WaitId::PidFd(handle.as_fd()), WaitIdOptions::EXITED));
            let ended = ended.ok().flatten().map(|it| (it.exit_status(), it.terminating_signal()));
            let _ = report_fate.send(match ended {
                Some((Some(status), _)) => format!("exited with status {status}"),
                Some((_, Some(signal))) => format!("{KILLED} {signal}"),
                _ => "ended".into(),
            });
        })?;
        let (pid, handle) = start.recv().map_err(io::Error::other)??;
        Ok(Self { pid, handle, fate, warden: Some(warden), cgroup: None })
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    pub fn has_ended(&self) -> bool {
        self.warden.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// How the process ended, if it does so by itself within `patience`.
    pub fn fate_within(&self, patience: Duration) -> Option<String> {
        self.fate.recv_timeout(patience).ok()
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

    /// Kills it without waiting.
    pub fn doom(&self) {
        let _ = pidfd_send_signal(&self.handle, Signal::KILL);
    }

    pub fn kill(&mut self) {
        self.doom();
        let _ = self.warden.take().map(JoinHandle::join);
    }
}

impl Drop for Prisoner {
    fn drop(&mut self) {
        self.kill();
    }
}

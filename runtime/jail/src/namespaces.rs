//! A user namespace and a mount namespace that only descriptors keep alive.
//!
//! A threaded process cannot enter a user namespace, so whatever must be done in there is done by a
//! short-lived child. Like the jail's own child, it must not allocate or lock.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_long};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{Gid, Uid};
use rustix::io::{DupFlags, Errno, dup3, retry_on_intr};
use rustix::process::{self, Pid, Signal, WaitOptions};
use rustix::thread::{self, LinkNameSpaceType, Timespec};

use crate::user;

/// How long the child that makes the namespaces waits for its parent to open them.
const CREATOR_LIFETIME: Timespec = Timespec { tv_sec: 600, tv_nsec: 0 };

#[derive(Debug)]
pub(crate) struct Namespaces {
    user: File,
    mounts: File,
}

impl Namespaces {
    /// Makes new namespaces. Also returns the host's user and group that a jail's root stands for.
    pub fn create() -> io::Result<(Self, (Uid, Gid))> {
        let creator = spawn(libc::CLONE_NEWUSER | libc::CLONE_NEWNS, || {
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
            let _ = thread::nanosleep(&CREATOR_LIFETIME);
            Ok(())
        })?;
        let open = |kind| File::open(format!("/proc/{}/ns/{kind}", creator.as_raw_pid()));
        let created = user::map_for_files(creator)
            .and_then(|owner| Ok((Self { user: open("user")?, mounts: open("mnt")? }, owner)));
        process::kill_process(creator, Signal::KILL)?;
        let _ = wait(creator);
        created
    }

    /// Calls `open` inside the namespaces with all rights over them, and returns what it opened.
    /// `open` must only make system calls.
    pub fn open_inside(&self, open: fn() -> rustix::io::Result<OwnedFd>) -> io::Result<OwnedFd> {
        // The child shares this process's descriptors, and puts its result in this one's place.
        let mut result = OwnedFd::from(self.user.try_clone()?);
        let child = spawn(0, || {
            thread::move_into_link_name_space(self.user.as_fd(), Some(LinkNameSpaceType::User))?;
            thread::move_into_link_name_space(self.mounts.as_fd(), Some(LinkNameSpaceType::Mount))?;
            dup3(open()?, &mut result, DupFlags::CLOEXEC)
        })?;
        wait(child).map(|()| result)
    }
}

/// Starts a child that shares this process's descriptors, runs `work`, and exits with its errno.
fn spawn(flags: c_int, work: impl FnOnce() -> rustix::io::Result<()>) -> io::Result<Pid> {
    // The child has no exit signal, so an embedder's own handling of children never sees it.
    let flags = c_long::from(flags | libc::CLONE_FILES);
    // SAFETY: without CLONE_VM this is a fork. The child only makes system calls, closes only what
    // it opened itself, and never returns from this function.
    match unsafe { libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize) } {
        -1 => Err(io::Error::last_os_error()),
        pid if let Some(pid) = Pid::from_raw(pid as c_int) => Ok(pid),
        _ => {
            let status = work().err().map_or(0, Errno::raw_os_error);
            // SAFETY: `_exit` has no preconditions, and runs none of the parent's destructors.
            unsafe { libc::_exit(status) }
        }
    }
}

fn wait(child: Pid) -> io::Result<()> {
    let any_exit_signal = WaitOptions::from_bits_retain(libc::__WALL as u32);
    let ended = retry_on_intr(|| process::waitpid(Some(child), any_exit_signal))?;
    match ended.and_then(|(_, status)| status.exit_status()) {
        Some(0) => Ok(()),
        Some(errno) => Err(io::Error::from_raw_os_error(errno)),
        None => Err(io::Error::other("its helper process was killed")),
    }
}

//! Stand-ins for what gVisor's kernel lacks: user notification and remounts.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::sync::LazyLock;

use ampoule_protocol::GVISOR_SWITCH;
use rustix::mount::{MountFlags, mount};
use rustix::process::{Pid, WaitStatus};

use crate::filter::SyscallPolicy;
use crate::sys::{self, Trace};

/// The call's memory limit in bytes under gVisor, or `None` in a VM.
pub static MEMORY_LIMIT: LazyLock<Option<u64>> =
    LazyLock::new(|| std::env::var(GVISOR_SWITCH).ok()?.parse().ok());

pub fn is_in_use() -> bool {
    MEMORY_LIMIT.is_some()
}

/// Takes the channel from stdin, and points stdout and stderr at `/dev/null`. gVisor would let the
/// tool reopen any pipe that was left there.
pub fn take_channel() -> io::Result<File> {
    let channel = io::stdin().as_fd().try_clone_to_owned()?;
    let dev_null = File::open("/dev/null")?;
    rustix::stdio::dup2_stdout(&dev_null)?;
    rustix::stdio::dup2_stderr(&dev_null)?;
    Ok(channel.into())
}

/// Covers `path` with a read-only view of a folder that this process alone can still reach, as its
/// working directory.
pub fn cover_read_only(path: &str) -> io::Result<()> {
    // An overlay needs two layers.
    let [files, none] = ["files", "none"].map(|name| format!("{path}/{name}"));
    fs::create_dir(&files)?;
    fs::create_dir(&none)?;
    std::env::set_current_dir(&files)?;
    let layers = CString::new(format!("lowerdir={files}:{none}"))?;
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC | MountFlags::RDONLY;
    Ok(mount("overlay", path, "overlay", flags, layers.as_c_str())?)
}

/// Waits for the tool's process to stop itself, and then traces all that it will start.
pub fn start_tracing(tool: Pid) -> io::Result<()> {
    rustix::process::waitpid(Some(tool), rustix::process::WaitOptions::empty())?;
    sys::trace(tool, Trace::FollowAll)
}

/// Has each thread of the tool's stop, and wait for [`resume`]. A new thread starts out that way.
pub fn stop_every_thread() -> io::Result<()> {
    let ids_in = |folder: &str| -> io::Result<Vec<i32>> {
        let names = fs::read_dir(folder)?.flatten().map(|entry| entry.file_name());
        Ok(names.filter_map(|name| name.to_str()?.parse().ok()).collect())
    };
    for process in ids_in("/proc")?.into_iter().filter(|&process| process != 1) {
        // The process may have ended meanwhile.
        let threads = ids_in(&format!("/proc/{process}/task")).unwrap_or_default();
        threads.into_iter().for_each(sys::stop_thread);
    }
    Ok(())
}

/// Lets a traced thread go on, unless it has stopped for a forbidden call, whose number this
/// returns. A thread that escaped tracing would get ENOSYS for such a call, so confinement does not
/// depend on this.
pub fn resume(thread: Pid, status: WaitStatus, policy: &mut SyscallPolicy) -> Option<u32> {
    let signal = match (status.as_raw() >> 16, status.stopping_signal()?) {
        (libc::PTRACE_EVENT_SECCOMP, _) => match sys::stopped_syscall(thread).ok()? {
            number if policy.allows(number) => 0,
            number => return Some(number),
        },
        // No signal is due after a ptrace event, or after the stop that starts each new thread.
        (1.., _) | (_, libc::SIGSTOP) => 0,
        (_, signal) => signal,
    };
    // This fails only if the thread has been killed meanwhile.
    let _ = sys::trace(thread, Trace::Continue(signal));
    None
}

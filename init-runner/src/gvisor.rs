//! Stand-ins for what gVisor's kernel lacks: user notification, remounts and a memory limit.

use std::ffi::CString;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{io, thread};

use ampoule_protocol::GVISOR_SWITCH;
use rustix::mount::{MountFlags, mount};
use rustix::process::{Pid, WaitStatus};

use crate::filter::SyscallPolicy;
use crate::sys::{self, Trace};

const MEMORY_CHECK_INTERVAL: Duration = Duration::from_millis(10);

/// Whether [`enforce_memory_limit`] has killed the tool.
pub static RAN_OUT_OF_MEMORY: AtomicBool = AtomicBool::new(false);

/// The call's memory limit in bytes under gVisor, or `None` in a VM.
pub static MEMORY_LIMIT: LazyLock<Option<u64>> =
    LazyLock::new(|| std::env::var(GVISOR_SWITCH).ok()?.parse().ok());

pub fn is_in_use() -> bool {
    MEMORY_LIMIT.is_some()
}

/// Starts a thread that kills every other process once memory is over `limit`. It needs a thread of
/// its own, since the tool can make the relay wait. No process may be forked after this.
pub fn enforce_memory_limit(limit: u64) -> io::Result<()> {
    let check_forever = move || loop {
        thread::sleep(MEMORY_CHECK_INTERVAL);
        let memory = rustix::system::sysinfo();
        if memory.totalram - memory.freeram > limit {
            RAN_OUT_OF_MEMORY.store(true, Ordering::SeqCst);
            sys::kill_all_others();
        }
    };
    thread::Builder::new().spawn(check_forever).map(drop)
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
    sys::trace(tool, Trace::FollowAll).map(drop)
}

/// Lets a traced thread go on, unless it has stopped for a forbidden call, whose number this
/// returns. A thread that escaped tracing would get ENOSYS for such a call, so confinement does not
/// depend on this.
pub fn resume(thread: Pid, status: WaitStatus, policy: &mut SyscallPolicy) -> Option<u32> {
    let signal = match (status.as_raw() >> 16, status.stopping_signal()?) {
        (libc::PTRACE_EVENT_SECCOMP, _) => {
            match sys::trace(thread, Trace::ReadCallNumber).ok()? as u32 {
                number if policy.allows(number) => 0,
                number => return Some(number),
            }
        }
        // No signal is due after a ptrace event, or after the stop that starts each new thread.
        (1.., _) | (_, libc::SIGSTOP) => 0,
        (_, signal) => signal,
    };
    // This fails only if the thread has been killed meanwhile.
    let _ = sys::trace(thread, Trace::Continue(signal));
    None
}

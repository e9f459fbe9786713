//! Tells when a tool has used up its memory, and ends it where the guest's kernel would not.

use std::fs::File;
use std::io::Read;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fs, io};

use rustix::system::sysinfo;

use crate::{gvisor, mounts, sys};

const CHECK_INTERVAL: Duration = Duration::from_millis(10);
/// The least memory that must be left for the files of a root disk, above the kernel's own reserve.
const ROOM_FOR_FILES: u64 = 4 << 20;

/// A thread that kills every other process once memory has run out. It is not the relay's thread,
/// since the tool can make that wait. No process may be forked while it runs.
pub struct MemoryWatch {
    stop: Sender<()>,
    thread: JoinHandle<bool>,
}

impl MemoryWatch {
    /// Starts to watch, if this guest needs that.
    pub fn start() -> io::Result<Option<Self>> {
        if !gvisor::is_in_use() && !mounts::has_root_disk() {
            return Ok(None);
        }
        let (stop, stopped) = mpsc::channel();
        let thread = thread::Builder::new().spawn(move || {
            let mut has_killed = false;
            while stopped.recv_timeout(CHECK_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                if is_used_up() {
                    has_killed = true;
                    sys::signal_all_others(libc::SIGKILL);
                }
            }
            has_killed
        })?;
        Ok(Some(Self { stop, thread }))
    }

    /// Stops watching, and returns whether the tool was killed.
    pub fn finish(self) -> bool {
        drop(self.stop);
        self.thread.join().unwrap_or(true)
    }
}

/// Returns whether the unread part of the kernel's log says that the OOM killer ended a process.
pub fn ran_out_of_memory(kernel_log: &mut File) -> bool {
    let mut record = [0; 8192];
    loop {
        match kernel_log.read(&mut record) {
            Ok(length @ 1..) => {
                // The message starts after the first `;`. Only its start counts, since later text
                // can hold a name that the tool chose.
                let message = record[..length].splitn(2, |&byte| byte == b';').nth(1);
                if message.is_some_and(|message| message.starts_with(b"Out of memory: Killed")) {
                    return true;
                }
            }
            // Older records were overwritten; newer ones follow.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
            _ => return false,
        }
    }
}

fn is_used_up() -> bool {
    let memory = sysinfo();
    // gVisor has no limit of its own.
    if let Some(limit) = *gvisor::MEMORY_LIMIT {
        return memory.totalram - memory.freeram > limit;
    }
    // Linux can always drop one more page of the tool's code and read it again from the disk. It
    // would do that until the time limit, and never kill the tool.
    let needed = memory.totalram / 64 + ROOM_FOR_FILES;
    memory.freeram < needed
        && cached_file_bytes().is_some_and(|cached| memory.freeram + cached < needed)
}

/// Returns how much memory holds pages that can be read again from a disk.
fn cached_file_bytes() -> Option<u64> {
    let figures = fs::read_to_string("/proc/meminfo").ok()?;
    let kibibytes = |name: &str| {
        let figure = figures.lines().find_map(|line| line.strip_prefix(name))?;
        figure.split_whitespace().next()?.parse::<u64>().ok()
    };
    Some((kibibytes("Active(file):")? + kibibytes("Inactive(file):")?) << 10)
}

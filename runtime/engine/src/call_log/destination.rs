//! The file or the stream that a log's lines go to.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FallocateFlags, fallocate, fstatvfs};
use rustix::io::{Errno, retry_on_intr};

/// The room that must be free before a tool starts. It holds about ten usual lines.
const ROOM: u64 = 16 << 10;

pub(super) const STDERR: &str = "-";

/// An open log. It is opened for each write, so that it can be rotated by renaming it.
pub(super) enum Destination {
    /// A regular file, which is locked until this is dropped.
    File(File),
    /// Stderr, a pipe or a device, whose reader has until `deadline` to take what is written.
    Stream { stream: File, is_stderr: bool, deadline: Instant },
}

impl Destination {
    pub fn open(path: &Path, deadline: Instant) -> io::Result<Self> {
        if path == Path::new(STDERR) {
            let stream = io::stderr().as_fd().try_clone_to_owned()?.into();
            return Ok(Self::Stream { stream, is_stderr: true, deadline });
        }
        let mut options = File::options();
        options
            .append(true)
            .create(true)
            .mode(0o600)
            .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY);
        let file = loop {
            match options.open(path) {
                // A named pipe's reader may be about to open it again.
                Err(error) if error.raw_os_error() == Some(libc::ENXIO) => {
                    match Instant::now() < deadline {
                        true => thread::sleep(Duration::from_millis(10)),
                        false => return Err(nobody_reads()),
                    }
                }
                opened => break opened?,
            }
        };
        if !file.metadata()?.is_file() {
            return Ok(Self::Stream { stream: file, is_stderr: false, deadline });
        }
        file.lock()?;
        Ok(Self::File(file))
    }

    /// Opens the same file for reading, unless it is a stream or may only be written.
    pub fn reader(&self) -> Option<File> {
        let Self::File(file) = self else { return None };
        File::open(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()
    }

    /// Fails unless there is room for more lines. Where it can, it sets that room aside.
    pub fn require_room(&self) -> io::Result<()> {
        let file = match self {
            Self::File(file) => file,
            Self::Stream { stream, deadline, .. } => {
                wait_for_reader(stream, *deadline)?;
                rustix::io::write(stream, b"")?;
                stream
            }
        };
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Ok(());
        }
        let disk = fstatvfs(file)?;
        let free = if rustix::process::geteuid().is_root() { disk.f_bfree } else { disk.f_bavail };
        // A file system without a size reports no blocks at all.
        if disk.f_blocks > 0 && free.saturating_mul(disk.f_frsize) < ROOM {
            return Err(Errno::NOSPC.into());
        }
        match fallocate(file, FallocateFlags::KEEP_SIZE, metadata.len(), ROOM) {
            Err(full @ (Errno::NOSPC | Errno::DQUOT | Errno::FBIG)) => Err(full.into()),
            _ => Ok(()),
        }
    }

    /// Writes all of `text`. A file that cannot take it all is left as it was.
    pub fn write(&mut self, mut text: &[u8]) -> io::Result<()> {
        match self {
            Self::File(file) => {
                let length = file.metadata()?.len();
                file.write_all(text).inspect_err(|_| drop(file.set_len(length)))
            }
            Self::Stream { stream, is_stderr, deadline } => {
                wait_for_reader(stream, *deadline)?;
                // This keeps the process's other messages out of the middle of the line.
                let _only_writer = is_stderr.then(|| io::stderr().lock());
                while !text.is_empty() {
                    wait_for_reader(stream, *deadline)?;
                    // A pipe that has room takes this much without blocking.
                    match rustix::io::write(&*stream, &text[..text.len().min(libc::PIPE_BUF)]) {
                        Err(Errno::AGAIN | Errno::INTR) => {}
                        written => text = &text[written?..],
                    }
                }
                Ok(())
            }
        }
    }

    /// Cuts a file off after `length` bytes.
    pub fn truncate(&self, length: u64) -> io::Result<()> {
        let (Self::File(file) | Self::Stream { stream: file, .. }) = self;
        file.set_len(length)
    }
}

impl Drop for Destination {
    fn drop(&mut self) {
        // A VMM that is just being started may hold a copy of the descriptor, and so the lock.
        if let Self::File(file) = self {
            let _ = file.unlock();
        }
    }
}

fn wait_for_reader(stream: &File, deadline: Instant) -> io::Result<()> {
    let mut polled = [PollFd::new(stream, PollFlags::OUT)];
    retry_on_intr(|| {
        let left = Timespec::try_from(deadline.saturating_duration_since(Instant::now()));
        poll(&mut polled, left.ok().as_ref())
    })?;
    if polled[0].revents() == PollFlags::OUT { Ok(()) } else { Err(nobody_reads()) }
}

fn nobody_reads() -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, "nobody is reading it")
}

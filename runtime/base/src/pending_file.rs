//! A new file that gets its name only once it is whole, so that not even SIGKILL leaves a part.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::io::Write;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat, openat, unlinkat};
use rustix::io::Errno;

/// A file that is being written and has no name yet. Finishing it never replaces another file.
pub struct PendingFile {
    file: File,
    folder: OwnedFd,
    name: OsString,
    /// Set on a file system without `O_TMPFILE`, where the name has to exist from the start.
    remove_on_drop: bool,
}

impl PendingFile {
    pub fn new(folder: OwnedFd, name: OsString, mode: u32) -> io::Result<Self> {
        let (write, mode) = (OFlags::WRONLY | OFlags::CLOEXEC, Mode::from(mode));
        let (file, remove_on_drop) = match openat(&folder, ".", write | OFlags::TMPFILE, mode) {
            Err(Errno::OPNOTSUPP) => {
                (openat(&folder, &name, write | OFlags::CREATE | OFlags::EXCL, mode)?, true)
            }
            unnamed => (unnamed?, false),
        };
        Ok(Self { file: file.into(), folder, name, remove_on_drop })
    }

    pub fn append(&mut self, data: &[u8]) -> io::Result<()> {
        self.file.write_all(data)
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_all()
    }

    pub fn finish(mut self) -> io::Result<()> {
        if std::mem::take(&mut self.remove_on_drop) {
            return Ok(());
        }
        let unnamed = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        Ok(linkat(CWD, unnamed, &self.folder, &self.name, AtFlags::SYMLINK_FOLLOW)?)
    }
}

impl Drop for PendingFile {
    fn drop(&mut self) {
        if self.remove_on_drop {
            let _ = unlinkat(&self.folder, &self.name, AtFlags::empty());
        }
    }
}

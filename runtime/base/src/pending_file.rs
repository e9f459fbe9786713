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
    /// Whether the file already has its name and must be removed if it is not finished. That is so
    /// on a file system without `O_TMPFILE`.
    remove_on_drop: bool,
}

impl PendingFile {
    /// Starts a file with the permissions `mode`, which will be called `name` in `folder`.
    pub fn new(folder: OwnedFd, name: OsString, mode: u32) -> io::Result<Self> {
        let write = OFlags::WRONLY | OFlags::CLOEXEC;
        let mode = Mode::from(mode);
        let (file, remove_on_drop) = match openat(&folder, ".", write | OFlags::TMPFILE, mode) {
            Err(Errno::OPNOTSUPP) => {
                (openat(&folder, &name, write | OFlags::CREATE | OFlags::EXCL, mode)?, true)
            }
            unnamed => (unnamed?, false),
        };
        Ok(Self { file: file.into(), folder, name, remove_on_drop })
    }

    /// Writes `data` at the end of the file.
    pub fn append(&mut self, data: &[u8]) -> io::Result<()> {
        self.file.write_all(data)
    }

    /// Waits until the file's contents are on disk.
    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_all()
    }

    /// Gives the file its name. Fails if another file has that name.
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

//! Writes a guest's files under one folder: never over a file, through a link, or executable.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use ampoule_base::PendingFile;
use ampoule_base::files::failed_to;
use rustix::fs::{Access, Mode, OFlags, mkdirat, openat};
use rustix::io::Errno;

use crate::error::RequestError;
use crate::limits;

const MAX_NAME_BYTES: usize = 255;
const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// The host folder for a call's output files. It is created when the first file arrives, so that a
/// call without one leaves nothing behind.
pub(super) struct OutputFolder(PathBuf);

/// An output file that is being written.
pub(super) struct OutputFile {
    pending: PendingFile,
    full_path: PathBuf,
}

/// Returns `bytes` as a path, if that can only lead downwards.
pub(super) fn confined_path(bytes: &[u8]) -> Option<&Path> {
    let is_plain = |part: &[u8]| !matches!(part, b"" | b"." | b"..") && !part.contains(&0);
    bytes.split(|&byte| byte == b'/').all(is_plain).then(|| Path::new(OsStr::from_bytes(bytes)))
}

pub(super) fn is_within_path_limits(path: &Path) -> bool {
    path.as_os_str().len() <= limits::PATH_BYTES
        && path.iter().count() <= limits::PATH_DEPTH + 1
        && path.iter().all(|part| part.len() <= MAX_NAME_BYTES)
}

impl OutputFolder {
    pub fn new(path: PathBuf) -> Result<Self, RequestError> {
        let check = || {
            let absolute = std::path::absolute(&path)?;
            let existing = absolute.ancestors().find(|folder| folder.exists()).unwrap_or(&absolute);
            rustix::fs::open(existing, FOLDER, Mode::empty())?;
            rustix::fs::access(existing, Access::WRITE_OK | Access::EXEC_OK)?;
            Ok(Self(absolute))
        };
        check().map_err(|error| RequestError::unusable_path("write to", &path, error))
    }

    /// Starts the file at `path`, which must have come from [`confined_path`].
    pub fn create(&self, path: &Path) -> io::Result<OutputFile> {
        let full_path = self.0.join(path);
        let pending = self.open_pending(path).map_err(|error| explain(&full_path, &error))?;
        Ok(OutputFile { pending, full_path })
    }

    fn open_pending(&self, path: &Path) -> io::Result<PendingFile> {
        fs::create_dir_all(&self.0)?;
        let mut folder = rustix::fs::open(&self.0, FOLDER, Mode::empty())?;
        let mut parts = path.iter();
        let name = parts.next_back().unwrap_or_default().to_owned();
        for part in parts {
            match mkdirat(&folder, part, Mode::from(0o777)) {
                Ok(()) | Err(Errno::EXIST) => {}
                Err(errno) => return Err(errno.into()),
            }
            folder = openat(&folder, part, FOLDER | OFlags::NOFOLLOW, Mode::empty())?;
        }
        PendingFile::new(folder, name, 0o666)
    }
}

impl OutputFile {
    pub fn append(&mut self, data: &[u8]) -> io::Result<()> {
        self.pending.append(data).map_err(|error| explain(&self.full_path, &error))
    }

    pub fn finish(self) -> io::Result<()> {
        self.pending.finish().map_err(|error| explain(&self.full_path, &error))
    }
}

fn explain(path: &Path, error: &io::Error) -> io::Error {
    let plain = failed_to("save", path, error);
    match error.kind() {
        io::ErrorKind::AlreadyExists | io::ErrorKind::NotADirectory => io::Error::new(
            error.kind(),
            format!(
                "{plain}\n  hint: a tool's output never replaces a file or follows a link; use an empty folder"
            ),
        ),
        _ => plain,
    }
}

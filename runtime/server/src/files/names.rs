//! Reads the names that callers give files, and opens them without leaving a folder.

use std::fs::File;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, fstat, openat2};
use rustix::io::Errno;

use crate::failure::FileFault;

/// The start of the id of a call's output. Sixteen hex digits follow.
pub const OUTPUT_PREFIX: &str = "call-";
/// The start of the id of an upload. Sixteen hex digits follow.
pub const UPLOAD_PREFIX: &str = "file-";

/// Returns `name` as a path that can only lead downwards.
pub fn relative_path(name: &str) -> Result<PathBuf, FileFault> {
    let path: PathBuf =
        Path::new(name).components().filter(|component| *component != Component::CurDir).collect();
    let leads_down = path.components().all(|component| matches!(component, Component::Normal(_)));
    let is_usable = leads_down && path.file_name().is_some() && !name.contains('\0');
    is_usable.then_some(path).ok_or(FileFault::BadName)
}

/// Splits a path from [`relative_path`] after its first part.
pub fn split_first(path: &Path) -> (&str, &Path) {
    let mut parts = path.iter();
    (parts.next().and_then(|first| first.to_str()).unwrap_or_default(), parts.as_path())
}

pub fn is_an_id(text: &str) -> bool {
    let digits = [OUTPUT_PREFIX, UPLOAD_PREFIX].iter().find_map(|prefix| text.strip_prefix(prefix));
    digits.is_some_and(|id| id.len() == 16 && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// Opens a folder that was checked with its links resolved, unless one has been put in its path since.
pub fn open_checked_folder(folder: &Path) -> Result<File, FileFault> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    match openat2(CWD, folder, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
        Err(Errno::LOOP) => Err(FileFault::FolderMoved),
        opened => Ok(opened.map_err(|errno| FileFault::Server(errno.into()))?.into()),
    }
}

/// Opens the file or folder at `path` in one of the server's own folders.
pub fn open_in_own(folder: &Path, path: &Path) -> Result<File, FileFault> {
    open_beneath(File::open(folder).map_err(FileFault::Server)?, path)
}

/// Opens the file or folder at `path` in `root`, which an empty path means itself.
pub fn open_beneath(root: File, path: &Path) -> Result<File, FileFault> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    // The kernel follows the links, and lets none lead out.
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_MAGICLINKS;
    let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
    let file = match openat2(root, path, flags, Mode::empty(), resolve) {
        Err(Errno::XDEV) => return Err(FileFault::LeavesRoot),
        Err(Errno::NOENT | Errno::NOTDIR) => return Err(FileFault::Missing),
        Err(errno @ (Errno::MFILE | Errno::NFILE | Errno::NOMEM)) => {
            return Err(FileFault::Server(errno.into()));
        }
        opened => opened?,
    };
    let kind = FileType::from_raw_mode(fstat(&file)?.st_mode);
    if kind.is_file() || kind.is_dir() { Ok(file.into()) } else { Err(FileFault::Special) }
}

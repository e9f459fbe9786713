//! Reads that are bounded, and writes that land whole or not at all.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::OFlags;

use crate::text::printable_path;
use crate::units::Size;
use crate::{temporary, text};

/// A file that could not be read, and why. It was released with no `source`, and so has none.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {}: {cause}", printable_path(path))]
pub struct ReadError {
    /// The file's path.
    pub path: PathBuf,
    /// Why it could not be read.
    pub cause: ReadFault,
}

/// Why a file or a stream could not be read.
#[derive(Debug, thiserror::Error)]
pub enum ReadFault {
    /// Opening or reading it failed.
    #[error("{0}")]
    Io(io::Error),
    /// It is larger than this limit.
    #[error("it is over the limit of {0}")]
    TooLarge(Size),
    /// It is a folder, a pipe or a device.
    #[error("it is not a regular file")]
    NotRegular,
    /// It is neither UTF-8, nor UTF-16 with a byte-order mark.
    #[error("it is not text; save it as UTF-8")]
    NotText,
}

impl ReadError {
    /// Returns whether the file does not exist.
    pub fn is_not_found(&self) -> bool {
        matches!(&self.cause, ReadFault::Io(error) if error.kind() == io::ErrorKind::NotFound)
    }
}

/// Reads a file that somebody else supplied. A pipe or device in its place cannot stall us.
pub fn read_regular(path: &Path, limit: Size) -> Result<Vec<u8>, ReadError> {
    let read = || {
        let flags = (OFlags::NONBLOCK | OFlags::NOCTTY).bits() as i32;
        let file = File::options().read(true).custom_flags(flags).open(path);
        let file = file.map_err(ReadFault::Io)?;
        match file.metadata().map_err(ReadFault::Io)? {
            metadata if !metadata.is_file() => Err(ReadFault::NotRegular),
            metadata if metadata.len() > limit.bytes() => Err(ReadFault::TooLarge(limit)),
            // Growing the buffer step by step would touch twice as much fresh memory.
            metadata => read_into(Vec::with_capacity(metadata.len() as usize + 1), file, limit),
        }
    };
    read().map_err(|cause| ReadError { path: path.to_owned(), cause })
}

/// Reads a text file that the user named, which may be a pipe.
pub fn read_text(path: &Path, limit: Size) -> Result<String, ReadError> {
    File::open(path)
        .map_err(ReadFault::Io)
        .and_then(|file| read_to_limit(file, limit))
        .and_then(|bytes| text::decode(&bytes).ok_or(ReadFault::NotText))
        .map_err(|cause| ReadError { path: path.to_owned(), cause })
}

/// Reads `source` to its end, and fails as soon as it has given more than `limit`.
pub fn read_to_limit(source: impl Read, limit: Size) -> Result<Vec<u8>, ReadFault> {
    read_into(Vec::new(), source, limit)
}

fn read_into(mut bytes: Vec<u8>, source: impl Read, limit: Size) -> Result<Vec<u8>, ReadFault> {
    source.take(limit.bytes() + 1).read_to_end(&mut bytes).map_err(ReadFault::Io)?;
    if bytes.len() as u64 > limit.bytes() {
        return Err(ReadFault::TooLarge(limit));
    }
    Ok(bytes)
}

/// Replaces the file at `path` in one step. A link to it, its mode and its owner are kept.
pub fn write_atomically(path: &Path, contents: &[u8]) -> io::Result<()> {
    let write = || {
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let folder = path.parent().unwrap_or(&path);
        fs::create_dir_all(folder)?;
        let mut temporary = temporary::create_in(folder, 0o644)?;
        if let Ok(old) = fs::metadata(&path) {
            // Only root may give a file away, and only root needs to.
            let _ = std::os::unix::fs::fchown(&temporary, Some(old.uid()), Some(old.gid()));
            temporary.as_file().set_permissions(old.permissions())?;
        }
        temporary.write_all(contents)?;
        temporary.as_file().sync_all()?;
        temporary.persist(&path)?;
        File::open(folder)?.sync_all()
    };
    write().map_err(|error| failed_to("write", path, &error))
}

/// Waits for exclusive use of `folder`, which lasts until the result is dropped.
pub fn lock_folder(folder: &Path) -> io::Result<File> {
    // An empty folder can be removed as a leftover at any time until it is locked.
    let lock = || loop {
        fs::create_dir_all(folder)?;
        let handle = match File::open(folder) {
            Err(error)
                if error.kind() == io::ErrorKind::NotFound && folder.file_name().is_some() =>
            {
                continue;
            }
            opened => opened?,
        };
        handle.lock()?;
        if temporary::is_at(&handle, folder)? {
            return Ok(handle);
        }
    };
    lock().map_err(|error| failed_to("lock", folder, &error))
}

/// Returns `path` as an absolute one with every link resolved, even if its end does not exist yet.
pub fn resolve_links(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let real = |start: &Path| {
        let rest = path.strip_prefix(start).ok()?;
        Some(start.canonicalize().ok()?.iter().chain(rest).collect())
    };
    Ok(path.ancestors().find_map(real).unwrap_or(path.clone()))
}

/// Adds the action and the path to an error that has neither.
pub fn failed_to(action: &str, path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot {action} {}: {error}", printable_path(path)))
}

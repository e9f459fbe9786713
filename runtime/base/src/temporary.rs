//! Temporary files that a later process can remove if their writer was killed.
//!
//! A writer holds a lock on its file, which the kernel releases however the writer ends. A file
//! with such a name and no lock is therefore abandoned.

use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::{fs, io};

use rustix::fs::OFlags;
use tempfile::NamedTempFile;

const PREFIX: &str = ".ampoule-";
const SUFFIX: &str = ".partial";
const RANDOM_CHARACTERS: usize = 12;

/// Creates a temporary file with the permissions `mode`, after removing the abandoned ones in
/// `folder`.
pub fn create_in(folder: &Path, mode: u32) -> io::Result<NamedTempFile> {
    remove_abandoned(folder);
    let mut builder = tempfile::Builder::new();
    builder.prefix(PREFIX).suffix(SUFFIX).rand_bytes(RANDOM_CHARACTERS);
    builder.permissions(Permissions::from_mode(mode));
    loop {
        let temporary = builder.tempfile_in(folder)?;
        // On a file system without locks, nobody else can lock the file to remove it either.
        let _ = temporary.as_file().lock();
        // Until it was locked, another process could have taken it for abandoned.
        if is_at(temporary.as_file(), temporary.path())? {
            return Ok(temporary);
        }
    }
}

/// Removes the temporary files in `folder` whose writers have ended. One that cannot be removed
/// does no harm, so nothing is reported.
pub fn remove_abandoned(folder: &Path) {
    let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32;
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if is_temporary_name(&entry.file_name())
            && entry.file_type().is_ok_and(|kind| kind.is_file())
            && let Ok(file) = File::options().read(true).custom_flags(flags).open(entry.path())
            && file.try_lock_shared().is_ok()
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}

/// Returns whether `path` still names the open `file`.
pub(crate) fn is_at(file: &File, path: &Path) -> io::Result<bool> {
    let open = file.metadata()?;
    match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        named => named.map(|named| (named.dev(), named.ino()) == (open.dev(), open.ino())),
    }
}

fn is_temporary_name(name: &OsStr) -> bool {
    let random = name.to_str().and_then(|name| name.strip_prefix(PREFIX)?.strip_suffix(SUFFIX));
    random.is_some_and(|random| random.len() == RANDOM_CHARACTERS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_temporary_file_is_removed_only_once_its_writer_has_ended() {
        let folder = tempfile::tempdir().unwrap();
        let own = folder.path().join(".ampoule-notes.partial");
        fs::write(&own, "mine").unwrap();
        let (file, path) = create_in(folder.path(), 0o600).unwrap().keep().unwrap();
        remove_abandoned(folder.path());
        assert!(path.exists());

        drop(file);
        crate::files::write_atomically(&folder.path().join("other"), b"").unwrap();
        assert!(!path.exists() && own.exists());
    }
}

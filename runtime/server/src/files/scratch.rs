//! Temporary folders for output that is returned and not kept.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use tempfile::TempDir;

const PREFIX: &str = "ampoule-output-";
/// A new folder is not locked at once, so one is taken for abandoned only when it is this old.
const LEAST_AGE: Duration = Duration::from_secs(2);

/// A private folder in `TMPDIR`. It is locked while it is in use, and removed when it is dropped.
pub struct Scratch {
    folder: TempDir,
    _lock: File,
}

impl Scratch {
    pub fn new() -> io::Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix(PREFIX)
            .permissions(Permissions::from_mode(0o700))
            .tempdir()?;
        let lock = File::open(folder.path())?;
        // On a file system without locks, nobody else can lock the folder to remove it either.
        let _ = lock.lock();
        Ok(Self { folder, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

/// Removes this user's folders that a killed server left.
pub fn remove_abandoned_scratch() {
    let is_old_and_own = |metadata: fs::Metadata| {
        let age = metadata.modified().ok().and_then(|time| time.elapsed().ok());
        metadata.is_dir()
            && metadata.uid() == rustix::process::geteuid().as_raw()
            && age > Some(LEAST_AGE)
    };
    for entry in fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && entry.metadata().is_ok_and(is_old_and_own)
            && File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok())
        {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

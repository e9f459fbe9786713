//! A folder in `AMPOULE_CACHE`, which others may be able to write. No link there is followed, and
//! no pipe can stall us.

use std::ffi::{OsStr, OsString};
use std::fs::{DirBuilder, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use ampoule_base::PendingFile;
use rustix::fs::{AtFlags, Dir, Mode, OFlags, Stat, open, openat, statat, unlinkat};

/// The flags with which an open follows no link, and does not wait on a pipe.
const SAFE_OPEN_FLAGS: OFlags =
    OFlags::NOFOLLOW.union(OFlags::NONBLOCK).union(OFlags::NOCTTY).union(OFlags::CLOEXEC);

/// An open folder in the cache.
pub(crate) struct CacheFolder(OwnedFd);

impl CacheFolder {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(open(path, SAFE_OPEN_FLAGS | OFlags::DIRECTORY, Mode::empty())?))
    }

    /// Creates the folder and opens it. It is private, since a guest's memory holds its kernel's
    /// secrets.
    pub fn create(path: &Path) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        Self::open(path)
    }

    /// Opens `name` for reading, if it is a regular file.
    pub fn file(&self, name: impl AsRef<OsStr>) -> Option<File> {
        let file = File::from(openat(&self.0, name.as_ref(), SAFE_OPEN_FLAGS, Mode::empty()).ok()?);
        file.metadata().ok()?.is_file().then_some(file)
    }

    pub fn remove(&self, name: impl AsRef<OsStr>) {
        let _ = unlinkat(&self.0, name.as_ref(), AtFlags::empty());
    }

    /// Replaces the file `name`. Of two processes that save one name at once, either may win.
    pub fn save(&self, name: impl AsRef<OsStr>, contents: &[u8]) -> io::Result<()> {
        self.remove(&name);
        let pending = PendingFile::new(self.0.try_clone()?, name.as_ref().into(), 0o600);
        match pending
            .and_then(|mut pending| pending.append(contents).and_then(|()| pending.finish()))
        {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            saved => saved,
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = (OsString, Stat)> {
        Dir::read_from(&self.0).into_iter().flatten().flatten().filter_map(|entry| {
            let status = statat(&self.0, entry.file_name(), AtFlags::SYMLINK_NOFOLLOW).ok()?;
            Some((OsStr::from_bytes(entry.file_name().to_bytes()).into(), status))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use rustix::fs::{CWD, mkfifoat};

    use super::*;

    #[test]
    fn no_link_is_read_or_written_through_and_no_pipe_stalls() {
        let scratch = tempfile::tempdir().unwrap();
        let path = |name| scratch.path().join(name);
        let cache = CacheFolder::create(&path("cache")).unwrap();
        fs::write(path("key"), "secret").unwrap();
        symlink(path("key"), path("cache/link")).unwrap();
        symlink(scratch.path(), path("cache/way-out")).unwrap();
        mkfifoat(CWD, path("cache/pipe"), Mode::RWXU).unwrap();

        assert!(CacheFolder::create(&path("cache/way-out")).is_err());
        assert!(CacheFolder::open(&path("cache/pipe")).is_err());
        for name in ["link", "pipe"] {
            assert!(cache.file(name).is_none());
            cache.save(name, b"new").unwrap();
            assert_eq!(io::read_to_string(cache.file(name).unwrap()).unwrap(), "new");
        }
        assert_eq!(fs::read_to_string(path("key")).unwrap(), "secret");
    }
}

//! A host folder that appears in the jail read-only, with no devices and no programs.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::user::NOBODY;

/// A host folder to mount in a jail: read-only, and with no devices and no programs.
#[derive(Debug)]
pub struct SharedFolder {
    pub(crate) path: PathBuf,
    /// The folder's device and inode, in case the path leads elsewhere by the time that it is
    /// mounted.
    pub(crate) identity: (u64, u64),
}

impl SharedFolder {
    /// Resolves the folder at `path`. Fails if the caller or the jail's user cannot read it.
    pub fn new(path: &Path) -> io::Result<Self> {
        let path = path.canonicalize()?;
        let folder = path.metadata()?;
        // Opening it proves that it is a folder, and that the caller may read it.
        path.read_dir()?;
        let shift = if folder.uid() == NOBODY {
            6
        } else if folder.gid() == NOBODY {
            3
        } else {
            0
        };
        if rustix::process::geteuid().is_root() && folder.mode() >> shift & 0o5 != 0o5 {
            return Err(io::Error::other(
                "root's VMM runs as `nobody`, who may not read it; `chmod o+rx` it, or call as its owner",
            ));
        }
        Ok(Self { path, identity: (folder.dev(), folder.ino()) })
    }

    /// Returns the path inside the jail at which the share at `index` is mounted.
    pub fn place_in_jail(index: usize) -> String {
        format!("/shares/{index}")
    }
}

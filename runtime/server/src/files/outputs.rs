//! The folder that one call's output files go to, and what then becomes of them.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use ampoule_base::PendingFile;
use ampoule_base::files::failed_to;
use jiff::Timestamp;
use rustix::fs::{Access, access};

use super::scratch::Scratch;
use super::storage::{Space, Staged, Storage};
use crate::callers::{Keeping, Rights};
use crate::failure::Failure;

/// Where one call's files are written. Dropping it removes those that were not kept.
pub struct OutputFolder {
    id: String,
    place: Place,
}

enum Place {
    Scratch(Scratch),
    Common(PathBuf),
    Staged(Staged, Space),
}

/// What became of a call's files.
pub enum Kept {
    /// This server keeps none.
    No,
    ForGood,
    Until(Timestamp),
    /// They could not be stored, for this reason.
    Failed(Failure),
}

/// Fails if no call with `rights` could be given a folder for its output.
pub fn check_output_folder(storage: &Storage, rights: &Rights) -> io::Result<()> {
    let folder = match (rights.keeping, &rights.common_output) {
        (Keeping::Store, _) => storage.staging()?,
        // A call makes this folder again if it has been removed.
        (Keeping::Common, Some(common)) if !common.exists() => return Ok(()),
        (Keeping::Common, Some(common)) => common.clone(),
        _ => return Scratch::new().map(drop),
    };
    access(&folder, Access::WRITE_OK).map_err(|errno| failed_to("write to", &folder, &errno.into()))
}

impl OutputFolder {
    /// Names the folder of the call `id`, whose caller may ask that its files `must_be_stored`.
    pub fn new(
        id: &str,
        space: Space,
        rights: &Rights,
        must_be_stored: bool,
    ) -> Result<Self, Failure> {
        let keeping = if must_be_stored { Keeping::Store } else { rights.keeping };
        let place = match (keeping, &rights.common_output) {
            (Keeping::Store, _) => Place::Staged(space.stage()?, space),
            (Keeping::Common, Some(common)) => Place::Common(common.join(id)),
            _ => Place::Scratch(Scratch::new()?),
        };
        Ok(Self { id: id.into(), place })
    }

    /// Returns where the files are until [`Self::keep`] is called.
    pub fn path(&self) -> &Path {
        match &self.place {
            Place::Scratch(scratch) => scratch.path(),
            Place::Common(path) => path,
            Place::Staged(staged, _) => staged.path(),
        }
    }

    pub fn is_temporary(&self) -> bool {
        matches!(self.place, Place::Scratch(_))
    }

    /// Adds a file of the server's own. It gets its name only once it is whole.
    pub fn add(&self, name: &str, contents: &[u8]) -> io::Result<()> {
        fs::create_dir_all(self.path())?;
        let add = || {
            let mut file = PendingFile::new(File::open(self.path())?.into(), name.into(), 0o666)?;
            file.append(contents)?;
            file.finish()
        };
        // The folder is removed only if it is empty.
        add().inspect_err(|_| drop(fs::remove_dir(self.path())))
    }

    /// Keeps the files, if there are any and this folder is for keeping. If that fails, they are
    /// still at [`Self::path`].
    pub fn keep(&self) -> Kept {
        match &self.place {
            Place::Common(_) => Kept::ForGood,
            Place::Staged(staged, space) if staged.path().exists() => {
                space.store(staged, &self.id).map_or_else(Kept::Failed, Kept::Until)
            }
            _ => Kept::No,
        }
    }

    /// Returns the name by which the caller is told of the file at `path` in this folder.
    pub fn name_of(&self, path: &Path, kept: &Kept) -> String {
        match kept {
            Kept::ForGood | Kept::Until(_) => {
                Path::new(&self.id).join(path).to_string_lossy().into()
            }
            Kept::No | Kept::Failed(_) => path.to_string_lossy().into(),
        }
    }
}

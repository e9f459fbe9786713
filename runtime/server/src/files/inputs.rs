//! Opens the files that a call names: the caller's stored files, and those in their folders.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ampoule_base::text::printable_path;
use ampoule_engine::Input;
use rustix::fs::{MemfdFlags, memfd_create};

use super::names::{
    OUTPUT_PREFIX, is_an_id, open_beneath, open_checked_folder, open_in_own, relative_path,
    split_first,
};
use super::storage::Space;
use crate::callers::Rights;
use crate::failure::{Failure, FileFault};

/// The most files that one call may name or upload. Each is a descriptor for as long as its call
/// waits and runs. A folder counts once.
pub const MAX_NAMED_FILES: usize = 64;

/// Where the contents of an input come from.
pub enum Source {
    /// They came with the request.
    Bytes(Vec<u8>),
    /// They are in the file of this name.
    File(String),
}

/// Inputs that are held open, so that no rename can make their names mean something else.
pub struct OpenInputs(Vec<(PathBuf, Arc<File>)>);

impl OpenInputs {
    /// Opens each source, for the tool to find under the name that comes with it.
    pub fn open(
        space: &Space,
        rights: &Rights,
        inputs: Vec<(String, Source)>,
    ) -> Result<Self, Failure> {
        if inputs.len() > MAX_NAMED_FILES {
            return Err(Failure::TooManyFiles { limit: MAX_NAMED_FILES });
        }
        let open = |(name, source): (String, Source)| {
            let file = match source {
                Source::Bytes(contents) => in_memory(&contents)?,
                Source::File(name) => relative_path(&name)
                    .and_then(|path| open_any(space, rights, &path))
                    .map_err(|source| Failure::File { name, source })?,
            };
            Ok((relative_path(&name).map_err(|source| Failure::Upload { name, source })?, file))
        };
        inputs.into_iter().map(open).collect::<Result<_, _>>().map(Self)
    }

    pub fn inputs(&self) -> Vec<Input> {
        let input = |(name, file): &(PathBuf, Arc<File>)| Input {
            name: name.clone(),
            path: path_of(file).into(),
        };
        self.0.iter().map(input).collect()
    }

    /// Puts the caller's names for files back into a message that has the paths of their
    /// descriptors.
    pub fn restore_file_names(&self, message: &str) -> String {
        let mut files: Vec<_> = self.0.iter().collect();
        // The highest goes first, or descriptor 1 would match the start of 12.
        files.sort_by_key(|(_, file)| -file.as_raw_fd());
        files.iter().fold(message.into(), |text, (name, file)| {
            text.replace(&path_of(file), &printable_path(name))
        })
    }
}

/// Opens an upload or an output for reading. The files in a caller's folders are for tools alone.
pub fn open_stored(space: &Space, rights: &Rights, name: &str) -> Result<Arc<File>, FileFault> {
    let found = find_stored(space, rights, &relative_path(name)?)?.ok_or(FileFault::NotStored)?;
    let file = File::open(path_of(&found)).map_err(FileFault::Server)?;
    let is_file = file.metadata().map_err(FileFault::Server)?.is_file();
    is_file.then(|| space.usage.hold(file)).ok_or(FileFault::Folder)
}

fn open_any(space: &Space, rights: &Rights, path: &Path) -> Result<Arc<File>, FileFault> {
    if let Some(stored) = find_stored(space, rights, path)? {
        return Ok(space.usage.hold(stored));
    }
    let (first, rest) = split_first(path);
    match (rights.folders.get(first), &rights.input_root) {
        (Some(folder), _) => open_beneath(open_checked_folder(folder)?, rest).map(Arc::new),
        (None, Some(root)) => open_beneath(open_checked_folder(root)?, path).map(Arc::new),
        (None, None) if is_an_id(first) => Err(FileFault::NotStored),
        (None, None) => {
            Err(FileFault::NoSuchFolder { folders: rights.folders.keys().cloned().collect() })
        }
    }
}

/// Returns the stored file at `path`, or `None` if its first part is not an id that this caller has.
fn find_stored(space: &Space, rights: &Rights, path: &Path) -> Result<Option<File>, FileFault> {
    let (id, rest) = split_first(path);
    if !is_an_id(id) {
        return Ok(None);
    }
    match (space.folder_of(id).map_err(FileFault::Server)?, &rights.common_output) {
        (Some(folder), _) => open_in_own(&folder, rest).map(Some),
        (None, Some(common)) if id.starts_with(OUTPUT_PREFIX) => {
            open_in_own(common, path).map(Some)
        }
        (None, _) => Ok(None),
    }
}

fn path_of(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

fn in_memory(contents: &[u8]) -> io::Result<Arc<File>> {
    let mut file = File::from(memfd_create("upload", MemfdFlags::CLOEXEC)?);
    file.write_all(contents).map(|()| file.into())
}

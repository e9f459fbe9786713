//! Keeps what a sync has downloaded and the store has not taken, so that it is fetched only once.
//! That is the catalogue itself, and any image that still waits for a vote.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use ampoule_base::{Digest, Size, files};

use crate::remote::{Descriptor, RemoteError, Repository};

/// A folder of files that are named by their digests. Each is checked whenever it is read.
pub(super) struct Downloads<'a> {
    pub repository: &'a Repository,
    folder: PathBuf,
    /// The names of the files that the next sync may want again.
    needed: BTreeSet<String>,
}

impl<'a> Downloads<'a> {
    pub fn new(repository: &'a Repository, release_folder: &Path) -> Self {
        Self { repository, folder: release_folder.join("downloads"), needed: BTreeSet::new() }
    }

    /// Returns the blob, if an earlier sync kept it.
    pub fn kept(&self, blob: &Descriptor, limit: Size) -> Option<Vec<u8>> {
        let bytes = files::read_regular(&self.folder.join(blob.digest.hex()), limit).ok()?;
        (Digest::of(&bytes) == blob.digest).then_some(bytes)
    }

    /// Returns the blob, and downloads it only if it was not kept.
    pub fn get(
        &self,
        blob: &Descriptor,
        limit: Size,
        on_progress: &mut dyn FnMut(u64),
    ) -> Result<Vec<u8>, RemoteError> {
        self.kept(blob, limit)
            .map_or_else(|| self.repository.read_blob(blob, limit, on_progress), Ok)
    }

    /// Keeps `bytes` for the next sync. If that fails, it only downloads them again.
    pub fn keep(&mut self, bytes: &[u8]) {
        let name = Digest::of(bytes).hex();
        let path = self.folder.join(&name);
        if !fs::read(&path).is_ok_and(|kept| kept == bytes) {
            let _ = files::write_atomically(&path, bytes);
        }
        self.needed.insert(name);
    }

    /// Leaves the file with `digest` for the next sync, if an earlier one kept it.
    pub fn spare(&mut self, digest: Digest) {
        self.needed.insert(digest.hex());
    }

    /// Removes every file that this sync did not ask to keep.
    pub fn remove_the_rest(self) {
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            if !self.needed.contains(&*entry.file_name().to_string_lossy()) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}

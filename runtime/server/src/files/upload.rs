//! Stores one file as it arrives, without holding it in memory.

use std::fs::{self, File};
use std::io::Write;
use std::sync::atomic::Ordering::Relaxed;

use ampoule_base::{Digest, Hasher, random_bytes};

use super::names::{UPLOAD_PREFIX, relative_path};
use super::storage::{Space, Staged, StoredFile};
use crate::failure::{Failure, FileFault};

const MAX_NAME_BYTES: usize = 255;

/// A file that is being written. Dropping it leaves nothing.
pub struct Upload {
    space: Space,
    staged: Staged,
    file: File,
    name: String,
    /// What the caller could still store when this began. All their unfinished files share it.
    room: u64,
    bytes: u64,
    hasher: Hasher,
}

impl Upload {
    /// Starts a file called `name`. It fails at once if `expected` bytes will not fit.
    pub fn begin(space: Space, name: &str, expected: u64) -> Result<Self, Failure> {
        let is_one_part =
            relative_path(name).is_ok() && !name.contains('/') && name.len() <= MAX_NAME_BYTES;
        if !is_one_part {
            return Err(Failure::Upload { name: name.into(), source: FileFault::NotOneName });
        }
        let room = space.room()?;
        if expected > room {
            return Err(space.over_quota());
        }
        let staged = space.stage()?;
        fs::create_dir(staged.path())?;
        let file = File::create_new(staged.path().join(name))?;

        Ok(Self {
            space,
            staged,
            file,
            name: name.into(),
            room,
            bytes: 0,
            hasher: Hasher::default(),
        })
    }

    pub fn append(&mut self, data: &[u8]) -> Result<(), Failure> {
        let length = data.len() as u64;
        self.bytes += length;
        if self.space.usage.arriving_bytes.fetch_add(length, Relaxed) + length > self.room {
            return Err(self.space.over_quota());
        }
        self.hasher.update(data);
        Ok(self.file.write_all(data)?)
    }

    /// Stores the file under a new id, and returns it with its digest.
    pub fn finish(self) -> Result<(StoredFile, Digest), Failure> {
        // Another server that shares the folder must find all of it.
        self.file.sync_data()?;
        let id = format!("{UPLOAD_PREFIX}{:016x}", u64::from_ne_bytes(random_bytes()?));
        let expires = self.space.store(&self.staged, &id)?;
        let file = StoredFile { name: format!("{id}/{}", self.name), bytes: self.bytes, expires };
        Ok((file, self.hasher.clone().finish()))
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.space.usage.arriving_bytes.fetch_sub(self.bytes, Relaxed);
    }
}

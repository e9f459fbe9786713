//! Snapshots of guests that are armed and have seen no input.
//!
//! A snapshot is a way to boot, so it must not be a way round the signature. It is found only
//! through a [`Binding`], which needs a [`VerifiedImage`], and used only if the host's key vouches
//! for its bytes under that very binding.

mod derived;
mod file;
mod folder;
mod key;

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use ampoule_admission::VerifiedImage;
use ampoule_base::{Digest, SealedBytes, Size, lock};
use ampoule_store::{Home, cache_folder};
use rustix::fs::{MemfdFlags, fstat, memfd_create};

pub(crate) use self::derived::Derivation;
use self::folder::Folder;
use self::key::HostKey;
use crate::error::{RequestError, SnapshotError};
use crate::{RunError, host, limits};

const KEY_PURPOSE: &str = "ampoule 2026-12-25 snapshot file 1";
const NAME_PURPOSE: &str = "ampoule 2026-12-25 snapshot name 1";
const LIMIT_VARIABLE: &str = "AMPOULE_SNAPSHOT_LIMIT";

/// The memory and the device state that a VMM saved, kept after the VMM has gone.
pub(crate) struct Recording {
    pub memory: File,
    pub state: Vec<u8>,
}

impl Recording {
    /// Makes an empty file of `size` in memory, for a VMM to write to.
    pub fn new_memory(size: Size) -> io::Result<File> {
        let memory = File::from(memfd_create("recording", MemfdFlags::CLOEXEC)?);
        memory.set_len(size.bytes()).map(|()| memory)
    }
}

/// A loaded snapshot, which holds the very bytes that were authenticated. Any number of VMMs may
/// map them, and none can write.
pub(crate) struct Snapshot {
    pub memory: SealedBytes,
    pub state: SealedBytes,
    made: SystemTime,
    blocks_at_first: i64,
}

impl Snapshot {
    fn new(memory: SealedBytes, state: SealedBytes, made: SystemTime) -> io::Result<Self> {
        Ok(Self { blocks_at_first: fstat(&memory)?.st_blocks, memory, state, made })
    }

    fn is_fresh(&self) -> bool {
        self.made.elapsed().is_ok_and(|age| age < limits::SNAPSHOT_AGE.duration())
    }

    /// Returns whether the memory has more than tripled since it was loaded. When a guest first
    /// touches a page, the host's kernel also fills that hole here, with zeros.
    fn is_bloated(&self) -> bool {
        !fstat(&self.memory).is_ok_and(|now| now.st_blocks <= 3 * self.blocks_at_first)
    }
}

/// Identifies a snapshot by all that it depends on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Binding {
    digest: Digest,
    memory: Size,
}

impl Binding {
    /// Identifies the snapshot of `image` with `memory` on this host. `machine` describes the VMM
    /// and how it is set up.
    pub fn new(image: &VerifiedImage, memory: Size, machine: &str) -> io::Result<Self> {
        // A restart can bring another processor, microcode or KVM.
        let host = host::boot_id()?;
        let release = env!("CARGO_PKG_VERSION");
        let image = image.measurement();
        let digest = Digest::of(format!("{release} {image} {memory} {host} {machine}"));
        Ok(Self { digest, memory })
    }
}

/// A host's snapshots: in `AMPOULE_CACHE`, under a key in its home. Clones share what is loaded.
#[derive(Clone)]
pub struct Snapshots(Arc<Shared>);

struct Shared {
    key: HostKey,
    folder: Folder,
    /// The snapshots in memory, with the most recently used first.
    loaded: Mutex<VecDeque<(Binding, Arc<Snapshot>)>>,
}

impl Snapshots {
    /// Opens the snapshot cache under the host key in `home`, and makes that key if there is none.
    pub fn open(home: &Home) -> Result<Self, RunError> {
        let limit = match std::env::var_os(LIMIT_VARIABLE).filter(|text| !text.is_empty()) {
            Some(text) => (text.to_string_lossy().parse())
                .map_err(|source| RequestError::BadVariable { name: LIMIT_VARIABLE, source })?,
            None => limits::SNAPSHOT_CACHE,
        };
        let cache = cache_folder().map_err(SnapshotError::Storage)?;
        let real = |path: &std::path::Path| path.canonicalize().unwrap_or_else(|_| path.into());
        if real(home.folder()).starts_with(real(&cache)) {
            return Err(SnapshotError::KeyInCache.into());
        }
        let key = HostKey::open(home.folder()).map_err(SnapshotError::Storage)?;
        let folder = Folder { path: cache.join("snapshots"), limit };
        Ok(Self(Arc::new(Shared { key, folder, loaded: Mutex::default() })))
    }

    /// Returns the snapshot for `binding`. A file that was changed, made under another key or is
    /// too old is removed.
    #[tracing::instrument(name = "load_snapshot", skip_all)]
    pub(crate) fn find(&self, binding: Binding) -> Option<Arc<Snapshot>> {
        self.unload_stale();
        let in_memory = lock(&self.0.loaded).iter().find(|(loaded, _)| *loaded == binding).cloned();
        if let Some((_, snapshot)) = in_memory {
            return Some(self.keep(binding, snapshot));
        }
        let source = self.0.folder.open(&self.name_of(binding.digest))?;
        let snapshot = file::decode(source, binding.memory, self.authenticator(binding)).ok();
        let snapshot =
            snapshot.filter(Snapshot::is_fresh).map(|snapshot| self.keep(binding, snapshot.into()));
        if snapshot.is_none() {
            self.discard(binding);
        }
        snapshot
    }

    /// Unloads the snapshots that are too old or have grown too large. Their memory goes with the
    /// last machine that maps it.
    pub(crate) fn unload_stale(&self) {
        lock(&self.0.loaded).retain(|(_, snapshot)| snapshot.is_fresh() && !snapshot.is_bloated());
    }

    /// Makes a snapshot of `recording`, and saves it. The second result says whether it was saved,
    /// so that other processes will find it too.
    pub(crate) fn add(
        &self,
        binding: Binding,
        recording: Recording,
    ) -> io::Result<(Arc<Snapshot>, io::Result<()>)> {
        let memory = binding.memory;
        let authenticator = self.authenticator(binding);
        let bytes = file::encode(&recording, memory, SystemTime::now(), authenticator.clone())?;
        drop(recording);
        let snapshot = self.keep(binding, file::decode(&bytes[..], memory, authenticator)?.into());
        Ok((snapshot, self.0.folder.save(&self.name_of(binding.digest), &bytes)))
    }

    pub(crate) fn discard(&self, binding: Binding) {
        lock(&self.0.loaded).retain(|(other, _)| *other != binding);
        self.0.folder.remove(&self.name_of(binding.digest));
    }

    /// Keeps `snapshot` in memory as the most recently used, and returns it.
    fn keep(&self, binding: Binding, snapshot: Arc<Snapshot>) -> Arc<Snapshot> {
        let mut loaded = lock(&self.0.loaded);
        loaded.retain(|(other, _)| *other != binding);
        loaded.push_front((binding, snapshot.clone()));
        loaded.truncate(limits::SNAPSHOTS_LOADED);
        snapshot
    }

    /// Returns the file name for `binding`. It depends on the key, so that two homes can share a
    /// cache without evicting each other.
    fn name_of(&self, binding: Digest) -> String {
        self.0.key.authenticator(NAME_PURPOSE).update(binding.as_bytes()).finalize().to_string()
    }

    fn authenticator(&self, binding: Binding) -> blake3::Hasher {
        self.0.key.authenticator(KEY_PURPOSE).update(binding.digest.as_bytes()).clone()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_snapshot_that_is_old_or_from_the_future_is_removed() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = Folder { path: scratch.path().join("cache"), limit: limits::SNAPSHOT_CACHE };
        let key = HostKey::open(scratch.path()).unwrap();
        let snapshots = Snapshots(Arc::new(Shared { key, folder, loaded: Mutex::default() }));
        let now = SystemTime::now();
        let minute = Duration::from_secs(60);
        for (made, is_used) in
            [(now - 61 * minute, false), (now + minute, false), (now - 50 * minute, true)]
        {
            let binding = Binding { digest: Digest::of("jq"), memory: Size::mib(1) };
            let recording =
                Recording { memory: Recording::new_memory(binding.memory).unwrap(), state: vec![] };
            let bytes =
                file::encode(&recording, binding.memory, made, snapshots.authenticator(binding));
            snapshots.0.folder.save(&snapshots.name_of(binding.digest), &bytes.unwrap()).unwrap();
            assert_eq!(snapshots.find(binding).is_some(), is_used);
            assert_eq!(
                snapshots.0.folder.open(&snapshots.name_of(binding.digest)).is_some(),
                is_used
            );
        }
    }
}

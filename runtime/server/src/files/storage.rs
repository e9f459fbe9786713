//! Callers' stored files. The folders are the only record, so servers that share them need nothing else.
//!
//! An upload, or one call's output, is written in `staging-v1/`, and then renamed in one step to
//! `callers-v1/CALLER/ID.BYTES.COUNT.EXPIRY`. CALLER is the digest of the caller's name, COUNT is the
//! number of files and folders, and EXPIRY is in milliseconds since 1970.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ampoule_base::files::failed_to;
use ampoule_base::{Digest, Size, Span, random_bytes};
use jiff::Timestamp;
use walkdir::WalkDir;

use super::names::{is_an_id, open_in_own, relative_path, split_first};
use crate::callers::{Caller, Usage};
use crate::failure::{Failure, FileFault};

const CALLERS: &str = "callers-v1";
const STAGING: &str = "staging-v1";
/// The most files and folders that one caller may store.
const MAX_COUNT: u64 = 10_000;

/// The folder that holds every caller's stored files.
#[derive(Clone)]
pub struct Storage(PathBuf);

/// One caller's stored files.
#[derive(Clone)]
pub struct Space {
    storage: Storage,
    folder: PathBuf,
    pub usage: Arc<Usage>,
    /// The folder of each id, as the first lookup of one request found them.
    found: OnceLock<BTreeMap<String, PathBuf>>,
    pub quota: Size,
    lifetime: Span,
}

/// A folder in which files are written before they are stored. Dropping it removes what is left.
pub struct Staged(PathBuf);

/// A file that a caller has stored.
pub struct StoredFile {
    /// The name by which a call or a download asks for it.
    pub name: String,
    pub bytes: u64,
    pub expires: Timestamp,
}

/// An upload, or the output of one call.
struct Entry {
    id: String,
    bytes: u64,
    count: u64,
    expires: Timestamp,
}

/// Keeps other writers of a space out, on any host, until it is dropped.
struct Lock(File);

impl Storage {
    pub fn at(folder: PathBuf) -> Self {
        Self(folder)
    }

    /// Returns the folders that no caller may be able to read.
    pub fn private_folders(&self) -> [PathBuf; 2] {
        [CALLERS, STAGING].map(|name| self.0.join(name))
    }

    /// Returns the folder in which files are written, and makes it if there is none.
    pub fn staging(&self) -> io::Result<PathBuf> {
        let staging = self.0.join(STAGING);
        create_privately(&staging).map(|()| staging)
    }

    pub fn space_of(&self, caller: &Caller) -> Space {
        Space {
            storage: self.clone(),
            folder: self.0.join(CALLERS).join(Digest::of(&caller.name).hex()),
            usage: caller.usage.clone(),
            found: OnceLock::new(),
            quota: caller.rights.storage,
            lifetime: caller.rights.keep_files,
        }
    }

    /// Removes what has expired, and what has been staged and untouched for longer than `patience`,
    /// which a killed server left. Returns the bytes that are still stored.
    pub fn remove_old(&self, patience: Duration) -> u64 {
        let children = |name| fs::read_dir(self.0.join(name)).into_iter().flatten().flatten();
        for staged in children(STAGING) {
            let files = WalkDir::new(staged.path()).into_iter().flatten();
            let changed = files.filter_map(|file| file.metadata().ok()?.modified().ok()).max();
            if changed.and_then(|time| time.elapsed().ok()).is_some_and(|age| age > patience) {
                let _ = fs::remove_dir_all(staged.path());
            }
        }
        let in_space = |space: fs::DirEntry| remove_expired(&space.path()).ok();
        children(CALLERS).filter_map(in_space).flatten().map(|entry| entry.bytes).sum()
    }
}

impl Space {
    /// Names a new folder to write in. It is made when its first file is.
    pub fn stage(&self) -> io::Result<Staged> {
        Ok(Staged(self.storage.staging()?.join(Digest::of(random_bytes::<16>()?).hex())))
    }

    /// Returns how many more bytes the caller may store. It fails if they may store no more files.
    pub fn room(&self) -> Result<u64, Failure> {
        self.room_for(1, &remove_expired(&self.folder)?)
    }

    /// Stores what is in `staged` under `id`, if the quota allows, and returns when it expires.
    pub fn store(&self, staged: &Staged, id: &str) -> Result<Timestamp, Failure> {
        let (bytes, count) = measure(&staged.0)?;
        let _lock = self.lock()?;
        if bytes > self.room_for(count, &remove_expired(&self.folder)?)? {
            return Err(self.over_quota());
        }
        let expires =
            Timestamp::now().saturating_add(self.lifetime.duration()).unwrap_or(Timestamp::MAX);
        let expires = Timestamp::from_millisecond(expires.as_millisecond()).unwrap_or(expires);
        fs::rename(
            &staged.0,
            Entry { id: id.into(), bytes, count, expires }.path_in(&self.folder),
        )?;
        Ok(expires)
    }

    pub fn over_quota(&self) -> Failure {
        Failure::OverQuota { limit: self.quota.to_string() }
    }

    /// Returns the folder of the upload or the output `id`, if the caller has that.
    pub fn folder_of(&self, id: &str) -> io::Result<Option<PathBuf>> {
        if self.found.get().is_none() {
            let folders =
                self.entries()?.map(|entry| (entry.id.clone(), entry.path_in(&self.folder)));
            let _ = self.found.set(folders.collect());
        }
        Ok(self.found.get().and_then(|found| found.get(id).cloned()))
    }

    /// Lists the caller's files, with those that expire first at the start.
    pub fn list(&self) -> io::Result<Vec<StoredFile>> {
        let mut entries = remove_expired(&self.folder)?;
        entries.sort_by_key(|entry| entry.expires);
        let mut files = Vec::new();
        for entry in entries {
            let folder = entry.path_in(&self.folder);
            let describe = |file: walkdir::DirEntry| {
                let bytes = file.metadata().ok().filter(|metadata| metadata.is_file())?.len();
                let name = Path::new(&entry.id).join(file.path().strip_prefix(&folder).ok()?);
                Some(StoredFile {
                    name: name.to_string_lossy().into(),
                    bytes,
                    expires: entry.expires,
                })
            };
            files.extend(
                WalkDir::new(&folder)
                    .sort_by_file_name()
                    .into_iter()
                    .flatten()
                    .filter_map(describe),
            );
        }
        Ok(files)
    }

    /// Removes the file or folder `name`, or all that is under an id.
    pub fn remove(&self, name: &str) -> Result<(), FileFault> {
        let path = relative_path(name)?;
        let (id, rest) = split_first(&path);
        let find = || {
            self.entries()
                .map_err(FileFault::Server)?
                .find(|entry| entry.id == id)
                .ok_or(FileFault::NotStored)
        };
        // Without this, a caller who has stored nothing would get a folder for the lock.
        find()?;
        let _lock = self.lock().map_err(FileFault::Server)?;
        let entry = find()?;
        let folder = entry.path_in(&self.folder);
        open_in_own(&folder, rest)?;
        let remove = || {
            // Only the server writes here, and never a link.
            match folder.join(rest) {
                target if target.is_dir() => fs::remove_dir_all(target)?,
                target => fs::remove_file(target)?,
            }
            if !WalkDir::new(&folder).into_iter().flatten().any(|left| left.file_type().is_file()) {
                return fs::remove_dir_all(&folder)
                    .or_else(|error| if folder.exists() { Err(error) } else { Ok(()) });
            }
            let (bytes, count) = measure(&folder)?;
            fs::rename(&folder, Entry { bytes, count, ..entry }.path_in(&self.folder))
        };
        remove().map_err(FileFault::Server)
    }

    fn entries(&self) -> io::Result<impl Iterator<Item = Entry>> {
        let now = Timestamp::now();
        Ok(entries_in(&self.folder)?.into_iter().filter(move |entry| entry.expires > now))
    }

    /// Returns the bytes that are free beside `entries`, or fails if `count` more files do not fit.
    fn room_for(&self, count: u64, entries: &[Entry]) -> Result<u64, Failure> {
        if count + entries.iter().map(|entry| entry.count).sum::<u64>() > MAX_COUNT {
            return Err(Failure::OverQuota { limit: format!("{MAX_COUNT} files and folders") });
        }
        let room = self.quota.bytes().checked_sub(
            entries.iter().map(|entry| entry.bytes).sum::<u64>() + self.usage.deleted_bytes(),
        );
        room.filter(|_| self.quota.bytes() > 0).ok_or_else(|| self.over_quota())
    }

    fn lock(&self) -> io::Result<Lock> {
        create_privately(&self.folder)?;
        // NFS locks only a file that is open for writing, and so no folder.
        let file = File::options().append(true).create(true).open(self.folder.join("lock"))?;
        file.lock().map(|()| Lock(file))
    }
}

impl Staged {
    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // A VMM that is just being started may hold a copy of the descriptor.
        let _ = self.0.unlock();
    }
}

impl Entry {
    fn parse(name: &str) -> Option<Self> {
        let [id, bytes, count, expires] = name.split('.').collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(Self {
            id: is_an_id(id).then_some(id)?.into(),
            bytes: bytes.parse().ok()?,
            count: count.parse().ok()?,
            expires: Timestamp::from_millisecond(expires.parse().ok()?).ok()?,
        })
    }

    fn path_in(&self, space: &Path) -> PathBuf {
        space.join(format!(
            "{}.{}.{}.{}",
            self.id,
            self.bytes,
            self.count,
            self.expires.as_millisecond()
        ))
    }
}

fn entries_in(space: &Path) -> io::Result<Vec<Entry>> {
    let names = match fs::read_dir(space) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        listed => listed?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?,
    };
    Ok(names.iter().filter_map(|name| Entry::parse(name.to_str()?)).collect())
}

/// Removes the entries of `space` that have expired, and returns the others. Nobody uses an expired
/// one, so this needs no lock.
fn remove_expired(space: &Path) -> io::Result<Vec<Entry>> {
    let now = Timestamp::now();
    let (kept, expired): (_, Vec<_>) =
        entries_in(space)?.into_iter().partition(|entry| entry.expires > now);
    expired.iter().for_each(|entry| drop(fs::remove_dir_all(entry.path_in(space))));
    Ok(kept)
}

/// Returns the bytes of the files below `folder`, and how many files and folders there are.
fn measure(folder: &Path) -> io::Result<(u64, u64)> {
    WalkDir::new(folder).min_depth(1).into_iter().try_fold((0, 0), |(bytes, count), entry| {
        let metadata = entry?.metadata()?;
        Ok((bytes + if metadata.is_file() { metadata.len() } else { 0 }, count + 1))
    })
}

fn create_privately(folder: &Path) -> io::Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    created.map_err(|error| failed_to("create", folder, &error))
}

//! Keeps folders that are named by the digest of their inputs, and appear whole or not at all.

use std::fs;
use std::fs::{DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use ampoule_base::Digest;
use ampoule_base::files::failed_to;
use ampoule_base::text::printable_path;
use anyhow::{Context, Result};

use crate::printer;

/// The builder's cache of downloads, step outputs and logs.
pub struct Cache {
    root: PathBuf,
    entries: PathBuf,
    /// The folder that holds the entries of a `--no-cache` build, and is removed afterwards.
    _throwaway: Option<Scratch>,
}

/// A temporary folder, which is removed on drop. It is locked while in use, so one that a killed
/// build left behind can be recognised.
pub struct Scratch {
    pub path: PathBuf,
    _in_use: File,
}

impl Cache {
    /// Opens the cache. Without `reuse`, no earlier output is seen. Downloads are still reused,
    /// since each use checks the digest.
    pub fn open(reuse: bool) -> Result<Self> {
        let root = ampoule_store::cache_folder()?.join("build");
        let mut cache = Self { entries: root.join("steps"), root, _throwaway: None };
        for folder in ["steps", "scratch", "downloads", "logs"].map(|name| cache.root.join(name)) {
            // The folders are private, since a recipe chooses the modes of the files that it leaves
            // here.
            let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
            made.map_err(|error| failed_to("create", &folder, &error))
                .context("AMPOULE_CACHE is unusable")?;
        }
        cache.remove_abandoned_scratch()?;
        if !reuse {
            let scratch = cache.scratch()?;
            cache =
                Self { entries: scratch.path.clone(), root: cache.root, _throwaway: Some(scratch) };
        }
        Ok(cache)
    }

    /// Returns the path where the download with `digest` is kept, whether or not it is there.
    pub fn download(&self, digest: Digest) -> PathBuf {
        self.root.join("downloads").join(digest.hex())
    }

    /// Returns the path of a step's log.
    pub fn log(&self, name: &str, key: Digest) -> PathBuf {
        self.root.join("logs").join(format!("{name}-{}.log", key.short_hex()))
    }

    /// Makes an empty temporary folder.
    pub fn scratch(&self) -> Result<Scratch> {
        let folder = self.root.join("scratch");
        let create = || {
            let cleanup_lock = File::open(&folder)?;
            cleanup_lock.lock_shared()?;
            let path = tempfile::tempdir_in(&folder)?.keep();
            let in_use = File::open(&path)?;
            in_use.lock()?;
            Ok(Scratch { path, _in_use: in_use })
        };
        Ok(create().map_err(|error| failed_to("make a folder in", &folder, &error))?)
    }

    /// Returns the entry's folder, if the cache has it.
    pub fn existing(&self, name: &str, key: Digest) -> Option<PathBuf> {
        Some(self.entry_path(name, key)).filter(|entry| entry.is_dir())
    }

    /// Returns the entry, first letting `fill` make it in an empty folder if there is none.
    pub fn entry(
        &self,
        name: &str,
        key: Digest,
        fill: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let entry = self.entry_path(name, key);
        if entry.is_dir() {
            return Ok(entry);
        }
        let lock_path = entry.with_added_extension("lock");
        let lock =
            File::create(&lock_path).map_err(|error| failed_to("create", &lock_path, &error))?;
        if lock.try_lock().is_err() {
            let _waiting = printer::Task::start("Waiting", &format!("for {name}"));
            lock.lock()?;
        }
        if !entry.is_dir() {
            let scratch = self.scratch()?;
            let draft = scratch.path.join("out");
            fs::create_dir(&draft).map_err(|error| failed_to("create", &draft, &error))?;
            fill(&draft)?;
            // The contents are synced first, or a power cut could leave a named entry of empty
            // files.
            let commit = || {
                rustix::fs::syncfs(File::open(&draft)?)?;
                fs::rename(&draft, &entry)
            };
            commit().with_context(|| format!("cannot save {}", printable_path(&entry)))?;
        }
        Ok(entry)
    }

    fn entry_path(&self, name: &str, key: Digest) -> PathBuf {
        self.entries.join(format!("{name}-{}", key.hex()))
    }

    /// Removes the scratch folders that killed builds left behind.
    fn remove_abandoned_scratch(&self) -> Result<()> {
        let folder = self.root.join("scratch");
        let creation_lock = ampoule_base::files::lock_folder(&folder)?;
        let abandoned = |entry: fs::DirEntry| {
            let in_use =
                File::open(entry.path()).ok().filter(|handle| handle.try_lock().is_ok())?;
            Some(Scratch { path: entry.path(), _in_use: in_use })
        };
        let leftovers: Vec<_> = fs::read_dir(&folder)?.flatten().filter_map(abandoned).collect();
        drop((creation_lock, leftovers));
        Ok(())
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if fs::remove_dir_all(&self.path).is_err() {
            make_removable(&self.path);
            let _ = fs::remove_dir_all(&self.path);
        }
    }
}

/// Makes `folder` and those below it writable, since some builds leave read-only folders.
fn make_removable(folder: &Path) {
    let _ = fs::set_permissions(folder, PermissionsExt::from_mode(0o700));
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            make_removable(&entry.path());
        }
    }
}

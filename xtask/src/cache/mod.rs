//! Keeps folders that are named by the digest of their inputs, and appear whole or not at all.

mod in_use;
mod prune;
mod warnings;

use std::fs;
use std::fs::{DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use ampoule_base::error::describe;
use ampoule_base::files::failed_to;
use ampoule_base::text::printable_path;
use ampoule_base::{Digest, Size};
use anyhow::{Context, Result};

pub use self::prune::{Kind, Pruned, RemoveDownloads};
pub use self::warnings::Warnings;
use crate::disk_usage::rounded;
use crate::{printer, settings};

pub const LIMIT_SETTING: &str = "AMPOULE_BUILD_CACHE_LIMIT";
/// Room for all that the stock images and the tests need, twice over.
const DEFAULT_LIMIT: Size = Size::mib(20 << 10);

const STEPS: &str = "steps";
const SCRATCH: &str = "scratch";
const DOWNLOADS: &str = "downloads";
const LOGS: &str = "logs";

/// The builder's cache of downloads, step outputs and logs. If anything was added, dropping it prunes
/// the cache to its limit.
pub struct Cache {
    root: PathBuf,
    entries: PathBuf,
    limit: Size,
    has_grown: AtomicBool,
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
        let mut cache = Self {
            entries: root.join(STEPS),
            root,
            limit: settings::read(LIMIT_SETTING)?.unwrap_or(DEFAULT_LIMIT),
            has_grown: AtomicBool::new(false),
            _throwaway: None,
        };
        for folder in [STEPS, SCRATCH, DOWNLOADS, LOGS].map(|name| cache.root.join(name)) {
            // The folders are private, since a recipe chooses the modes of the files that it leaves
            // here.
            let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
            made.map_err(|error| failed_to("create", &folder, &error))
                .context("AMPOULE_CACHE is unusable")?;
        }
        cache.remove_abandoned_scratch()?;
        if !reuse {
            let scratch = cache.scratch()?;
            cache.entries = scratch.path.clone();
            cache._throwaway = Some(scratch);
        }
        Ok(cache)
    }

    pub fn folder(&self) -> &Path {
        &self.root
    }

    pub fn limit(&self) -> Size {
        self.limit
    }

    /// Returns the path where the download with `digest` is kept, whether or not it is there.
    pub fn download(&self, digest: Digest) -> PathBuf {
        self.claim_file(self.root.join(DOWNLOADS).join(digest.hex()))
    }

    /// Moves `file`, which has `digest`, among the downloads.
    pub fn add_download(&self, file: &Path, digest: Digest) -> std::io::Result<()> {
        self.has_grown.store(true, Ordering::Relaxed);
        fs::rename(file, self.download(digest))
    }

    /// Returns the path of a step's log.
    pub fn log(&self, name: &str, key: Digest) -> PathBuf {
        self.claim_file(self.root.join(LOGS).join(format!("{name}-{}.log", key.short_hex())))
    }

    /// Makes an empty temporary folder.
    pub fn scratch(&self) -> Result<Scratch> {
        let folder = self.root.join(SCRATCH);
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
    pub fn existing(&self, name: &str, key: Digest) -> Result<Option<PathBuf>> {
        let entry = self.entry_path(name, key);
        in_use::claim(&self.root, &entry)?;
        // A step can see the times of its inputs, so the lock file records the use instead.
        mark_used(&lock_path(&entry));
        Ok(Some(entry).filter(|entry| entry.is_dir()))
    }

    /// Returns the entry, first letting `fill` make it in an empty folder if there is none.
    pub fn entry(
        &self,
        name: &str,
        key: Digest,
        fill: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        if let Some(entry) = self.existing(name, key)? {
            return Ok(entry);
        }
        self.has_grown.store(true, Ordering::Relaxed);
        let entry = self.entry_path(name, key);
        let lock_path = lock_path(&entry);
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

    /// Records the use of a file, and returns its path. A failure is no error: if the file is then
    /// pruned, it is missing as a whole, which its reader notices.
    fn claim_file(&self, path: PathBuf) -> PathBuf {
        let _ = in_use::claim(&self.root, &path);
        mark_used(&path);
        path
    }

    /// Removes the scratch folders that killed builds and pruning left behind.
    fn remove_abandoned_scratch(&self) -> Result<()> {
        let folder = self.root.join(SCRATCH);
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

impl Drop for Cache {
    fn drop(&mut self) {
        if !*self.has_grown.get_mut() {
            return;
        }
        let limit = self.limit;
        match self.prune(limit, RemoveDownloads::IfTheyAloneAreOver) {
            Ok(Pruned { removed: 0, .. }) => {}
            Ok(Pruned { removed, .. }) => printer::status(
                "Pruned",
                format_args!("{} from the cache; {LIMIT_SETTING} is {limit}", rounded(removed)),
            ),
            Err(error) => printer::note(format_args!(
                "warning: the cache was not pruned: {}",
                describe(error.as_ref())
            )),
        }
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

/// Returns the path of the file that is locked while `entry` is made, and dated by its last use.
fn lock_path(entry: &Path) -> PathBuf {
    entry.with_added_extension("lock")
}

fn mark_used(file: &Path) {
    let _ = File::open(file).and_then(|file| file.set_modified(SystemTime::now()));
}

fn open_to_owner(folder: &Path) {
    let _ = fs::set_permissions(folder, PermissionsExt::from_mode(0o700));
}

/// Makes `folder` and those below it writable, since some builds leave read-only folders.
fn make_removable(folder: &Path) {
    open_to_owner(folder);
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            make_removable(&entry.path());
        }
    }
}

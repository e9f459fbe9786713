//! Lists what the cache holds, and removes what was used least recently.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ampoule_base::Size;
use ampoule_base::files::failed_to;
use anyhow::Result;

use super::in_use::InUse;
use super::{Cache, DOWNLOADS, LOGS, SCRATCH, STEPS, lock_path};
use crate::disk_usage;

/// A kind of thing that the cache holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Step,
    Log,
    Download,
}

/// One thing in the cache, which is kept or removed as a whole.
pub struct Item {
    pub kind: Kind,
    pub bytes: u64,
    path: PathBuf,
    last_used: SystemTime,
}

/// When pruning may remove downloads. They go last in any case, since a step can be run again and a
/// download may no longer exist anywhere.
#[derive(Clone, Copy)]
pub enum RemoveDownloads {
    Never,
    IfTheyAloneAreOver,
    IfNeeded,
}

/// What pruning did, in bytes.
pub struct Pruned {
    pub removed: u64,
    pub left: u64,
}

impl Cache {
    /// Lists the cache's items, least recently used first.
    pub fn items(&self) -> Result<Vec<Item>> {
        let mut items = Vec::new();
        for (kind, name) in [(Kind::Step, STEPS), (Kind::Log, LOGS), (Kind::Download, DOWNLOADS)] {
            let folder = self.root.join(name);
            let entries =
                fs::read_dir(&folder).map_err(|error| failed_to("list", &folder, &error))?;
            // A step and its lock file are one item. A step that failed has only the lock file.
            let item_path = |path: PathBuf| match path.extension() {
                Some(ending) if kind == Kind::Step && ending == "lock" => path.with_extension(""),
                _ => path,
            };
            let paths = BTreeSet::from_iter(entries.flatten().map(|entry| item_path(entry.path())));
            items.extend(paths.into_iter().filter_map(|path| Item::at(kind, path)));
        }
        items.sort_by_key(|item| item.last_used);
        Ok(items)
    }

    /// Removes items that no running builder uses, until the cache holds no more than `limit`.
    pub fn prune(&self, limit: Size, downloads: RemoveDownloads) -> Result<Pruned> {
        let (downloaded, made): (Vec<_>, Vec<_>) =
            self.items()?.into_iter().partition(|item| item.kind == Kind::Download);
        let total = |items: &[Item]| items.iter().map(|item| item.bytes).sum::<u64>();
        let before = total(&made) + total(&downloaded);

        let in_use = InUse::read(&self.root)?;
        // This returns the bytes that are left of `items`.
        let shrink = |items: &[Item], room: u64| {
            let mut left = total(items);
            for item in items.iter().filter(|item| !in_use.contains(&item.path)) {
                if left > room {
                    self.remove(item).map_err(|error| failed_to("remove", &item.path, &error))?;
                    left -= item.bytes;
                }
            }
            io::Result::Ok(left)
        };
        let made_left = shrink(&made, limit.bytes().saturating_sub(total(&downloaded)))?;
        let room = match downloads {
            RemoveDownloads::Never => u64::MAX,
            RemoveDownloads::IfTheyAloneAreOver => limit.bytes(),
            RemoveDownloads::IfNeeded => limit.bytes().saturating_sub(made_left),
        };
        let left = made_left + shrink(&downloaded, room)?;
        drop(in_use);
        self.remove_abandoned_scratch()?;
        Ok(Pruned { removed: before - left, left })
    }

    /// Removes one item, which another builder may have pruned already. A folder only moves among
    /// the scratch folders, so that no build can find a part of it, or has to wait for its removal.
    fn remove(&self, item: &Item) -> io::Result<()> {
        let unless_gone = |result: io::Result<()>| match result {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other,
        };
        if item.kind == Kind::Step {
            unless_gone(fs::remove_file(lock_path(&item.path)))?;
        }
        if !item.path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
            return unless_gone(fs::remove_file(&item.path));
        }
        let name = item.path.file_name().unwrap_or_default().display();
        let aside = self.root.join(SCRATCH).join(format!("{name}.{}", std::process::id()));
        // A folder that cannot be written cannot be moved to another parent.
        super::open_to_owner(&item.path);
        fs::rename(&item.path, aside)
    }
}

impl Item {
    fn at(kind: Kind, path: PathBuf) -> Option<Self> {
        let modified = |path: &Path| path.symlink_metadata().and_then(|file| file.modified()).ok();
        if kind != Kind::Step {
            let bytes = disk_usage::of_tree(&path);
            return Some(Self { kind, bytes, last_used: modified(&path)?, path });
        }
        let last_used = modified(&lock_path(&path)).or_else(|| modified(&path))?;
        let bytes = if path.exists() { size_of_step(&path, last_used) } else { 0 };
        Some(Self { kind, bytes, last_used, path })
    }
}

/// Returns the size of a step's result. That never changes and is slow to measure, so it is noted in
/// the step's lock file, which is emptied whenever the step runs.
fn size_of_step(step: &Path, last_used: SystemTime) -> u64 {
    let note = lock_path(step);
    let noted = fs::read_to_string(&note).ok();
    noted.and_then(|text| text.strip_suffix('\n')?.parse().ok()).unwrap_or_else(|| {
        let bytes = disk_usage::of_tree(step);
        let _ = File::options().write(true).open(note).and_then(|mut file| {
            file.write_all(format!("{bytes}\n").as_bytes()).and(file.set_modified(last_used))
        });
        bytes
    })
}

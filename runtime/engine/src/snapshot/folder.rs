//! The snapshots' folder: files by name, within a size limit. Nothing in it is trusted.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use ampoule_base::Size;
use ampoule_base::files::failed_to;

use crate::cache::CacheFolder;

const SUFFIX: &str = ".snapshot";

pub(super) struct Folder {
    pub path: PathBuf,
    pub limit: Size,
}

impl Folder {
    /// Opens the file `name`, and marks it as just used.
    pub fn open(&self, name: &str) -> Option<File> {
        let file = CacheFolder::open(&self.path).ok()?.file(format!("{name}{SUFFIX}"))?;
        let _ = file.set_modified(SystemTime::now());
        Some(file)
    }

    pub fn remove(&self, name: &str) {
        if let Ok(folder) = CacheFolder::open(&self.path) {
            folder.remove(format!("{name}{SUFFIX}"));
        }
    }

    pub fn save(&self, name: &str, contents: &[u8]) -> io::Result<()> {
        let save = || {
            let room = self.limit.bytes().checked_sub(contents.len() as u64).ok_or_else(|| {
                let size = contents.len() >> 20;
                let limit = self.limit;
                io::Error::other(format!("its {size} MiB are over AMPOULE_SNAPSHOT_LIMIT, {limit}"))
            })?;
            self.remove(name);
            self.shrink_to(room);
            CacheFolder::create(&self.path)?.save(format!("{name}{SUFFIX}"), contents)
        };
        let saved = save();
        // Other processes may have saved files meanwhile.
        self.shrink_to(self.limit.bytes());
        saved.map_err(|error| failed_to("save a snapshot in", &self.path, &error))
    }

    /// Removes the least recently used files until the rest fit in `room` bytes.
    fn shrink_to(&self, room: u64) {
        let Ok(folder) = CacheFolder::open(&self.path) else { return };
        let mut files: Vec<_> = folder.entries().collect();
        files.retain(|(name, _)| name.as_encoded_bytes().ends_with(SUFFIX.as_bytes()));
        files.sort_by_key(|(_, status)| (status.st_mtime, status.st_mtime_nsec));
        let mut total = 0u64;
        for (name, status) in files.iter().rev() {
            total = total.saturating_add(status.st_size.unsigned_abs());
            if total > room {
                folder.remove(name);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_least_recently_used_file_makes_room_and_one_that_cannot_fit_is_refused() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = Folder { path: scratch.path().join("new"), limit: Size::new(25) };
        for (name, age) in [("a", 20), ("b", 10)] {
            folder.save(name, &[0; 10]).unwrap();
            let then = SystemTime::now() - Duration::from_secs(age);
            folder.open(name).unwrap().set_modified(then).unwrap();
        }
        folder.open("a").unwrap();
        folder.save("c", &[0; 10]).unwrap();
        let error = folder.save("d", &[0; 26]).unwrap_err().to_string();
        assert!(error.ends_with("over AMPOULE_SNAPSHOT_LIMIT, 25B"), "{error}");
        assert_eq!(
            ["a", "b", "c", "d"].map(|name| folder.open(name).is_some()),
            [true, false, true, false]
        );
    }
}

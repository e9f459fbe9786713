//! A quick way to tell that a verdict on a stored image may have changed.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use ampoule_base::{Digest, Hasher};

use crate::{Home, HostPolicy};

impl Home {
    /// Returns a digest that changes with `policy`, and with any file on which its verdict on the
    /// stored image `measurement` rests. It goes by the files' metadata, so it can save a listing
    /// some work, and is never a reason to run an image.
    pub fn stamp(&self, policy: &HostPolicy, measurement: Digest) -> Digest {
        let (mut files, scans) = policy.state_paths(self.folder(), measurement);
        for folder in [self.store().folder_of(measurement), scans] {
            files.extend(
                fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()),
            );
        }
        let describe = |path: &PathBuf| {
            let metadata = path.metadata().ok();
            format!(
                "{:?}",
                metadata.map(|found| (found.ino(), found.len(), found.ctime(), found.ctime_nsec()))
            )
        };
        let mut stamp = Hasher::default();
        [policy.digest(), measurement].iter().for_each(|digest| stamp.update(digest.as_bytes()));
        files.iter().for_each(|path| stamp.update(describe(path).as_bytes()));
        stamp.finish()
    }
}

//! Finds and removes what a killed command left behind: temporary files, and folders that it had
//! half made or half removed.
//!
//! Nothing here fails or waits. A leftover only takes up room, and a later command tries again.

use std::collections::BTreeSet;
use std::fs;
use std::fs::{DirEntry, File};
use std::path::{Path, PathBuf};

use ampoule_admission::candidate::IMAGE_FILE;
use ampoule_base::{Digest, temporary};

use crate::folder;

/// An empty file in the store, which exists from the start of a change until its end. Looking for
/// it costs the same however many images there are.
const UNFINISHED: &str = "unfinished";

/// What must be known of a store in order to find its leftovers.
pub(crate) trait ImageFolders {
    /// Returns the store's own folder.
    fn top(&self) -> &Path;
    /// Returns the folders of the images that the tools' lists name, if every list can be read.
    fn listed(&self) -> Option<BTreeSet<PathBuf>>;
}

/// A change to the store that has begun. Unless it is finished, the store is searched for leftovers
/// by whoever locks it next.
pub(crate) struct Change(PathBuf);

impl Change {
    /// Begins a change to `store`, which the caller has locked.
    pub fn begin(store: &impl ImageFolders) -> Self {
        let marker = store.top().join(UNFINISHED);
        // A failure must not stop the change, since `remove` has to work on a full disk.
        let _ = File::create_new(&marker);
        Self(marker)
    }

    pub fn finish(self) {
        let _ = fs::remove_file(self.0);
    }
}

/// Removes the leftovers in `store` if its last change was not finished. The caller has locked it.
pub(crate) fn recover(store: &impl ImageFolders) {
    let marker = store.top().join(UNFINISHED);
    if marker.exists() {
        clear_store(store);
        let _ = fs::remove_file(marker);
    }
}

/// Removes all the leftovers in `store`, which the caller has locked.
pub(crate) fn clear_store(store: &impl ImageFolders) {
    remove_temporary_files(&store.top().join("tools"), Contents::OnlyAmpoules);
    // A list that cannot be read may name any image, and then all of them stay.
    let listed = store.listed();
    for image in folders_by_digest(&store.top().join("images")) {
        remove_temporary_files(&image, Contents::OnlyAmpoules);
        if listed.as_ref().is_some_and(|listed| !listed.contains(&image)) {
            remove_files(&image, |entry| {
                entry.file_name() == IMAGE_FILE || folder::is_bundle_name(&entry.file_name())
            });
            let _ = fs::remove_dir(&image);
        }
    }
}

/// Whose files a folder is expected to hold.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Contents {
    OnlyAmpoules,
    /// The user keeps files there too.
    Mixed,
}

pub(crate) fn remove_temporary_files(folder: &Path, contents: Contents) {
    temporary::remove_abandoned(folder);
    // The first release named its temporary files `.tmp` and six random letters or digits. It locked
    // their folder or the store, and not the files.
    remove_files(folder, |entry| {
        let name = entry.file_name();
        let Some(random) = name.as_encoded_bytes().strip_prefix(b".tmp") else { return false };
        // Nearly every random name mixes capitals in, and a word such as `.tmpbackup` does not.
        let looks_random = || {
            random.iter().skip(1).any(u8::is_ascii_uppercase)
                || (random.iter().any(u8::is_ascii_uppercase)
                    && random.iter().any(u8::is_ascii_digit))
        };
        random.len() == 6
            && random.iter().all(u8::is_ascii_alphanumeric)
            && (contents == Contents::OnlyAmpoules || looks_random())
            && keep_writers_out(folder).is_some()
    });
}

fn remove_files(folder: &Path, is_leftover: impl Fn(&DirEntry) -> bool) {
    for entry in entries(folder) {
        if entry.file_type().is_ok_and(|kind| kind.is_file()) && is_leftover(&entry) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

/// Lists the folders in `parent` that are named by a digest. Links are left out.
pub(crate) fn folders_by_digest(parent: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let is_ours = |entry: &DirEntry| {
        entry.file_type().is_ok_and(|kind| kind.is_dir())
            && format!("sha256:{}", entry.file_name().display()).parse::<Digest>().is_ok()
    };
    entries(parent).filter(is_ours).map(|entry| entry.path())
}

fn entries(folder: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

/// Returns a lock that keeps writers out of `folder`, or nothing if one is at work there.
pub(crate) fn keep_writers_out(folder: &Path) -> Option<File> {
    File::open(folder).ok().filter(|handle| handle.try_lock_shared().is_ok())
}

//! Removes what a killed command left in a host's home: temporary files, and folders that it had
//! half made or half removed.
//!
//! Nothing here fails or waits. A leftover only takes up room, and a later command tries again.

use std::collections::BTreeSet;
use std::fs;
use std::fs::{DirEntry, File};
use std::path::{Path, PathBuf};

use ampoule_admission::candidate::IMAGE_FILE;
use ampoule_base::{Digest, temporary};

use crate::{Home, Store, folder};

/// An empty file in the store, which exists from the start of a change until its end. Looking for
/// it costs the same however many images there are.
const UNFINISHED: &str = "unfinished";

/// A change to the store that has begun. Unless it is finished, the store is searched for leftovers
/// by whoever locks it next.
pub(crate) struct Change(PathBuf);

impl Change {
    /// Begins a change to `store`, which the caller has locked.
    pub fn begin(store: &Store) -> Self {
        let marker = store.folder().join(UNFINISHED);
        // A failure must not stop the change, since `remove` has to work on a full disk.
        let _ = File::create_new(&marker);
        Self(marker)
    }

    pub fn finish(self) {
        let _ = fs::remove_file(self.0);
    }
}

impl Home {
    /// Removes the leftovers that can be found without looking at every image, which makes this
    /// quick enough to do before each call.
    pub fn remove_recent_leftovers(&self) {
        remove_temporary_files(self.folder(), Contents::Mixed);
        // The policy may be a link into another folder.
        if let Some(folder) =
            fs::canonicalize(self.policy_path()).ok().as_deref().and_then(Path::parent)
        {
            temporary::remove_abandoned(folder);
        }
        let store = self.store();
        if let Some(_no_writer) = keep_writers_out(store.folder()) {
            recover(&store);
        }
    }

    /// Removes all that killed commands left in this home, those of earlier releases included. It
    /// never touches what a running command is writing.
    pub fn remove_leftovers(&self) {
        self.remove_recent_leftovers();
        remove_temporary_files(&self.folder().join("keys/development"), Contents::Mixed);
        for scans in folders_by_digest(&self.folder().join("scans")) {
            remove_temporary_files(&scans, Contents::OnlyAmpoules);
            if let Some(_no_writer) = keep_writers_out(&scans) {
                // This succeeds only if the folder is empty.
                let _ = fs::remove_dir(&scans);
            }
        }
        let store = self.store();
        if let Some(_no_writer) = keep_writers_out(store.folder()) {
            clear_store(&store);
        }
    }
}

/// Removes the leftovers in `store` if its last change was not finished. The caller has locked it.
pub(crate) fn recover(store: &Store) {
    let marker = store.folder().join(UNFINISHED);
    if marker.exists() {
        clear_store(store);
        let _ = fs::remove_file(marker);
    }
}

fn clear_store(store: &Store) {
    remove_temporary_files(&store.folder().join("tools"), Contents::OnlyAmpoules);
    // A list that cannot be read may name any image, and then all of them stay.
    let listed = store.list().ok().map(|images| {
        images.iter().map(|image| store.folder_of(image.measurement)).collect::<BTreeSet<_>>()
    });
    for image in folders_by_digest(&store.folder().join("images")) {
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
enum Contents {
    OnlyAmpoules,
    /// The user keeps files there too.
    Mixed,
}

fn remove_temporary_files(folder: &Path, contents: Contents) {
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
fn folders_by_digest(parent: &Path) -> impl Iterator<Item = PathBuf> + use<> {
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
fn keep_writers_out(folder: &Path) -> Option<File> {
    File::open(folder).ok().filter(|handle| handle.try_lock_shared().is_ok())
}

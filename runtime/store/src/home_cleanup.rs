//! Says where in a host's home a killed command can leave something, and clears those places.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use ampoule_base::temporary;

use crate::leftovers::{
    Contents, ImageFolders, clear_store, folders_by_digest, keep_writers_out, recover,
    remove_temporary_files,
};
use crate::policy::ReleaseFolder;
use crate::{Home, Store};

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
        for release in folders_by_digest(&ReleaseFolder::parent_in(self.folder())) {
            temporary::remove_abandoned(&release);
            temporary::remove_abandoned(&release.join("downloads"));
        }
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

impl ImageFolders for Store {
    fn top(&self) -> &Path {
        self.folder()
    }

    fn listed(&self) -> Option<BTreeSet<PathBuf>> {
        let images = self.list().ok()?;
        Some(images.iter().map(|image| self.folder_of(image.measurement)).collect())
    }
}

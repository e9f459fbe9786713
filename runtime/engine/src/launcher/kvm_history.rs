//! Remembers whether KVM has worked on this host, since finding that it does not can take seconds.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ampoule_base::files;
use ampoule_base::text::excerpt;
use ampoule_store::cache_folder;

use crate::cache::CacheFolder;
use crate::limits;

/// The first bytes of every note. A note is shown to callers, so no other file must pass for one.
const HEADER: &[u8] = b"ampoule kvm note 1\n";

/// Notes in the cache on whether KVM has worked. They are consulted only where the policy allows
/// something weaker anyway.
pub(super) struct KvmHistory;

impl KvmHistory {
    /// How long a failure is remembered.
    const FAILURE_LIFETIME: Duration = Duration::from_secs(600);

    /// Notes that KVM has run a guest since the host started.
    pub fn note_success() {
        if let Some((folder, boot)) = folder().zip(this_boot()).filter(|_| !Self::has_worked()) {
            write_note(&folder, "works", &boot);
        }
    }

    /// Returns whether KVM has run a guest since the host started. If so, a missed deadline means a
    /// busy host or a bad image, and is no reason to weaken isolation.
    pub fn has_worked() -> bool {
        let note = folder().and_then(|folder| read_note(&folder, "works"));
        note.is_some_and(|(boot, _)| Some(boot) == this_boot())
    }

    /// Returns the message of KVM's last failure, if that was recent.
    pub fn recent_failure() -> Option<String> {
        let (cause, age) = read_note(&folder()?, "fault")?;
        (age? < Self::FAILURE_LIFETIME).then(|| excerpt(cause))
    }

    /// Notes that KVM has just failed with the message `cause`.
    pub fn note_failure(cause: &str) {
        if let Some(folder) = folder() {
            write_note(&folder, "fault", cause.as_bytes());
        }
    }
}

fn folder() -> Option<PathBuf> {
    Some(cache_folder().ok()?.join("kvm"))
}

fn this_boot() -> Option<Vec<u8>> {
    crate::host::boot_id().ok().map(String::into_bytes)
}

/// Returns the text of the note `name`, with its age unless it is from the future.
fn read_note(folder: &Path, name: &str) -> Option<(Vec<u8>, Option<Duration>)> {
    let file = CacheFolder::open(folder).ok()?.file(name)?;
    let age = file.metadata().ok()?.modified().ok()?.elapsed().ok();
    let note = files::read_to_limit(file, limits::LOG_KEPT).ok()?;
    Some((note.strip_prefix(HEADER)?.into(), age))
}

fn write_note(folder: &Path, name: &str, text: &[u8]) {
    let _ =
        CacheFolder::create(folder).and_then(|cache| cache.save(name, &[HEADER, text].concat()));
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn another_file_in_a_notes_place_is_neither_shown_nor_changed() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path();
        let key = scratch.path().join("host.key");
        fs::write(&key, "secret").unwrap();
        fs::hard_link(&key, folder.join("fault")).unwrap();
        assert_eq!(read_note(folder, "fault"), None);
        write_note(folder, "fault", b"no guest booted");
        assert_eq!(read_note(folder, "fault").unwrap().0, b"no guest booted");
        assert_eq!(fs::read_to_string(key).unwrap(), "secret");
    }
}

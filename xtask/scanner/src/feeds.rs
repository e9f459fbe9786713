//! Reads a folder of records, and describes the feeds that it holds.
//!
//! A folder may hold several feeds, one for each ecosystem. Each is dated by itself, so that a
//! fresh one cannot hide one that has not been downloaded for a year.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::{fs, io};

use ampoule_admission::statement::scan::{CLOCK_SKEW, Feed};
use ampoule_base::files::{self, ReadError, ReadFault};
use ampoule_base::{Digest, Size, text};
use jiff::Timestamp;
use walkdir::{DirEntry, WalkDir};

use crate::ScanError;
use crate::components::Components;
use crate::record::{Coverage, Record};

/// The largest record. Those of distributions list every affected version of every release.
const MAX_RECORD: Size = Size::mib(32);
/// The files that the CVE List keeps among its records, to log what changed.
const NOT_RECORDS: [&str; 2] = ["delta.json", "deltaLog.json"];

/// The records of one feed that have been read so far.
#[derive(Default)]
struct FeedRecords {
    digests: BTreeSet<Digest>,
    date: Timestamp,
    coverage: BTreeSet<Coverage>,
}

/// Applies every record below `folder` to `components`, and returns the feeds that cover any.
pub fn read(
    folder: &Path,
    components: &mut Components<'_>,
    last_commit: Option<Timestamp>,
    now: Timestamp,
) -> Result<Vec<Feed>, ScanError> {
    let mut feeds = BTreeMap::<&str, FeedRecords>::new();
    let mut is_empty = true;
    for entry in record_files(folder) {
        let entry = entry?;
        let path = entry.path();
        let bytes = files::read_regular(path, MAX_RECORD)?;
        let not_text = || ReadError { path: path.into(), cause: ReadFault::NotText };
        let malformed = |cause| ScanError::Malformed { path: path.into(), cause };
        let record =
            Record::parse(&text::decode(&bytes).ok_or_else(not_text)?).map_err(malformed)?;
        let date = match record.date() {
            Some(date) => date,
            // A new clone of old commits has new files.
            None => modified(path)?.min(last_commit.unwrap_or(Timestamp::MAX)),
        };
        if date.duration_since(now) > CLOCK_SKEW {
            return Err(ScanError::FutureDate { path: path.into(), date });
        }
        let digest = Digest::of(&bytes);
        for (name, coverage) in record.apply(components).map_err(malformed)? {
            let feed = feeds.entry(name).or_default();
            feed.digests.insert(digest);
            feed.date = feed.date.max(date);
            feed.coverage.extend(coverage);
        }
        is_empty = false;
    }
    if is_empty {
        return Err(ScanError::Empty(folder.into()));
    }
    Ok(feeds.into_iter().filter_map(|(name, feed)| feed.cover(name, components)).collect())
}

/// Lists the `.json` files at any depth. It passes over hidden entries, such as `.git`.
fn record_files(folder: &Path) -> impl Iterator<Item = Result<DirEntry, ScanError>> {
    let is_visible = |entry: &DirEntry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let is_record = |entry: &DirEntry| {
        !entry.file_type().is_dir()
            && entry.path().extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json"))
            && NOT_RECORDS.iter().all(|name| entry.file_name() != *name)
    };
    let describe = move |error: walkdir::Error| ScanError::Folder {
        path: error.path().unwrap_or(folder).into(),
        source: error
            .into_io_error()
            .unwrap_or(io::Error::other("a link leads back to its own folder")),
    };
    let entries = WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
    let entries = entries.filter_entry(is_visible).map(move |entry| entry.map_err(describe));
    entries.filter(move |entry| entry.as_ref().map_or(true, is_record))
}

fn modified(path: &Path) -> Result<Timestamp, ReadError> {
    let read = || Timestamp::try_from(fs::metadata(path)?.modified()?).map_err(io::Error::other);
    read().map_err(|error| ReadError { path: path.into(), cause: ReadFault::Io(error) })
}

impl FeedRecords {
    /// Marks the components that this feed covers, and describes it if there are any.
    fn cover(self, name: &str, components: &mut Components<'_>) -> Option<Feed> {
        let mut is_used = false;
        for component in components.iter_mut() {
            if self.coverage.iter().any(|coverage| coverage.includes(component)) {
                component.feeds.insert(name.into());
                is_used = true;
            }
        }
        let listing: String = self.digests.iter().map(|digest| digest.hex() + "\n").collect();
        is_used.then(|| Feed::new(name.into(), Digest::of(listing), self.digests.len(), self.date))
    }
}

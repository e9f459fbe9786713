//! Measures the space that files take on their disk.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use walkdir::WalkDir;

/// The least that a file counts for, since an empty one still takes an inode and a name.
pub const SMALLEST_FILE: u64 = 4096;

/// Returns the bytes that `path` and all below it take. No link is followed, and a file that
/// vanishes meanwhile is passed over.
pub fn of_tree(path: &Path) -> u64 {
    let entries = WalkDir::new(path).follow_root_links(false).into_iter().flatten();
    entries
        .flat_map(|entry| entry.path().symlink_metadata())
        .map(|metadata| of_file(&metadata))
        .sum()
}

/// Returns the bytes that one file takes. Hard links share their file's blocks.
pub fn of_file(metadata: &Metadata) -> u64 {
    let names = if metadata.is_dir() { 1 } else { metadata.nlink().max(1) };
    (metadata.blocks().saturating_mul(512) / names).max(SMALLEST_FILE)
}

/// Returns a size as people read it, to about three digits.
pub fn rounded(bytes: u64) -> String {
    indicatif::HumanBytes(bytes).to_string()
}

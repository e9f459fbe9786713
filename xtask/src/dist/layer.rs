//! Packs files as a tar with no time, owner or order of its own.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use tar::{Builder, EntryType, Header};

/// The mode and contents of each entry of a tar, by path. A folder has no contents.
#[derive(Default)]
pub struct Layer(BTreeMap<PathBuf, (u32, Option<Vec<u8>>)>);

impl Layer {
    /// Adds a file, or with no contents a folder, and the folders above it.
    pub fn add(&mut self, path: &str, mode: u32, contents: impl Into<Option<Vec<u8>>>) {
        let path = Path::new(path.trim_start_matches('/'));
        for folder in path.ancestors().skip(1).filter(|folder| folder.file_name().is_some()) {
            self.0.entry(folder.into()).or_insert((0o755, None));
        }
        self.0.insert(path.into(), (mode, contents.into()));
    }

    pub fn to_tar(&self) -> io::Result<Vec<u8>> {
        let mut archive = Builder::new(Vec::new());
        for (path, (mode, contents)) in &self.0 {
            let mut header = Header::new_ustar();
            let bytes = contents.as_deref().unwrap_or_default();
            header.set_entry_type(if contents.is_some() {
                EntryType::Regular
            } else {
                EntryType::Directory
            });
            header.set_mode(*mode);
            header.set_uid(0);
            header.set_gid(0);
            header.set_mtime(0);
            header.set_size(bytes.len() as u64);
            archive.append_data(&mut header, path, bytes)?;
        }
        archive.into_inner()
    }
}

//! Packs a tree as a SquashFS file system whose bytes depend on nothing else.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use backhand::compression::{CompressionOptions, Compressor, Zstd};
use backhand::{FilesystemCompressor, FilesystemWriter, NodeHeader};

use super::tree::{DEFAULT_TIME, Kind, Tree};

/// Higher levels take many times as long, for a few percent.
const LEVEL: u32 = 9;

pub fn write(tree: &Tree, destination: &Path) -> Result<()> {
    let mut disk = FilesystemWriter::default();
    let options = CompressionOptions::Zstd(Zstd { compression_level: LEVEL });
    disk.set_compressor(FilesystemCompressor::new(Compressor::Zstd, Some(options))?);
    disk.set_emit_compression_options(false);
    // The writer would take two files for the same by a checksum that a package could forge.
    disk.set_no_duplicate_files(false);
    disk.set_root_mode(0o555);
    disk.set_time(DEFAULT_TIME);

    // The writer keeps its entries in this order, so each new one then goes at the end.
    let mut entries: Vec<_> = tree.entries().filter(|(path, _)| *path != "/").collect();
    entries.sort_by_key(|(path, _)| Path::new(*path));
    let header = |mode: u32, modified| NodeHeader::new(mode as u16 & 0o777, 0, 0, modified);
    for (path, entry) in entries {
        match &entry.kind {
            Kind::Folder => disk.push_dir(path, header(0o555, DEFAULT_TIME))?,
            Kind::Link(target) => disk.push_symlink(target, path, header(0o777, DEFAULT_TIME))?,
            Kind::File { mode, modified } => {
                disk.push_file_from_path(tree.on_host(path), path, header(*mode, *modified))?
            }
        }
    }
    let mut file = BufWriter::new(File::create(destination)?);
    disk.write(&mut file)?;
    Ok(file.flush()?)
}

#[cfg(test)]
mod tests {
    use ampoule_base::Digest;

    use ampoule_base::Architecture;

    use super::*;
    use crate::cache::Cache;

    /// If this fails after a crate was updated, that update changes the measurement of every image
    /// with a root disk, and `REVISION` must be raised.
    #[test]
    fn the_writers_bytes_are_pinned_and_read_back() {
        let cache = Cache::open(true).unwrap();
        let mut tree = Tree::new(&cache, Architecture::X86_64).unwrap();
        let text: String = (0..100_000).map(|number| (number * 7 % 5003).to_string()).collect();
        tree.add_bytes("/usr/bin/tool", 0o555, &text).unwrap();
        tree.add_bytes("/usr/bin-notes", 0o444, "short").unwrap();
        tree.add_link("/bin", "usr/bin").unwrap();
        let file = tempfile::NamedTempFile::new().unwrap();
        write(&tree, file.path()).unwrap();

        let disk = std::fs::read(file.path()).unwrap();
        let mut read = Vec::new();
        ampoule_admission::root_disk::for_each_entry(&disk, |entry| {
            read.push((entry.path, entry.contents.len()))
        })
        .unwrap();
        assert!(
            read.len() == 6 && read.contains(&("/usr/bin/tool".into(), text.len())),
            "{read:?}"
        );
        assert_eq!(
            Digest::of(disk).hex(),
            "f9512e6881aa13af819c8c6ddd12416061ab8247f1ea44acbb98b238de247ce1"
        );
    }
}

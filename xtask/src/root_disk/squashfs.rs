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

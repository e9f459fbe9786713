//! Packs the guest's root as a newc cpio with no time, owner or order of its own.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};

pub const RUNNER: &str = "/sbin/tool_runner";
pub const MOUNT_POINTS: [&str; 5] = ["/dev", "/input", "/output", "/proc", "/tmp"];

pub const FOLDER_MODE: u32 = 0o040_555;
/// The mode of `tool_runner`. It is root's alone, so the tool can neither read nor run it.
pub const RUNNER_MODE: u32 = 0o100_500;
pub const EXECUTABLE_MODE: u32 = 0o100_555;
pub const DATA_MODE: u32 = 0o100_444;

/// The mode and contents of each file, by absolute path.
pub type Files = BTreeMap<String, (u32, Vec<u8>)>;

/// Returns a cpio archive of `files`, the folders above them, and the mount points.
pub fn pack(files: &Files) -> Result<Vec<u8>> {
    let parents = files.keys().flat_map(|path| Path::new(path).ancestors().skip(1));
    let folders = parents.filter_map(Path::to_str).filter(|path| *path != "/").chain(MOUNT_POINTS);
    let mut entries: BTreeMap<_, _> = folders.map(|path| (path, (FOLDER_MODE, &[][..]))).collect();
    for (path, (mode, contents)) in files {
        ensure!(
            entries.insert(path, (*mode, contents)).is_none(),
            "{path} is both a file and a folder"
        );
    }

    let mut archive = Vec::new();
    for (inode, (path, (mode, contents))) in (1..).zip(entries) {
        let header =
            cpio::NewcBuilder::new(path.trim_start_matches('/')).ino(inode).mode(mode).nlink(1);
        let mut entry = header.write(archive, contents.len().try_into()?);
        entry.write_all(contents)?;
        archive = entry.finish()?;
    }
    Ok(cpio::newc::trailer(archive)?)
}

#[cfg(test)]
mod tests {
    use ampoule_base::Digest;

    use super::*;

    /// A change to this digest changes every image's measurement.
    #[test]
    fn the_packers_bytes_are_pinned() {
        let files = Files::from([
            ("/usr/share/data".into(), (DATA_MODE, b"data".to_vec())),
            ("/bin/tool".into(), (EXECUTABLE_MODE, b"a tool".to_vec())),
        ]);
        assert_eq!(
            Digest::of(pack(&files).unwrap()).hex(),
            "77a5385efcec02c13dde1f7996b2ed06d0496255cb8d87555a06974550352a81"
        );
    }
}

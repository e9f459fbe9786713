//! Moves files from `/output` to the host.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ampoule_protocol::{Bytes, Frame, FromGuest, MAX_CHUNK};

use crate::work_areas::OUTPUT;

/// Sends the regular files if they are `wanted`, and returns how many entries stayed behind.
///
/// Every other process must be dead, so that no entry changes between its check and its opening.
pub fn send_outputs(channel: &mut File, wanted: bool) -> io::Result<u32> {
    let mut unsent = 0;
    let mut folders = vec![PathBuf::new()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(Path::new(OUTPUT).join(&folder))? {
            let entry = entry?;
            let path = folder.join(entry.file_name());
            let kind = entry.file_type()?;
            if kind.is_dir() {
                folders.push(path);
            } else if kind.is_file() && wanted {
                send_file(channel, &path, File::open(entry.path())?)?;
            } else {
                unsent += 1;
            }
        }
    }
    Ok(unsent)
}

fn send_file(channel: &mut File, path: &Path, mut file: File) -> io::Result<()> {
    let path = Bytes::from(path.as_os_str().as_bytes());
    FromGuest::OutputFile { path, size: file.metadata()?.len() }.write_to(channel)?;
    let mut buffer = vec![0; MAX_CHUNK];
    while let length @ 1.. = file.read(&mut buffer)? {
        FromGuest::FileData(Bytes::from(&buffer[..length])).write_to(channel)?;
    }
    Ok(())
}

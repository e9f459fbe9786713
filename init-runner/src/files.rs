//! Moves files from `/output` to the host.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use ampoule_protocol::{Bytes, Frame, FromGuest, MAX_CHUNK};

use crate::work_areas::OUTPUT;

/// The files that have been sent, each with the inode, size and time that it then had.
#[derive(Default)]
pub struct SentFiles(BTreeMap<PathBuf, (u64, u64, i64, i64)>);

impl SentFiles {
    /// Sends the regular files that are new or changed, if they are `wanted`, and returns how many
    /// entries stayed behind.
    ///
    /// An MCP server is still running, and can change an entry meanwhile. It thereby spoils only its
    /// own output, since the guest holds nothing that is not the same caller's.
    pub fn send_changed(&mut self, channel: &mut File, wanted: bool) -> io::Result<u32> {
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
                    self.send_if_changed(channel, path)?;
                } else {
                    unsent += 1;
                }
            }
        }
        Ok(unsent)
    }

    fn send_if_changed(&mut self, channel: &mut File, path: PathBuf) -> io::Result<()> {
        let mut options = File::options();
        options.read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
        let file = match options.open(Path::new(OUTPUT).join(&path)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            opened => opened?,
        };
        let status = file.metadata()?;
        let version = (status.ino(), status.len(), status.mtime(), status.mtime_nsec());
        let name = Bytes::from(path.as_os_str().as_bytes());
        if self.0.insert(path, version) == Some(version) {
            return Ok(());
        }
        FromGuest::OutputFile { path: name, size: status.len() }.write_to(channel)?;
        let mut contents = file.take(status.len());
        let mut buffer = vec![0; MAX_CHUNK];
        while let length @ 1.. = contents.read(&mut buffer)? {
            FromGuest::FileData(Bytes::from(&buffer[..length])).write_to(channel)?;
        }
        Ok(())
    }
}

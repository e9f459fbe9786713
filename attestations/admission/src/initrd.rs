//! Lists an initrd, refusing anything that the kernel would read differently.

use std::io;
use std::io::Read;

use ampoule_base::Digest;
use rustix::fs::FileType;

use crate::statement::audit::AuditedFile;

const HEADER_BYTES: usize = 110;
const NAME_LENGTH_FIELD: std::ops::Range<usize> = 94..102;
const MAX_NAME_BYTES: usize = 4096;

/// One file, folder or other node in an initrd.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    /// The name that the archive gives it, with a `/` put in front.
    pub path: String,
    /// The type and permissions, as in `stat`.
    pub mode: u32,
    /// The user ID and the group ID.
    pub owner: (u32, u32),
    /// The number of hard links.
    pub links: u32,
    /// The file's bytes, or a symbolic link's target.
    pub contents: Vec<u8>,
}

impl Entry {
    /// Returns the entry's file type.
    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode)
    }

    /// Returns whether it is a regular file with any execute bit set.
    pub fn is_executable(&self) -> bool {
        self.kind().is_file() && self.mode & 0o111 != 0
    }
}

/// Reads every entry of one newc cpio archive, and fails if anything but zeros follows it.
pub fn entries(mut archive: &[u8]) -> io::Result<Vec<Entry>> {
    let invalid = |cause| io::Error::new(io::ErrorKind::InvalidData, cause);
    let mut entries = Vec::new();
    loop {
        // The cpio crate would allocate whatever length the header claims.
        let name_length =
            archive.get(NAME_LENGTH_FIELD).and_then(|field| str::from_utf8(field).ok());
        let name_length = name_length.and_then(|field| usize::from_str_radix(field, 16).ok());
        let name = name_length.filter(|length| (2..=MAX_NAME_BYTES).contains(length));
        let name = name.and_then(|length| archive.get(HEADER_BYTES..HEADER_BYTES + length - 1));
        if name.is_none_or(|name| name.contains(&0)) {
            return Err(invalid("it is not a whole newc cpio archive"));
        }

        let mut reader = cpio::NewcReader::new(archive)?;
        let header = reader.entry().clone();
        let mut contents = Vec::new();
        if reader.read_to_end(&mut contents)? != header.file_size() as usize {
            return Err(invalid("its last file is cut short"));
        }
        archive = reader.finish()?;
        if header.is_trailer() {
            // The kernel goes on to unpack a second archive, which could hold anything.
            if header.mode() & !0o777 != 0
                || !contents.is_empty()
                || archive.iter().any(|&byte| byte != 0)
            {
                return Err(invalid("it has data after its trailer"));
            }
            return Ok(entries);
        }
        entries.push(Entry {
            path: format!("/{}", header.name()),
            mode: header.mode(),
            owner: (header.uid(), header.gid()),
            links: header.nlink(),
            contents,
        });
    }
}

/// Describes the regular files among `entries`, executables first.
pub fn files(entries: &[Entry]) -> Vec<AuditedFile> {
    let describe = |entry: &Entry| AuditedFile {
        path: entry.path.clone(),
        executable: entry.is_executable(),
        size: entry.contents.len() as u64,
        digest: Digest::of(&entry.contents),
    };
    let mut files: Vec<_> =
        entries.iter().filter(|entry| entry.kind().is_file()).map(describe).collect();
    files.sort_by_key(|file| !file.executable);
    files
}

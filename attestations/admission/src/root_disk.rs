//! Lists a root disk, which is a SquashFS file system.

use std::io;
use std::io::{Cursor, Read};
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, SystemTime};

use backhand::{FilesystemReader, InnerNode};
use rustix::fs::FileType;

use crate::initrd::Entry;
use crate::limits;

/// Calls `visit` with each entry of `disk`, folders before what they hold.
///
/// An entry comes with the time of its last change, and without its contents. Those, or a link's
/// target, are in the reader beside it, so that no file needs to be in memory whole.
pub fn walk(
    disk: &[u8],
    mut visit: impl FnMut(Entry, SystemTime, &mut dyn Read) -> io::Result<()>,
) -> io::Result<()> {
    let invalid = |cause: String| io::Error::new(io::ErrorKind::InvalidData, cause);
    let files = FilesystemReader::from_reader(Cursor::new(disk))?;
    let sizes = files.files().map(|node| match &node.inner {
        InnerNode::File(file) => file.file_len() as u64,
        _ => 0,
    });
    if sizes.fold(0, u64::saturating_add) > limits::ROOT_CONTENTS.bytes() {
        return Err(invalid(format!("its files are over the limit of {}", limits::ROOT_CONTENTS)));
    }
    if files.files().count() > limits::ROOT_ENTRIES {
        return Err(invalid(format!("it has more than {} entries", limits::ROOT_ENTRIES)));
    }

    for node in files.files() {
        let path = node.fullpath.to_str().ok_or_else(|| invalid("a name is not UTF-8".into()))?;
        let (kind, mut contents): (_, Box<dyn Read>) = match &node.inner {
            InnerNode::File(file) => {
                let reader = files.file(file).reader_checked()?;
                (FileType::RegularFile, Box::new(reader.take(file.file_len() as u64)))
            }
            InnerNode::Symlink(link) => {
                (FileType::Symlink, Box::new(link.link.as_os_str().as_bytes()))
            }
            InnerNode::Dir(_) => (FileType::Directory, Box::new(io::empty())),
            InnerNode::CharacterDevice(_) => (FileType::CharacterDevice, Box::new(io::empty())),
            InnerNode::BlockDevice(_) => (FileType::BlockDevice, Box::new(io::empty())),
            InnerNode::NamedPipe => (FileType::Fifo, Box::new(io::empty())),
            InnerNode::Socket => (FileType::Socket, Box::new(io::empty())),
        };
        let entry = Entry {
            path: path.into(),
            mode: kind.as_raw_mode() | u32::from(node.header.permissions & 0o7777),
            owner: (node.header.uid, node.header.gid),
            links: 1,
            contents: Vec::new(),
        };
        let modified = SystemTime::UNIX_EPOCH + Duration::from_secs(node.header.mtime.into());
        visit(entry, modified, &mut contents)?;
    }
    Ok(())
}

/// Does what [`walk`] does, with each entry's contents in the entry.
pub fn for_each_entry(disk: &[u8], mut visit: impl FnMut(Entry)) -> io::Result<()> {
    walk(disk, |mut entry, _, contents| {
        contents.read_to_end(&mut entry.contents)?;
        visit(entry);
        Ok(())
    })
}

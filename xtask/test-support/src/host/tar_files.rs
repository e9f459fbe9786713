//! Makes tar archives with any kind of member, under any name.

use tar::EntryType;

/// One member of an archive.
#[derive(Clone, Copy)]
pub enum Member<'a> {
    /// A file with its mode and its contents.
    File(u32, &'a [u8]),
    Folder,
    Link(&'a str),
    HardLink(&'a str),
    Device,
}

/// Packs `members` under their names as they are, even if those climb out of the archive.
pub fn tar_of<'a>(members: impl IntoIterator<Item = (&'a str, Member<'a>)>) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, member) in members {
        let (kind, mode, contents, target) = match member {
            Member::File(mode, contents) => (EntryType::Regular, mode, contents, ""),
            Member::Folder => (EntryType::Directory, 0o755, &[][..], ""),
            Member::Link(target) => (EntryType::Symlink, 0o777, &[][..], target),
            Member::HardLink(target) => (EntryType::Link, 0o644, &[][..], target),
            Member::Device => (EntryType::Char, 0o666, &[][..], ""),
        };
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(contents.len() as u64);
        header.set_cksum();
        archive.append(&header, contents).unwrap();
    }
    archive.into_inner().unwrap()
}

//! `image.tar.zst`: a few regular files in a zstd-compressed tar.

mod frames;
mod member;

use std::io;
use std::io::Read;
use std::sync::{Arc, OnceLock};

use ampoule_base::Size;
use ampoule_base::text::excerpt;

use self::frames::Frames;
pub use self::member::Member;
use self::member::PackedImage;
use crate::initrd::{self, Entry};
use crate::{Manifest, limits, root_disk};

/// The names of an image's members, in packing order. A WebAssembly image has only the first and
/// the last.
pub const MEMBERS: [&str; 4] = ["manifest.json", "kernel", "kernel.config", "initrd"];
/// The name of the member that follows those, exactly if the manifest has a root disk.
pub const ROOT_MEMBER: &str = "root";
/// The bound on the zeros after an archive's end. Tar programs pad it to a whole record.
const MAX_PADDING: u64 = 64 << 10;

/// What an image holds. Having this proves nothing: a back end wants a [`crate::VerifiedImage`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Contents {
    /// What the image is, and the most that its tool may do.
    pub manifest: Manifest,
    /// The kernel, which is present exactly if the manifest has `boot`.
    pub kernel: Option<Member>,
    /// The kernel's configuration, which is present exactly if the kernel is.
    pub kernel_config: Option<Member>,
    /// The files that the kernel starts with, as a cpio archive. Without `root`, they are all the
    /// guest's files.
    pub initrd: Member,
    /// The guest's root disk, which is a SquashFS file system.
    pub root: Option<Member>,
}

impl Contents {
    /// Calls `visit` with each entry of the initrd, and then with each of the root disk.
    pub fn for_each_entry(&self, mut visit: impl FnMut(Entry)) -> io::Result<()> {
        initrd::entries(&self.initrd.to_vec()?)?.into_iter().for_each(&mut visit);
        let Some(root) = &self.root else { return Ok(()) };
        root_disk::for_each_entry(&root.to_vec()?, visit)
    }
}

/// Why some bytes are not a well-formed image.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ArchiveFault {
    /// The bytes cannot be read as a zstd-compressed tar, for this reason.
    #[error("it is not a whole zstd-compressed tar: {0}")]
    Corrupt(String),
    /// The archive has a member of this name, which such an image may not have.
    #[error("it has an unknown member, `{0}`")]
    UnknownMember(String),
    /// The archive holds this member twice.
    #[error("it holds {0} twice")]
    RepeatedMember(&'static str),
    /// The archive lacks this member.
    #[error("it lacks {0}")]
    MissingMember(&'static str),
    /// This member is not a regular file.
    #[error("its {0} is not a regular file")]
    NotAFile(&'static str),
    /// Something other than a little padding follows the last member.
    #[error("it has data after its last member")]
    TrailingData,
    /// The manifest or the whole archive, as the text says, unpacks to more than this limit.
    #[error("{0} unpacks to more than the limit of {1}")]
    TooLarge(&'static str, Size),
    /// The manifest is invalid, for this reason.
    #[error("its manifest is invalid: {0}")]
    Manifest(String),
}

impl From<io::Error> for ArchiveFault {
    fn from(error: io::Error) -> Self {
        Self::Corrupt(excerpt(error.to_string()))
    }
}

/// Opens an image that nobody has signed yet, as the builder's audit must.
#[cfg(feature = "sign")]
pub fn unpack_unverified(image: &[u8]) -> Result<Contents, ArchiveFault> {
    let contents = unpack(&Arc::new(image.to_vec()))?;
    contents.initrd.image.check_frames()?;
    Ok(contents)
}

/// Checks the whole archive's structure, and decompresses no more than that needs.
pub(crate) fn unpack(image: &Arc<Vec<u8>>) -> Result<Contents, ArchiveFault> {
    let mut archive = tar::Archive::new(Frames::new(image));
    // Each member's offset and length, in the order of `names`.
    let mut places = [None; 5];
    let names: Vec<_> = MEMBERS.into_iter().chain([ROOT_MEMBER]).collect();
    let mut manifest = Vec::new();
    let mut room = limits::UNPACKED_IMAGE.bytes();

    // Entries are read raw, so a long-name or pax header is an unknown member and is never obeyed.
    for entry in archive.entries_with_seek()?.raw(true) {
        let mut entry = entry?;
        let path = entry.path_bytes().into_owned();
        let index = names.iter().position(|name| name.as_bytes() == path);
        let index = index.ok_or_else(|| ArchiveFault::UnknownMember(excerpt(&path)))?;
        let name = names[index];
        let size = entry.size();
        if !entry.header().entry_type().is_file() {
            return Err(ArchiveFault::NotAFile(name));
        }
        if places[index].is_some() {
            return Err(ArchiveFault::RepeatedMember(name));
        }
        if index == 0 && size > limits::MCP_MANIFEST.bytes() {
            return Err(ArchiveFault::TooLarge("its manifest", limits::MCP_MANIFEST));
        }
        if name != ROOT_MEMBER {
            let too_large = ArchiveFault::TooLarge("it", limits::UNPACKED_IMAGE);
            room = room.checked_sub(size).ok_or(too_large)?;
        } else if size > limits::IMAGE.bytes() {
            return Err(ArchiveFault::TooLarge("its root disk", limits::IMAGE));
        }
        if index == 0 {
            entry.read_to_end(&mut manifest)?;
        }
        places[index] = Some((entry.raw_file_position(), size));
    }

    let mut padding = Vec::new();
    archive.into_inner().take(MAX_PADDING).read_to_end(&mut padding)?;
    if padding.len() as u64 == MAX_PADDING || padding.iter().any(|&byte| byte != 0) {
        return Err(ArchiveFault::TrailingData);
    }

    // Twice the limit leaves room for headers and padding.
    let bound = 2 * limits::UNPACKED_IMAGE.bytes() + places[4].map_or(0, |(_, length)| length);
    let packed =
        Arc::new(PackedImage { bytes: image.clone(), bound, frames_checked: OnceLock::new() });
    let take = |index: usize| {
        let name = names[index];
        let (offset, length) = places[index].ok_or(ArchiveFault::MissingMember(name))?;
        Ok(Member { name, image: packed.clone(), offset, length, sealed: OnceLock::new() })
    };
    let manifest = read_manifest(&take(0).map(|_: Member| manifest)?)?;
    let only_if = |is_due, index| match (take(index), is_due) {
        (member, true) => member.map(Some),
        (Ok(_), false) => Err(ArchiveFault::UnknownMember(names[index].into())),
        (Err(_), false) => Ok(None),
    };
    let kernel = only_if(manifest.boot.is_some(), 1)?;
    let kernel_config = only_if(manifest.boot.is_some(), 2)?;
    let root = only_if(manifest.has_root_disk(), 4)?;
    Ok(Contents { manifest, kernel, kernel_config, initrd: take(3)?, root })
}

/// Reads a manifest, which only an MCP server's listing can take past the usual limit.
fn read_manifest(json: &[u8]) -> Result<Manifest, ArchiveFault> {
    let manifest =
        Manifest::from_json(json).map_err(|error| ArchiveFault::Manifest(error.to_string()))?;
    if manifest.mcp.is_none() && json.len() as u64 > limits::MANIFEST.bytes() {
        return Err(ArchiveFault::TooLarge("its manifest", limits::MANIFEST));
    }
    Ok(manifest)
}

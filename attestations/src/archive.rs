//! `image.tar.zst`: a few regular files in a zstd-compressed tar.

pub use ampoule_admission::archive::{ArchiveFault, MEMBERS, Member};

use crate::Manifest;

/// What an image holds. Having this proves nothing, since only a [`crate::VerifiedImage`] can run.
#[derive(Debug)]
pub struct Contents {
    /// What the image is, and the most that its tool may do.
    pub manifest: Manifest,
    /// The kernel, which is present exactly if the manifest has `boot`.
    pub kernel: Option<Member>,
    /// The kernel's configuration, which is present exactly if the kernel is.
    pub kernel_config: Option<Member>,
    /// The guest's root, as a cpio archive.
    pub initrd: Member,
}

/// Opens an image that nobody has signed yet, as a builder's audit must.
#[cfg(feature = "sign")]
pub fn unpack_unverified(image: &[u8]) -> Result<Contents, ArchiveFault> {
    let contents = ampoule_admission::archive::unpack_unverified(image)?;
    Ok(Contents {
        manifest: Manifest::try_from(&contents.manifest)?,
        kernel: contents.kernel,
        kernel_config: contents.kernel_config,
        initrd: contents.initrd,
    })
}

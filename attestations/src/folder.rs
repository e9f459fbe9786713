//! An image folder: `image.tar.zst`, and the bundles that vouch for it.

use std::path::Path;

pub use ampoule_admission::candidate::{BUNDLE_SUFFIX, BundleFile, IMAGE_FILE};
use ampoule_base::Digest;
use ampoule_base::files::{ReadError, ReadFault};
pub use ampoule_store::folder::is_bundle_name;

use crate::Refusal;

/// An image and its bundles, read once. None of it is trusted yet.
#[derive(Debug, Clone)]
pub struct Candidate(ampoule_admission::Candidate);

/// Why an image folder could not be read.
#[derive(Debug, thiserror::Error)]
pub enum FolderError {
    /// The folder or its image file cannot be read.
    #[error("{0}\n  hint: name the folder that holds {IMAGE_FILE}, such as dist/jq")]
    Unreadable(ReadError),
    /// The folder is over a limit on the image's size or on the number of bundles.
    #[error(transparent)]
    Refused(Refusal),
}

impl Candidate {
    /// Measures `image`, and keeps it with its bundles.
    pub fn new(image: Vec<u8>, bundles: Vec<BundleFile>) -> Self {
        Self(ampoule_admission::Candidate::new(image, bundles))
    }

    /// Reads the image and the bundles in `folder`.
    pub fn read(folder: &Path) -> Result<Self, FolderError> {
        Ok(Self(ampoule_store::folder::read(folder)?))
    }

    /// Returns the SHA-256 of the image's bytes.
    pub fn measurement(&self) -> Digest {
        self.0.measurement()
    }

    /// Returns the image's bytes.
    pub fn image(&self) -> &[u8] {
        self.0.image()
    }

    /// Returns the bundles that came with the image.
    pub fn bundles(&self) -> &[BundleFile] {
        self.0.bundles()
    }
}

impl From<ampoule_admission::Candidate> for Candidate {
    fn from(candidate: ampoule_admission::Candidate) -> Self {
        Self(candidate)
    }
}

impl AsRef<ampoule_admission::Candidate> for Candidate {
    fn as_ref(&self) -> &ampoule_admission::Candidate {
        &self.0
    }
}

impl From<ampoule_store::FolderError> for FolderError {
    fn from(error: ampoule_store::FolderError) -> Self {
        match error {
            ampoule_store::FolderError::Unreadable(error) => Self::Unreadable(error),
            ampoule_store::FolderError::Refused(refusal) => Self::Refused(refusal.into()),
            other => {
                let cause = ReadFault::Io(std::io::Error::other(other));
                Self::Unreadable(ReadError { path: IMAGE_FILE.into(), cause })
            }
        }
    }
}

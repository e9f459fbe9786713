//! An image and the bundles that came with it, before anything about them is trusted.

use std::sync::{Arc, OnceLock};

use ampoule_base::Digest;

use crate::archive::{self, ArchiveFault, Contents};
pub use crate::file_names::{BUNDLE_SUFFIX, IMAGE_FILE};
use crate::verified_bundles::VerifiedBundles;

/// An image and its bundles, read once. None of it is trusted yet.
///
/// It remembers its members and which signatures verified, so judging it again takes little time.
/// It never remembers a verdict.
#[derive(Debug, Clone)]
pub struct Candidate {
    image: Arc<Vec<u8>>,
    measurement: Digest,
    bundles: Vec<BundleFile>,
    contents: Arc<OnceLock<Result<Arc<Contents>, ArchiveFault>>>,
    pub(crate) verified_bundles: Arc<VerifiedBundles>,
}

/// One file that came with an image and should hold a Sigstore bundle.
#[derive(Debug, Clone)]
pub struct BundleFile {
    /// The file's name. It is for messages only, and carries no trust.
    pub name: String,
    /// The bytes, or why they could not be read.
    pub contents: Result<Vec<u8>, String>,
}

impl Candidate {
    /// Measures `image`, and keeps it with its bundles.
    pub fn new(image: Vec<u8>, bundles: Vec<BundleFile>) -> Self {
        Self {
            measurement: Digest::of(&image),
            image: Arc::new(image),
            bundles,
            contents: Arc::default(),
            verified_bundles: Arc::default(),
        }
    }

    /// Returns the same image with `more` bundles after its own.
    #[must_use]
    pub fn with_bundles(&self, more: impl IntoIterator<Item = BundleFile>) -> Self {
        let mut candidate = self.clone();
        candidate.bundles.extend(more);
        candidate
    }

    /// Returns the same image with `bundles` in place of its own.
    #[must_use]
    pub fn with_only_bundles(&self, bundles: Vec<BundleFile>) -> Self {
        Self {
            image: self.image.clone(),
            measurement: self.measurement,
            bundles,
            contents: self.contents.clone(),
            verified_bundles: self.verified_bundles.clone(),
        }
    }

    /// Opens the image, once. Only an image with a trusted signature may be opened.
    pub(crate) fn unpack(&self) -> Result<Arc<Contents>, ArchiveFault> {
        self.contents.get_or_init(|| archive::unpack(&self.image).map(Arc::new)).clone()
    }

    /// Returns the SHA-256 of the image's bytes.
    pub fn measurement(&self) -> Digest {
        self.measurement
    }

    /// Returns the image's bytes.
    pub fn image(&self) -> &[u8] {
        &self.image
    }

    /// Returns the bundles that came with the image.
    pub fn bundles(&self) -> &[BundleFile] {
        &self.bundles
    }
}

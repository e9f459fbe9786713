//! An image and the bundles that came with it, before anything about them is trusted.

use std::sync::Arc;

use ampoule_base::Digest;

/// The name of the image's file in an image folder.
pub const IMAGE_FILE: &str = "image.tar.zst";
/// The ending of a bundle's file name in an image folder.
pub const BUNDLE_SUFFIX: &str = ".sigstore.json";

/// An image and its bundles, read once. None of it is trusted yet.
#[derive(Debug, Clone)]
pub struct Candidate {
    pub(crate) image: Arc<Vec<u8>>,
    measurement: Digest,
    bundles: Vec<BundleFile>,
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
        Self { measurement: Digest::of(&image), image: Arc::new(image), bundles }
    }

    /// Returns the same image with `more` bundles after its own.
    #[must_use]
    pub fn with_bundles(&self, more: impl IntoIterator<Item = BundleFile>) -> Self {
        let mut candidate = self.clone();
        candidate.bundles.extend(more);
        candidate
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

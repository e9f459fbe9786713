//! An image and the bundles that came with it, before anything about them is trusted.

use std::sync::Arc;

use ampoule_base::Digest;

pub const IMAGE_FILE: &str = "image.tar.zst";
pub const BUNDLE_SUFFIX: &str = ".sigstore.json";

/// An image and its bundles, read once. None of it is trusted yet.
#[derive(Debug, Clone)]
pub struct Candidate {
    pub(crate) image: Arc<Vec<u8>>,
    measurement: Digest,
    bundles: Vec<BundleFile>,
}

#[derive(Debug, Clone)]
pub struct BundleFile {
    /// For messages only: a name carries no trust.
    pub name: String,
    /// The bytes, or why they could not be read.
    pub contents: Result<Vec<u8>, String>,
}

impl Candidate {
    pub fn new(image: Vec<u8>, bundles: Vec<BundleFile>) -> Self {
        Self { measurement: Digest::of(&image), image: Arc::new(image), bundles }
    }

    /// The SHA-256 of the image's bytes.
    pub fn measurement(&self) -> Digest {
        self.measurement
    }

    pub fn image(&self) -> &[u8] {
        &self.image
    }

    pub fn bundles(&self) -> &[BundleFile] {
        &self.bundles
    }
}

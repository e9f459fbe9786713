//! An image folder: `image.tar.zst`, and the bundles that vouch for it.

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::files::{self, ReadError, ReadFault};
use crate::text::printable_path;
use crate::{Digest, Refusal, limits};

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

#[derive(Debug, thiserror::Error)]
pub enum FolderError {
    #[error("{0}\n  hint: name the folder that holds {IMAGE_FILE}, such as dist/jq")]
    Unreadable(ReadError),
    #[error(transparent)]
    Refused(Refusal),
}

impl Candidate {
    pub fn new(image: Vec<u8>, bundles: Vec<BundleFile>) -> Self {
        Self { measurement: Digest::of(&image), image: Arc::new(image), bundles }
    }

    pub fn read(folder: &Path) -> Result<Self, FolderError> {
        let image = files::read_regular(&folder.join(IMAGE_FILE), limits::IMAGE);
        let image = image.map_err(|error| match error.cause {
            ReadFault::TooLarge(limit) => FolderError::Refused(Refusal::ImageTooLarge { limit }),
            _ => FolderError::Unreadable(error),
        })?;
        let paths = bundle_paths(folder).map_err(|error| {
            FolderError::Unreadable(ReadError { path: folder.into(), cause: ReadFault::Io(error) })
        })?;
        if paths.len() > limits::BUNDLES_PER_IMAGE {
            let limit = limits::BUNDLES_PER_IMAGE;
            return Err(FolderError::Refused(Refusal::TooManyBundles { limit }));
        }
        let bundles = paths.iter().map(|path| BundleFile {
            name: printable_path(path.file_name().unwrap_or_default()),
            contents: files::read_regular(path, limits::BUNDLE).map_err(|e| e.cause.to_string()),
        });
        Ok(Self::new(image, bundles.collect()))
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

pub fn is_bundle_name(name: &OsStr) -> bool {
    name.as_encoded_bytes().ends_with(BUNDLE_SUFFIX.as_bytes())
}

/// Stops one past the limit, so that a huge folder costs no more memory than a full one.
fn bundle_paths(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?
        .filter(|entry| entry.as_ref().map_or(true, |entry| is_bundle_name(&entry.file_name())))
        .take(limits::BUNDLES_PER_IMAGE + 1)
        .map(|entry| Ok(entry?.path()))
        .collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

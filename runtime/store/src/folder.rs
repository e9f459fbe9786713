//! Reads an image folder: `image.tar.zst`, and the bundles that vouch for it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{fs, io};

use ampoule_admission::candidate::{BUNDLE_SUFFIX, BundleFile, IMAGE_FILE};
use ampoule_admission::{Candidate, Refusal, limits};
use ampoule_base::files::{self, ReadError, ReadFault};
use ampoule_base::text::printable_path;

/// Why an image folder could not be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FolderError {
    /// The folder or its image file cannot be read.
    #[error("{0}\n  hint: name the folder that holds {IMAGE_FILE}, such as dist/jq")]
    Unreadable(#[source] ReadError),
    /// The folder is over a limit on the image's size or on the number of bundles.
    #[error(transparent)]
    Refused(Refusal),
}

/// Reads the image and the bundles in `folder` into memory, once. None of it is trusted yet.
pub fn read(folder: &Path) -> Result<Candidate, FolderError> {
    let image = files::read_regular(&folder.join(IMAGE_FILE), limits::IMAGE);
    let image = image.map_err(|error| match error.cause {
        ReadFault::TooLarge(limit) => FolderError::Refused(Refusal::ImageTooLarge { limit }),
        _ => FolderError::Unreadable(error),
    })?;
    Ok(Candidate::new(image, read_bundles(folder)?))
}

/// Reads the bundles in `folder`. One that cannot be read comes with the reason.
pub(crate) fn read_bundles(folder: &Path) -> Result<Vec<BundleFile>, FolderError> {
    let paths = bundle_paths(folder).map_err(|error| {
        FolderError::Unreadable(ReadError { path: folder.into(), cause: ReadFault::Io(error) })
    })?;
    if paths.len() > limits::BUNDLES_PER_IMAGE {
        let limit = limits::BUNDLES_PER_IMAGE;
        return Err(FolderError::Refused(Refusal::TooManyBundles { limit }));
    }
    let bundles = paths.iter().map(|path| BundleFile {
        name: printable_path(path.file_name().unwrap_or_default()),
        contents: files::read_regular(path, limits::BUNDLE)
            .map_err(|error| error.cause.to_string()),
    });
    Ok(bundles.collect())
}

/// Returns whether a file of this name is read as a bundle.
pub fn is_bundle_name(name: &OsStr) -> bool {
    name.as_encoded_bytes().ends_with(BUNDLE_SUFFIX.as_bytes())
}

/// Lists the bundles in `folder`. It stops one past the limit, so that a huge folder costs no more
/// memory than a full one.
fn bundle_paths(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?
        .filter(|entry| entry.as_ref().map_or(true, |entry| is_bundle_name(&entry.file_name())))
        .take(limits::BUNDLES_PER_IMAGE + 1)
        .map(|entry| Ok(entry?.path()))
        .collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

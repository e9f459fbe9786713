//! `tools/NAME.json`, which lists one tool's images and marks the current one for each architecture.

use std::path::Path;
use std::{fs, io};

use ampoule_admission::manifest::Platform;
use ampoule_base::files::failed_to;
use ampoule_base::{Architecture, Digest, files};
use serde::{Deserialize, Serialize};

use super::{MAX_INDEX, StoredImage};
use crate::StoreError;

/// The format of a list whose images all run on x86-64. At most one of them is current.
const FIRST_FORMAT: u32 = 1;
/// The format of any other list. An earlier release could take the wrong image from it.
const FORMAT: u32 = 2;

/// A stored image, and what it was built for.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StoreEntry {
    /// The image.
    #[serde(flatten)]
    pub image: StoredImage,
    /// Its platform. The first release recorded none, and ran only on x86-64.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub platform: Option<Platform>,
}

impl StoreEntry {
    /// Returns the architecture for which its tool's name can point at this image.
    pub fn architecture(&self) -> Architecture {
        self.platform.map_or(Architecture::X86_64, architecture_for)
    }
}

/// Returns the architecture for which a name can point at an image of `platform`. WebAssembly counts
/// as this host's alone, so that it never takes the place of another's image, nor that one its place.
pub(super) fn architecture_for(platform: Platform) -> Architecture {
    platform.architecture().or(Architecture::of_host()).unwrap_or(Architecture::X86_64)
}

/// One tool's images, oldest first.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Index {
    format: u32,
    pub images: Vec<StoreEntry>,
}

impl Index {
    /// Reads the list at `path`, which is empty if there is no file.
    pub fn read(path: &Path) -> Result<Self, StoreError> {
        match files::read_regular(path, MAX_INDEX) {
            Err(error) if error.is_not_found() => Ok(Self::default()),
            read => match serde_json::from_slice(&read?) {
                Ok(index @ Self { format: FIRST_FORMAT..=FORMAT, .. }) => Ok(index),
                _ => Err(StoreError::Damaged(path.into())),
            },
        }
    }

    /// Writes the list to `path`, or removes that file if the list is empty.
    pub fn write(mut self, path: &Path) -> Result<(), StoreError> {
        if self.images.is_empty() {
            return Ok(fs::remove_file(path).map_err(|error| failed_to("remove", path, &error))?);
        }
        let mut architectures =
            self.images.iter().filter_map(|entry| entry.platform?.architecture());
        let is_first = architectures.all(|architecture| architecture == Architecture::X86_64);
        self.format = if is_first { FIRST_FORMAT } else { FORMAT };
        let json = serde_json::to_vec_pretty(&self).map_err(io::Error::other)?;
        Ok(files::write_atomically(path, &json)?)
    }

    /// Returns the images for `architecture`.
    pub fn images_for(&self, architecture: Architecture) -> Vec<StoredImage> {
        let entries = self.images.iter().filter(|entry| entry.architecture() == architecture);
        entries.map(|entry| entry.image.clone()).collect()
    }

    /// Makes `target` the current image for `architecture`, or leaves that with none.
    pub fn point_at(&mut self, architecture: Architecture, target: Option<Digest>) {
        for entry in &mut self.images {
            let is_target = Some(entry.image.measurement) == target;
            if is_target || entry.architecture() == architecture {
                entry.image.current = is_target;
            }
        }
    }
}

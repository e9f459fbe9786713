//! A tag that names one image for each of several platforms, through an OCI index.
//!
//! A tag with only an x86-64 or a WebAssembly image names that image's manifest directly, which is
//! all that the first release can pull.

use ampoule_admission::manifest::Platform;
use ampoule_base::Architecture;
use ampoule_base::text::{excerpt, list};

use super::artifact::ImageArtifact;
use super::oci::{Descriptor, Index, OciPlatform};
use super::repository::Repository;
use crate::download::RemoteError;

/// What a tag or a digest names in a repository.
pub(super) enum Tagged {
    One(Box<ImageArtifact>),
    Several(Index),
}

impl Tagged {
    pub fn from_json(json: &[u8]) -> Result<Self, RemoteError> {
        match Index::from_json(json) {
            Some(index) => Ok(Self::Several(index)),
            None => Ok(Self::One(ImageArtifact::from_json(json)?.into())),
        }
    }

    /// Returns the manifest that a new image for `platform` would take the place of.
    pub fn rival_of(&self, platform: Platform) -> Option<Descriptor> {
        match self {
            Self::One(artifact) => Some(artifact.subject.clone()),
            Self::Several(index) => entry_for(index, platform.architecture()?),
        }
    }
}

/// Returns the index for a tag that named `old`, and is now to name `manifest` for `platform`. There
/// is none if the tag can name that manifest directly.
pub(super) fn index_with(
    old: Option<Tagged>,
    manifest: &Descriptor,
    platform: Platform,
) -> Option<Index> {
    let labelled = |manifest: &Descriptor, architecture| {
        let mut labelled = manifest.clone();
        labelled.platform = Some(OciPlatform::linux(architecture));
        labelled
    };
    let architecture = platform.architecture()?;
    let mut index = Index::default();
    match old {
        Some(Tagged::Several(old)) => index = old,
        _ if architecture == Architecture::X86_64 => return None,
        Some(Tagged::One(old)) => index.push(&labelled(&old.subject, Architecture::X86_64)),
        None => {}
    }
    let new = labelled(manifest, architecture);
    index.remove(|old| old.platform == new.platform || old.digest == new.digest);
    index.push(&new);
    Some(index)
}

fn entry_for(index: &Index, architecture: Architecture) -> Option<Descriptor> {
    index.descriptors().find(|entry| entry.platform == Some(OciPlatform::linux(architecture)))
}

impl Repository {
    /// Finds the image that a tag or a digest names. Of several, it takes the one for `architecture`.
    /// The index is not signed, so the image may still turn out to be for another.
    pub fn find_image(
        &self,
        reference: &str,
        architecture: Architecture,
    ) -> Result<ImageArtifact, RemoteError> {
        let index = match Tagged::from_json(&self.required_manifest(reference)?)? {
            Tagged::One(artifact) => return Ok(*artifact),
            Tagged::Several(index) => index,
        };
        let offered = list(index.descriptors().filter_map(|entry| entry.platform));
        let entry = entry_for(&index, architecture).ok_or_else(|| match offered.is_empty() {
            true => RemoteError::NotAnImage,
            false => RemoteError::NoImageFor {
                platform: Platform::Linux(architecture),
                offered: excerpt(offered),
            },
        })?;
        self.image_with_manifest(&entry)
    }

    /// Finds every image that a tag or a digest names, for the architectures that this release knows.
    pub fn find_images(&self, reference: &str) -> Result<Vec<ImageArtifact>, RemoteError> {
        match Tagged::from_json(&self.required_manifest(reference)?)? {
            Tagged::One(artifact) => Ok(vec![*artifact]),
            Tagged::Several(index) => {
                let entries = Architecture::ALL.iter().filter_map(|&own| entry_for(&index, own));
                let images = entries.map(|entry| self.image_with_manifest(&entry));
                let images = images.collect::<Result<Vec<_>, _>>()?;
                if images.is_empty() { Err(RemoteError::NotAnImage) } else { Ok(images) }
            }
        }
    }

    pub(super) fn image_with_manifest(
        &self,
        manifest: &Descriptor,
    ) -> Result<ImageArtifact, RemoteError> {
        ImageArtifact::from_json(&self.required_manifest(&manifest.digest.to_string())?)
    }

    fn required_manifest(&self, reference: &str) -> Result<Vec<u8>, RemoteError> {
        self.read_manifest(reference)?.ok_or_else(|| RemoteError::NotFound(reference.into()))
    }
}

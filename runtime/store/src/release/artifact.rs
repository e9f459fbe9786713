//! A release as an OCI artifact: one manifest that lists its catalogue and its revocation list.
//!
//! That manifest's tag is moved last, in one step, so a release that is cut short is never seen.

use ampoule_admission::catalogue::{Blob, ReleaseBundles};
use ampoule_admission::policy::CatalogueRule;
use ampoule_admission::{ToolName, limits};
use ampoule_base::{Digest, InvalidValue};

use crate::remote::{BUNDLE_TYPE, Descriptor, Manifest, Place, RemoteError, Repository};

const ARTIFACT_TYPE: &str = "application/vnd.ampoule.release.v1";
const CATALOGUE_FILE: &str = "catalogue.sigstore.json";
const LIST_FILE: &str = "revocations.sigstore.json";

/// Returns the tag of one of a release's images, which keeps a registry from collecting it.
pub fn image_tag(tool: &ToolName, measurement: Digest) -> String {
    format!("{tool}-{}", measurement.short_hex())
}

/// Returns the tag under which the release with `serial` stays, once `tag` has moved on.
pub fn serial_tag(tag: &str, serial: u64) -> String {
    format!("{tag:.100}.{serial}")
}

/// Returns where the rule's releases are fetched from.
pub fn place_of(rule: &CatalogueRule) -> Result<Place, InvalidValue> {
    Ok(match rule.address.parse()? {
        Place::Path(path) => Place::Path(rule.policy_folder.join(path)),
        registry => registry,
    })
}

impl Repository {
    /// Downloads the release with this tag or digest, or returns `None` if there is nothing there.
    pub fn read_release(&self, reference: &str) -> Result<Option<ReleaseBundles>, RemoteError> {
        self.read_release_with(reference, |layer| {
            self.read_blob(layer, limits::BUNDLE, &mut |_| {})
        })
    }

    /// Does as [`Self::read_release`], but gets each bundle from `read`.
    pub(super) fn read_release_with(
        &self,
        reference: &str,
        mut read: impl FnMut(&Descriptor) -> Result<Vec<u8>, RemoteError>,
    ) -> Result<Option<ReleaseBundles>, RemoteError> {
        let Some(json) = self.read_manifest(reference)? else { return Ok(None) };
        let manifest =
            Manifest::from_json(&json).filter(|manifest| manifest.artifact_type == ARTIFACT_TYPE);
        let layers = manifest.ok_or(RemoteError::NotARelease)?.layers;
        let mut bundle = |title| {
            read(
                layers
                    .iter()
                    .find(|layer| layer.title() == title)
                    .ok_or(RemoteError::NotARelease)?,
            )
        };
        Ok(Some(ReleaseBundles::new(bundle(CATALOGUE_FILE)?, bundle(LIST_FILE)?)))
    }

    /// Downloads a bundle that a catalogue lists.
    pub fn read_listed_bundle(&self, blob: &Blob) -> Result<Vec<u8>, RemoteError> {
        self.read_blob(
            &Descriptor::new(BUNDLE_TYPE, blob.digest, blob.size),
            limits::BUNDLE,
            &mut |_| {},
        )
    }

    /// Uploads the bundles of a release, and returns the manifest that a tag is then to name.
    pub fn put_release(&self, bundles: &ReleaseBundles) -> Result<Manifest, RemoteError> {
        let catalogue = self.put_bytes(BUNDLE_TYPE, &bundles.catalogue)?.titled(CATALOGUE_FILE);
        let list = self.put_bytes(BUNDLE_TYPE, &bundles.list)?.titled(LIST_FILE);
        Ok(Manifest::new(ARTIFACT_TYPE, vec![catalogue, list]))
    }
}

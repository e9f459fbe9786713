//! An image as an OCI artifact, with each of its bundles as a referrer.
//!
//! The image's manifest depends on nothing but the image, so every party that pushes it attaches
//! bundles to the same one. The first release put the bundles in that manifest, as further layers.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::Cursor;

use ampoule_admission::bundle::Bundle;
use ampoule_admission::candidate::{BUNDLE_SUFFIX, BundleFile, IMAGE_FILE};
use ampoule_admission::statement::Kind;
use ampoule_admission::{Candidate, limits};
use ampoule_base::Digest;
use ampoule_base::files::ReadFault;
use ampoule_base::text::excerpt;
use jiff::Timestamp;

use super::oci::{Descriptor, MANIFEST_TYPE, Manifest};
use super::repository::Repository;
use crate::download::RemoteError;

const ARTIFACT_TYPE: &str = "application/vnd.ampoule.image.v1";
const IMAGE_TYPE: &str = "application/vnd.ampoule.image.v1.tar+zstd";
pub(crate) const BUNDLE_TYPE: &str = "application/vnd.dev.sigstore.bundle.v0.3+json";
const ANY_BUNDLE_TYPE: &str = "application/vnd.dev.sigstore.bundle";

const CONTENT: &str = "dev.sigstore.bundle.content";
const PREDICATE_TYPE: &str = "dev.sigstore.bundle.predicateType";
const CREATED: &str = "org.opencontainers.image.created";
const SIGNER: &str = "dev.ampoule.bundle.signer";
/// How many of one signer's statements of one type are fetched. Scans pile up, and older ones no
/// longer count.
const NEWEST_OF_A_KIND: usize = 2;

/// Describes the file of the image with this measurement and size.
pub fn image_layer(measurement: Digest, size: u64) -> Descriptor {
    Descriptor::new(IMAGE_TYPE, measurement, size).titled(IMAGE_FILE)
}

/// Returns the manifest of the image with this measurement and size.
pub fn image_manifest(measurement: Digest, size: u64) -> Manifest {
    Manifest::new(ARTIFACT_TYPE, vec![image_layer(measurement, size)])
}

/// An image's manifest, as a repository has it.
#[derive(Debug)]
#[non_exhaustive]
pub struct ImageArtifact {
    /// The manifest itself, which is the subject of the image's referrers.
    pub subject: Descriptor,
    /// The image's file.
    pub image: Descriptor,
    /// The bundles that the manifest itself lists.
    bundles: Vec<Descriptor>,
}

impl ImageArtifact {
    /// Reads a manifest, which must list exactly one image.
    pub fn from_json(json: &[u8]) -> Result<Self, RemoteError> {
        let layers = Manifest::from_json(json).ok_or(RemoteError::NotAnImage)?.layers;
        // Titles count too, for a folder that `oras push` uploaded.
        let is_image =
            |layer: &&Descriptor| layer.media_type == IMAGE_TYPE || layer.title() == IMAGE_FILE;
        let is_bundle = |layer: &&Descriptor| {
            layer.media_type == BUNDLE_TYPE || layer.title().ends_with(BUNDLE_SUFFIX)
        };
        let [image] = layers.iter().filter(is_image).collect::<Vec<_>>()[..] else {
            return Err(RemoteError::NotAnImage);
        };
        let bundles: Vec<_> = layers.iter().filter(is_bundle).cloned().collect();
        if bundles.len() > limits::BUNDLES_PER_IMAGE {
            return Err(RemoteError::TooManyBundles { limit: limits::BUNDLES_PER_IMAGE });
        }
        Ok(Self { subject: Descriptor::of(MANIFEST_TYPE, json), image: image.clone(), bundles })
    }

    /// Describes the image with this measurement and size, as a release has it.
    pub fn of(measurement: Digest, size: u64) -> Self {
        let subject = image_manifest(measurement, size).descriptor();
        Self { subject, image: image_layer(measurement, size), bundles: Vec::new() }
    }
}

impl Repository {
    /// Brings an image and its bundles into memory, where they are as untrusted as any others.
    pub fn read_image(&self, artifact: &ImageArtifact) -> Result<Candidate, RemoteError> {
        let image = self.read_blob(&artifact.image, limits::IMAGE, &mut |_| {})?;
        Ok(Candidate::new(image, self.read_bundles(artifact)?))
    }

    /// Downloads the bundles in an image's manifest, and then those that refer to it.
    pub fn read_bundles(&self, artifact: &ImageArtifact) -> Result<Vec<BundleFile>, RemoteError> {
        let mut layers = artifact.bundles.clone();
        let referrers = self.bundle_referrers(artifact.subject.digest)?;
        for referrer in referrers.into_iter().take(limits::BUNDLES_PER_IMAGE - layers.len()) {
            layers.extend(self.bundle_layer(referrer)?);
        }
        let mut seen = BTreeSet::new();
        layers.retain(|layer| seen.insert(layer.digest));
        layers.iter().map(|layer| self.read_bundle(layer)).collect()
    }

    /// Lists the referrers of `subject` that are worth fetching as its bundles, with each signer's
    /// newest of each type first.
    ///
    /// Their labels are not verified. False ones can only hide a bundle, as the registry can anyway.
    pub fn bundle_referrers(&self, subject: Digest) -> Result<Vec<Digest>, RemoteError> {
        let mut referrers = self.referrers(subject)?;
        // cosign leaves the artifact's type out of the fallback index, and gives its configuration's.
        referrers.retain(|referrer| {
            referrer.artifact_type.starts_with(ANY_BUNDLE_TYPE)
                || referrer.artifact_type.starts_with("application/vnd.oci.empty")
        });
        referrers.sort_by_cached_key(|referrer| {
            (Reverse(referrer.annotation(CREATED).parse::<Timestamp>().ok()), referrer.digest)
        });
        referrers.dedup_by_key(|referrer| referrer.digest);

        let mut counts = BTreeMap::new();
        let mut ranked = Vec::new();
        for referrer in &referrers {
            let signer = referrer.annotation(SIGNER);
            let predicate_type = referrer.annotation(PREDICATE_TYPE);
            let rank = *counts
                .entry((signer, predicate_type))
                .and_modify(|count| *count += 1)
                .or_insert(0);
            if rank < NEWEST_OF_A_KIND || signer.is_empty() {
                let is_vote = predicate_type == Kind::Provenance.predicate_type();
                ranked.push((rank, !is_vote, referrer.digest));
            }
        }
        ranked.sort();
        Ok(ranked.into_iter().map(|(.., digest)| digest).take(limits::BUNDLES_PER_IMAGE).collect())
    }

    /// Returns the bundle that a referrer lists, unless the referrer is gone or lists none.
    pub fn bundle_layer(&self, referrer: Digest) -> Result<Option<Descriptor>, RemoteError> {
        let json = self
            .read_manifest(&referrer.to_string())
            .or_else(RemoteError::unless_junk)?
            .unwrap_or_default();
        let mut layers =
            Manifest::from_json(&json).into_iter().flat_map(|manifest| manifest.layers);
        let layer = layers.find(|layer| layer.media_type.starts_with(ANY_BUNDLE_TYPE));
        // Only the title is kept, since the other annotations may be huge.
        Ok(layer.map(|layer| {
            Descriptor::new(BUNDLE_TYPE, layer.digest, layer.size).titled(&excerpt(layer.title()))
        }))
    }

    /// Downloads a bundle. One that is missing, wrong or too large comes with that reason, so that
    /// whoever attached it cannot stop the others from counting.
    pub fn read_bundle(&self, layer: &Descriptor) -> Result<BundleFile, RemoteError> {
        let contents = match self.read_blob(layer, limits::BUNDLE, &mut |_| {}) {
            Err(RemoteError::LayerTooLarge { limit, .. }) => {
                Err(format!("it is over the limit of {limit}"))
            }
            Err(RemoteError::MissingBlob(_)) => {
                Err("the registry lists it, and does not have it".into())
            }
            Err(
                RemoteError::WrongLayer { .. }
                | RemoteError::Unreadable { source: ReadFault::TooLarge(_), .. },
            ) => Err("it does not have the digest that its manifest gives".into()),
            contents => Ok(contents?),
        };
        let name = match layer.title() {
            "" => layer.digest.short_hex() + BUNDLE_SUFFIX,
            title => excerpt(title),
        };
        Ok(BundleFile { name, contents })
    }

    /// Uploads the image's file, unless it is there already, and returns its manifest.
    pub fn put_image(&self, image: &Candidate) -> Result<Manifest, RemoteError> {
        let size = image.image().len() as u64;
        let layer = image_layer(image.measurement(), size);
        self.put_blob(&layer, || Ok(Cursor::new(ImageBytes(image.clone()))))?;
        Ok(image_manifest(image.measurement(), size))
    }

    /// Uploads a bundle's file, and returns the manifest that attaches it to `subject`. The manifest
    /// depends on nothing else, so pushing a bundle twice lists it once.
    pub fn put_bundle(&self, subject: &Descriptor, bundle: &[u8]) -> Result<Manifest, RemoteError> {
        let layer = self.put_bytes(BUNDLE_TYPE, bundle)?;
        let label = Bundle::parse(bundle).ok().and_then(|bundle| bundle.label());
        let kind = label.as_ref().and_then(|label| label.kind).map(|kind| kind.to_string());
        let title = format!(
            "{}.{}{BUNDLE_SUFFIX}",
            kind.as_deref().unwrap_or("other"),
            layer.digest.short_hex()
        );
        let mut manifest = Manifest::new(BUNDLE_TYPE, vec![layer.titled(&title)]);
        manifest.subject = Some(subject.clone());
        if let Some(label) = label {
            let annotations = [
                (CONTENT, Some("dsse-envelope".into())),
                (PREDICATE_TYPE, Some(label.predicate_type)),
                (SIGNER, Some(label.signer.to_string())),
                (CREATED, label.date.map(|date| date.to_string())),
            ];
            let present =
                annotations.into_iter().filter_map(|(name, value)| Some((name.into(), value?)));
            manifest.annotations.extend(present);
        }
        Ok(manifest)
    }

    /// Uploads `bundles`, and returns the manifests that attach them to `subject`.
    pub fn put_bundles(
        &self,
        subject: &Descriptor,
        bundles: &[BundleFile],
    ) -> Result<Vec<(Option<String>, Manifest)>, RemoteError> {
        let readable = bundles.iter().flat_map(|bundle| &bundle.contents);
        readable.map(|bundle| Ok((None, self.put_bundle(subject, bundle)?))).collect()
    }
}

/// Lends an image's bytes to an upload, without copying them.
struct ImageBytes(Candidate);

impl AsRef<[u8]> for ImageBytes {
    fn as_ref(&self) -> &[u8] {
        self.0.image()
    }
}

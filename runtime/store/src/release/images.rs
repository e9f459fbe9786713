//! Brings a release's images and their bundles into the store, and fetches only what it lacks.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{panic, thread};

use ampoule_admission::candidate::{BUNDLE_SUFFIX, BundleFile, IMAGE_FILE};
use ampoule_admission::catalogue::{Blob, Entry};
use ampoule_admission::manifest::Platform;
use ampoule_admission::statement::Kind;
use ampoule_admission::{
    Assessment, Candidate, Expected, SignerName, ToolName, VerifiedImage, limits,
};
use ampoule_base::{Digest, Size, files, json};
use serde::{Deserialize, Serialize};

use super::downloads::Downloads;
use super::error::SyncError;
use super::report::{Obstacle, Progress};
use crate::remote::{BUNDLE_TYPE, Descriptor, ImageArtifact, RemoteError, Repository};
use crate::{HostPolicy, Selector, Store, folder};

const RECORD_FILE: &str = "fetched.json";
const RECORD_FORMAT: u32 = 1;
const MAX_RECORD: Size = Size::mib(64);
/// How many images' referrers are asked for at once.
const LISTINGS_AT_ONCE: usize = 8;

/// One image that a release names.
#[derive(Clone, Copy)]
pub(super) struct Wanted<'a> {
    pub tool: &'a ToolName,
    pub platform: Platform,
    pub entry: &'a Entry,
}

/// The kinds of statement that each party has newly signed for an image.
pub(super) type NewStatements = BTreeMap<SignerName, Vec<Kind>>;

/// What earlier syncs found out about each image. Losing it costs only time.
#[derive(Default, Serialize, Deserialize)]
struct Record {
    format: u32,
    images: BTreeMap<Digest, ImageRecord>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct ImageRecord {
    /// The bundle that each referrer lists.
    referrers: BTreeMap<Digest, Blob>,
    /// A digest of the rules and the bundles with which the image was last admitted.
    admitted_with: Option<Digest>,
}

/// Fetches the images of one release.
pub(super) struct ImageFetcher<'a, 'b> {
    pub downloads: &'a mut Downloads<'b>,
    pub store: &'a Store,
    pub policy: &'a HostPolicy,
    /// A digest of the policy and the revocations. When it changes, each image is judged again.
    pub rules: Digest,
    pub on_progress: &'a mut dyn FnMut(Progress<'_>),
}

impl Wanted<'_> {
    pub fn artifact(&self) -> ImageArtifact {
        ImageArtifact::of(self.entry.image.digest, self.entry.image.size)
    }

    /// Returns the admitted image, if it is what the catalogue lists it as.
    pub fn verdict(&self, assessment: Assessment) -> Result<VerifiedImage, Obstacle> {
        let Entry { version, revision, .. } = self.entry;
        if let Some(manifest) = &assessment.manifest
            && (
                &manifest.tool.name,
                &manifest.tool.version,
                manifest.tool.revision,
                manifest.platform,
            ) != (self.tool, version, *revision, self.platform)
        {
            return Err(Obstacle::Mislabelled(format!(
                "{} for {}",
                manifest.tool, manifest.platform
            )));
        }
        assessment.verdict.map_err(Obstacle::Refused)
    }

    pub fn incomplete(&self, source: RemoteError) -> SyncError {
        SyncError::Incomplete { tool: self.tool.clone(), source }
    }
}

impl ImageFetcher<'_, '_> {
    /// Stores each image that the policy admits, and moves no name. The results are in the order of
    /// `images`.
    pub fn fetch_all(
        &mut self,
        images: &[Wanted<'_>],
        release_folder: &Path,
    ) -> Result<Vec<Result<NewStatements, Obstacle>>, SyncError> {
        let path = release_folder.join(RECORD_FILE);
        let saved = files::read_regular(&path, MAX_RECORD).unwrap_or_default();
        let earlier = serde_json::from_slice(&saved)
            .ok()
            .filter(|record: &Record| record.format == RECORD_FORMAT);
        let mut record = Record { format: RECORD_FORMAT, ..earlier.unwrap_or_default() };
        let measurements: BTreeSet<_> =
            images.iter().map(|image| image.entry.image.digest).collect();
        record.images.retain(|measurement, _| measurements.contains(measurement));

        let results = list_referrers(self.downloads.repository, images).and_then(|listings| {
            let fetch = |(image, referrers): (&Wanted<'_>, Vec<_>)| {
                self.fetch(
                    *image,
                    &referrers,
                    record.images.entry(image.entry.image.digest).or_default(),
                )
            };
            images.iter().zip(listings).map(fetch).collect()
        });
        if results.is_err() {
            // Some images were not reached, so all that is known to belong to any of them stays.
            let listed = images
                .iter()
                .flat_map(|image| image.entry.bundles.iter().chain([&image.entry.image]));
            let attached = record.images.values().flat_map(|image| image.referrers.values());
            listed.chain(attached).for_each(|blob| self.downloads.spare(blob.digest));
        }
        if json::pretty(&record) != saved {
            files::write_atomically(&path, &json::pretty(&record))?;
        }
        results
    }

    fn fetch(
        &mut self,
        wanted: Wanted<'_>,
        referrers: &[Digest],
        record: &mut ImageRecord,
    ) -> Result<Result<NewStatements, Obstacle>, SyncError> {
        let measurement = wanted.entry.image.digest;
        let layers =
            self.layers_of(wanted, referrers, record).map_err(|error| wanted.incomplete(error))?;
        let digests: BTreeSet<_> = layers.iter().map(|layer| layer.digest).collect();
        let evidence = Digest::of(json::pretty(&(self.rules, wanted.entry, digests)));
        let is_stored = self.store.find(wanted.tool, &Selector::Measurement(measurement)).is_ok()
            && self
                .image_path(wanted)
                .metadata()
                .is_ok_and(|file| file.len() == wanted.entry.image.size);
        if is_stored && record.admitted_with == Some(evidence) {
            return Ok(Ok(NewStatements::new()));
        }

        // A vote that this host has seen still counts if the registry now withholds it.
        let stored = folder::read_bundles(&self.store.folder_of(measurement)).unwrap_or_default();
        let new =
            self.new_bundles(wanted, &layers, &stored).map_err(|error| wanted.incomplete(error))?;
        let image = self.image(wanted).map_err(|error| wanted.incomplete(error))?;
        let candidate = Candidate::new(image, [new.clone(), stored].concat());
        let expected = Expected { name: Some(wanted.tool.clone()), measurement: Some(measurement) };
        let assessment = self.policy.assess_and_keep_scans(&candidate, &expected);

        let mut statements = NewStatements::new();
        for attestation in assessment.bundles[..new.len()].iter().flat_map(|bundle| &bundle.outcome)
        {
            let kinds = statements.entry(attestation.signer.clone()).or_default();
            kinds.push(attestation.predicate.kind());
            kinds.sort();
            kinds.dedup();
        }
        record.admitted_with = None;
        match wanted.verdict(assessment) {
            Ok(image) => {
                self.store.insert(&candidate, &image, self.policy, |_| false)?;
                record.admitted_with =
                    new.iter().all(|bundle| bundle.contents.is_ok()).then_some(evidence);
                Ok(Ok(statements))
            }
            Err(obstacle) => {
                let bundles = new.iter().flat_map(|bundle| &bundle.contents).map(Vec::as_slice);
                let image = (!is_stored).then(|| candidate.image());
                bundles.chain(image).for_each(|bytes| self.downloads.keep(bytes));
                Ok(Err(obstacle))
            }
        }
    }

    /// Describes the bundles that the catalogue lists for the image, and then those that refer to it.
    fn layers_of(
        &self,
        wanted: Wanted<'_>,
        referrers: &[Digest],
        record: &mut ImageRecord,
    ) -> Result<Vec<Descriptor>, RemoteError> {
        record.referrers.retain(|referrer, _| referrers.contains(referrer));
        let mut blobs = wanted.entry.bundles.clone();
        for &referrer in referrers {
            if !record.referrers.contains_key(&referrer)
                && let Some(layer) = self.downloads.repository.bundle_layer(referrer)?
            {
                record.referrers.insert(referrer, Blob::new(layer.digest, layer.size));
            }
            blobs.extend(record.referrers.get(&referrer).filter(|blob| !blobs.contains(blob)));
        }
        blobs.truncate(limits::BUNDLES_PER_IMAGE);
        Ok(blobs.iter().map(|blob| Descriptor::new(BUNDLE_TYPE, blob.digest, blob.size)).collect())
    }

    /// Returns those of `layers` that are not among the `stored` bundles. One that the catalogue
    /// lists must be there, or the registry could withhold a scan that has a finding.
    fn new_bundles(
        &self,
        wanted: Wanted<'_>,
        layers: &[Descriptor],
        stored: &[BundleFile],
    ) -> Result<Vec<BundleFile>, RemoteError> {
        let stored: BTreeSet<_> =
            stored.iter().flat_map(|bundle| &bundle.contents).map(Digest::of).collect();
        let lacking =
            layers.iter().enumerate().filter(|(_, layer)| !stored.contains(&layer.digest));
        let get = |(index, layer): (usize, &Descriptor)| {
            let named = |bytes| BundleFile {
                name: layer.digest.short_hex() + BUNDLE_SUFFIX,
                contents: Ok(bytes),
            };
            if index < wanted.entry.bundles.len() {
                return self.downloads.get(layer, limits::BUNDLE, &mut |_| {}).map(named);
            }
            let kept = self.downloads.kept(layer, limits::BUNDLE).map(named);
            kept.map_or_else(|| self.downloads.repository.read_bundle(layer), Ok)
        };
        lacking.map(get).collect()
    }

    fn image(&mut self, wanted: Wanted<'_>) -> Result<Vec<u8>, RemoteError> {
        let layer = wanted.artifact().image;
        let stored = files::read_regular(&self.image_path(wanted), limits::IMAGE);
        if let Some(image) = stored.ok().filter(|image| Digest::of(image) == layer.digest) {
            return Ok(image);
        }
        let report =
            &mut |done| (self.on_progress)(Progress { tool: wanted.tool, done, total: layer.size });
        self.downloads.get(&layer, limits::IMAGE, report)
    }

    fn image_path(&self, wanted: Wanted<'_>) -> PathBuf {
        self.store.folder_of(wanted.entry.image.digest).join(IMAGE_FILE)
    }
}

/// Lists the bundles that refer to each image. Votes arrive without a new release, so every sync
/// must ask, and it asks about several images at once.
fn list_referrers(
    repository: &Repository,
    images: &[Wanted<'_>],
) -> Result<Vec<Vec<Digest>>, SyncError> {
    let list = |share: &[Wanted<'_>]| {
        let of_image = |image: &Wanted<'_>| {
            repository
                .bundle_referrers(image.artifact().subject.digest)
                .map_err(|error| image.incomplete(error))
        };
        share.iter().map(of_image).collect::<Result<Vec<_>, _>>()
    };
    thread::scope(|scope| {
        let shares = images.chunks(images.len().div_ceil(LISTINGS_AT_ONCE).max(1));
        let threads: Vec<_> = shares
            .map(|share| thread::Builder::new().spawn_scoped(scope, move || list(share)))
            .collect();
        let mut listings = Vec::new();
        for thread in threads {
            listings.extend(thread?.join().unwrap_or_else(|panic| panic::resume_unwind(panic))?);
        }
        Ok(listings)
    })
}

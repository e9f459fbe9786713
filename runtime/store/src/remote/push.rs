//! Decides whether an image may be published, and uploads it with its newest scans.

use std::borrow::Cow;

use ampoule_admission::manifest::Platform;
use ampoule_admission::{Candidate, Expected, Refusal, VerifiedImage};
use ampoule_base::Digest;

use super::address::{Address, Place};
use super::platforms::{Tagged, index_with};
use super::registry::Registry;
use super::repository::Repository;
use crate::download::RemoteError;
use crate::{AdmitError, HostPolicy};

/// An image that was uploaded.
#[derive(Debug)]
#[non_exhaustive]
pub struct Pushed {
    /// The digest of its OCI manifest.
    pub digest: Digest,
    /// The open finding for which the policy would refuse to run it, if there is one.
    pub refusal: Option<Refusal>,
}

/// Why an image was not published.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PushError {
    /// The image could not be uploaded.
    #[error(transparent)]
    Remote(#[from] RemoteError),
    /// The policy refuses the image.
    #[error(transparent)]
    Admit(#[from] AdmitError),
}

/// Uploads `candidate` to `address`, if `policy` admits it. The tag keeps its images for other
/// architectures.
///
/// An image whose only fault is an open finding is uploaded too. Otherwise the registry would keep
/// the earlier scan, and the hosts that run the image would never learn of the finding.
pub fn push(
    address: &Address,
    plain_http: bool,
    candidate: &Candidate,
    expected: &Expected,
    policy: &HostPolicy,
) -> Result<Pushed, PushError> {
    let candidate = policy.with_kept_scans(candidate).unwrap_or(Cow::Borrowed(candidate));
    let assessment = policy.assess(&candidate, expected);
    let platform = assessment.manifest.as_ref().map(|manifest| manifest.platform);
    let refusal = match (assessment.is_refused_only_for_findings(), assessment.verdict) {
        (false, Err(refusal)) => return Err(AdmitError::Refused(refusal).into()),
        (_, verdict) => verdict.err(),
    };
    let platform = platform.ok_or(RemoteError::BadPush)?;
    Ok(Pushed { digest: upload(address, plain_http, &candidate, platform)?, refusal })
}

impl Registry {
    /// Uploads an image and its bundles, and returns the OCI manifest's digest. `admitted` shows
    /// that `candidate` passed the policy.
    pub fn push(
        address: &Address,
        plain_http: bool,
        candidate: &Candidate,
        admitted: &VerifiedImage,
    ) -> Result<Digest, RemoteError> {
        if admitted.measurement() != candidate.measurement() {
            return Err(RemoteError::BadPush);
        }
        upload(address, plain_http, candidate, admitted.manifest().platform)
    }
}

#[tracing::instrument(name = "push", skip_all, fields(%address))]
fn upload(
    address: &Address,
    plain_http: bool,
    candidate: &Candidate,
    platform: Platform,
) -> Result<Digest, RemoteError> {
    let place = Place::Registry(address.clone());
    if place.digest().is_some() {
        return Err(RemoteError::BadPush);
    }
    let repository = Repository::for_writing(&place, plain_http)?;
    let manifest = repository.put_image(candidate)?;
    let read_tag = || {
        let json = repository.read_manifest(place.tag())?;
        Ok::<_, RemoteError>(json.and_then(|json| Tagged::from_json(&json).ok()))
    };
    // A manifest that has this image already stays, since it may hold other parties' bundles.
    let rival = read_tag()?.and_then(|tagged| tagged.rival_of(platform));
    let rival = rival.and_then(|manifest| repository.image_with_manifest(&manifest).ok());
    if let Some(same) = rival.filter(|rival| rival.image.digest == candidate.measurement()) {
        repository.put_manifests(&repository.put_bundles(&same.subject, candidate.bundles())?)?;
        return Ok(same.subject.digest);
    }

    // The tag moves last, so that it never names an image without its bundles.
    let subject = manifest.descriptor();
    let bundles = repository.put_bundles(&subject, candidate.bundles())?;
    repository.put_manifests(&[vec![(None, manifest.clone())], bundles].concat())?;
    // The tag is read again, since another platform's image may have come during the upload.
    match index_with(read_tag()?, &subject, platform) {
        Some(index) => repository.put_index(place.tag(), &index)?,
        None => repository.put_manifests(&[(Some(place.tag().into()), manifest)])?,
    }
    Ok(subject.digest)
}

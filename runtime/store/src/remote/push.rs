//! Decides whether an image may be published, and uploads it with its newest scans.

use std::borrow::Cow;

use ampoule_admission::{Candidate, Expected, Refusal};
use ampoule_base::Digest;

use super::registry::{Address, Registry};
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

/// Uploads `candidate` to `address`, if `policy` admits it.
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
    let refusal = match (assessment.is_refused_only_for_findings(), assessment.verdict) {
        (false, Err(refusal)) => return Err(AdmitError::Refused(refusal).into()),
        (_, verdict) => verdict.err(),
    };
    Ok(Pushed { digest: Registry::upload_image(address, plain_http, &candidate)?, refusal })
}

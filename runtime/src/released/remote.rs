//! Pushes images to OCI registries and pulls them, and downloads revocation lists.

use ampoule_attestations::{Candidate, VerifiedImage};
use ampoule_base::{Architecture, Digest, Size};
use ampoule_store::remote as current;
pub use ampoule_store::remote::Address;

/// Why a registry or a download failed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct RemoteError(String);

/// Moves images to and from OCI registries.
#[non_exhaustive]
pub struct Registry {}

impl Registry {
    /// Uploads `candidate`, and returns the digest of its OCI manifest. `admitted` shows that the
    /// candidate passed the policy.
    pub fn push(
        address: &Address,
        plain_http: bool,
        candidate: &Candidate,
        admitted: &VerifiedImage,
    ) -> Result<Digest, RemoteError> {
        Ok(current::Registry::push(address, plain_http, candidate.as_ref(), admitted.as_ref())?)
    }

    /// Brings an image into memory, where it is as untrusted as any other candidate. To store it
    /// too, use [`ampoule_store::remote::pull`], which guards against a rollback.
    pub fn pull(address: &Address, plain_http: bool) -> Result<Candidate, RemoteError> {
        // This API can describe no image for another architecture.
        Ok(current::Registry::download_image(address, plain_http, Architecture::X86_64)?.into())
    }
}

/// Fetches a small file, such as a revocation list.
pub fn download(url: &str, limit: Size) -> Result<Vec<u8>, RemoteError> {
    Ok(current::download(url, limit)?)
}

impl From<current::RemoteError> for RemoteError {
    fn from(error: current::RemoteError) -> Self {
        Self(error.to_string())
    }
}

impl From<reqwest::Error> for RemoteError {
    fn from(error: reqwest::Error) -> Self {
        current::RemoteError::from(error).into()
    }
}

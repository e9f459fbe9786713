//! Brings an image from a registry into the store, and decides whether its name may move.

use ampoule_admission::manifest::Platform;
use ampoule_admission::{Candidate, Expected, VerifiedImage};
use ampoule_base::Architecture;

use super::address::{Address, Place};
use super::registry::Registry;
use super::repository::Repository;
use super::rollback;
use crate::download::RemoteError;
use crate::{AdmitError, HostPolicy, Store, StoredImage, folder};

/// An image that was downloaded, admitted and stored.
#[derive(Debug)]
#[non_exhaustive]
pub struct Pulled {
    /// The image, as the policy admitted it.
    pub image: VerifiedImage,
    /// Whether the tool's bare name now means this image.
    pub is_current: bool,
}

/// Why a pull stored nothing.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PullError {
    /// The image could not be downloaded.
    #[error(transparent)]
    Remote(#[from] RemoteError),
    /// The policy refuses the image, or the store cannot take it.
    #[error(transparent)]
    Admit(#[from] AdmitError),
}

/// Downloads the image at `address`, and adds it to `store` if `policy` admits it. Of several, it
/// takes the one for the store's architecture.
///
/// The registry chooses what to send, and may choose an old image or another tool's. So a name that
/// is in use moves only if the address mentions the tool and the image is newer.
#[tracing::instrument(skip_all, fields(%address))]
pub fn pull(
    address: &Address,
    plain_http: bool,
    store: &Store,
    policy: &HostPolicy,
) -> Result<Pulled, PullError> {
    let candidate = Registry::download_image(address, plain_http, store.architecture())?;
    let assessment = policy.assess_and_keep_scans(&candidate, &Expected::default());
    // Only the signed manifest says what the image is for, whatever an index claimed.
    let platform = Platform::Linux(store.architecture());
    if let Some(manifest) = &assessment.manifest
        && manifest.platform.is_linux()
        && manifest.platform != platform
    {
        let offered = manifest.platform.to_string();
        return Err(RemoteError::NoImageFor { platform, offered }.into());
    }
    let (image, _) = store.add_assessed(&candidate, assessment, policy, |_, _| false)?;
    let tool = &image.manifest().tool;
    let is_newer = |old: &StoredImage| {
        let stored = folder::read(&store.folder_of(old.measurement)).ok();
        match stored.and_then(|stored| policy.open_signed(&stored, &Expected::default()).ok()) {
            Some(old) => rollback::is_newer(&image, &old),
            // The stored image is damaged or no longer trusted, so only its version is known.
            None => (&tool.version, tool.revision) > (&old.version, old.revision),
        }
    };
    let may_replace = |old: &StoredImage| address.mentions(&tool.name) && is_newer(old);
    let is_current = store.make_current_if(&image, may_replace).map_err(AdmitError::from)?;
    Ok(Pulled { image, is_current })
}

impl Registry {
    /// Brings an image into memory, where it is as untrusted as any other candidate. To store it
    /// too, use [`pull`], which guards against a rollback.
    pub fn download_image(
        address: &Address,
        plain_http: bool,
        architecture: Architecture,
    ) -> Result<Candidate, RemoteError> {
        let place = Place::Registry(address.clone());
        let repository = Repository::for_reading(&place, plain_http)?;
        repository.read_image(&repository.find_image(place.reference(), architecture)?)
    }
}

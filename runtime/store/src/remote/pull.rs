//! Brings an image from a registry into the store, and decides whether its name may move.

use ampoule_admission::VerifiedImage;
use ampoule_admission::manifest::Tool;

use super::registry::{Address, Registry};
use crate::download::RemoteError;
use crate::{AdmitError, HostPolicy, Store, StoredImage};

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

/// Downloads the image at `address`, and adds it to `store` if `policy` admits it.
///
/// The registry chooses what to send, and may choose an old image or another tool's. So a name that
/// is in use moves only if the address mentions the tool and the image is not older.
#[tracing::instrument(skip_all, fields(%address))]
pub fn pull(
    address: &Address,
    plain_http: bool,
    store: &Store,
    policy: &HostPolicy,
) -> Result<Pulled, PullError> {
    let candidate = Registry::download_image(address, plain_http)?;
    let may_replace = |old: &StoredImage, new: &Tool| {
        address.mentions(&new.name) && (&new.version, new.revision) >= (&old.version, old.revision)
    };
    let (image, is_current) = store.add_if(&candidate, policy, may_replace)?;
    Ok(Pulled { image, is_current })
}

//! Moves images to and from OCI registries and folders, and downloads revocation lists.

mod address;
mod artifact;
mod credentials;
mod layout;
mod oci;
mod platforms;
mod pull;
mod push;
mod referrers_tag;
mod registry;
mod repository;
mod rollback;
mod session;

pub use self::address::{Address, Place};
pub(crate) use self::artifact::BUNDLE_TYPE;
pub use self::artifact::{ImageArtifact, image_manifest};
pub use self::oci::{Descriptor, Manifest};
pub use self::pull::{PullError, Pulled, pull};
pub use self::push::{PushError, Pushed, push};
pub use self::registry::Registry;
pub use self::repository::Repository;
pub use crate::download::{
    PASSING_STATUSES, RemoteError, download, retry, wait_after_error, wait_after_response,
};

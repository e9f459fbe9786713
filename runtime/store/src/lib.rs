//! What a host keeps on disk: its policy, its revocation list and its images. With the `remote`
//! feature, images also travel to and from OCI registries, and a host can follow releases.
//!
//! Start at [`Home`]. Its [`HostPolicy`] gives `ampoule-admission` the files and the time that
//! admission needs. The store is never a reason to trust an image: each is admitted afresh
//! whenever it is read.
#![deny(missing_docs)]

pub mod diff;
#[cfg(feature = "remote")]
mod download;
mod error;
pub mod folder;
mod home;
mod home_cleanup;
mod image_cache;
mod images;
mod leftovers;
mod policy;
mod reference;
#[cfg(feature = "remote")]
pub mod release;
#[cfg(feature = "remote")]
pub mod remote;
mod stamp;

pub use error::{AdmitError, StoreError};
pub use folder::FolderError;
pub use home::{Home, StoredInventory, cache_folder, state_folder};
pub use image_cache::{ImageCache, ReadImage};
pub use images::{MAX_INDEX, Store, StoreEntry, StoredImage};
pub use policy::{
    Addition, EditError, HostPolicy, ListSourceError, NewCredential, PolicyEditor, PolicyError,
};
#[cfg(feature = "remote")]
pub use policy::{FollowOptions, Party};
pub use reference::{ImageRef, Selector};

//! Where a host keeps its policy and its store.

use std::io;
use std::path::{Path, PathBuf};

use ampoule_admission::component::Inventory;
use ampoule_admission::{Candidate, Expected, SignedImage, VerifiedImage};
use ampoule_base::Architecture;
use etcetera::base_strategy::{BaseStrategy, Xdg};

use crate::{
    AdmitError, FolderError, HostPolicy, ImageRef, PolicyError, Store, StoreError, StoredImage,
    folder,
};

/// The folder that holds what a host cannot make again, such as its policy and its store.
/// `AMPOULE_HOME` names it.
#[derive(Debug, Clone)]
pub struct Home {
    folder: PathBuf,
    store: Store,
}

/// An image in the store, and what it holds.
#[derive(Debug)]
#[non_exhaustive]
pub struct StoredInventory {
    /// The store's entry for the image.
    pub image: StoredImage,
    /// What the image holds, or why that is not known.
    pub inventory: Result<Inventory, AdmitError>,
}

impl Home {
    /// Returns the home in `folder`, which need not exist yet.
    pub fn at(folder: impl Into<PathBuf>) -> Self {
        let folder = folder.into();
        Self { store: Store::at(folder.join("store")), folder }
    }

    /// Returns the same home, in whose store a name means the image for `architecture`.
    #[must_use]
    pub fn for_architecture(self, architecture: Architecture) -> Self {
        Self { store: self.store.for_architecture(architecture), ..self }
    }

    /// Returns the home that `AMPOULE_HOME` names, or else `ampoule` in the XDG data folder.
    pub fn from_environment() -> io::Result<Self> {
        folder_from("AMPOULE_HOME", Xdg::data_dir).map(Self::at)
    }

    /// Returns the home's folder.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Returns the path of this host's policy file.
    pub fn policy_path(&self) -> PathBuf {
        self.folder.join("policy.toml")
    }

    /// Loads this host's policy, or `other` in its place. The revocation list stays this host's.
    #[tracing::instrument(name = "load_policy", skip_all)]
    pub fn policy(&self, other: Option<&Path>) -> Result<HostPolicy, PolicyError> {
        let policy = HostPolicy::load(other.unwrap_or(&self.policy_path()))?;
        Ok(policy.with_list_folder(self.folder.clone()))
    }

    /// Returns this host's store of images.
    pub fn store(&self) -> Store {
        self.store.clone()
    }

    /// Reads an image, and says what it must turn out to be.
    #[tracing::instrument(name = "read_image", skip_all)]
    pub fn read(&self, image: &ImageRef) -> Result<(Candidate, Expected), AdmitError> {
        self.read_with(image, folder::read)
    }

    /// Calls `read` on the folder of `image`, while nobody changes the store.
    pub(crate) fn read_with<T>(
        &self,
        image: &ImageRef,
        read: impl FnOnce(&Path) -> Result<T, FolderError>,
    ) -> Result<(T, Expected), AdmitError> {
        match image {
            ImageRef::Folder(path) => Ok((read(path)?, Expected::default())),
            ImageRef::Stored(name, selector) => {
                let store = self.store();
                let _no_writer = store.lock_shared();
                let measurement = store.find(name, selector)?.measurement;
                let expected =
                    Expected { name: Some(name.clone()), measurement: Some(measurement) };
                Ok((read(&store.folder_of(measurement))?, expected))
            }
        }
    }

    /// Opens a signed image for review, whether or not the policy's other rules admit it.
    pub fn open_signed(
        &self,
        image: &ImageRef,
        policy: &HostPolicy,
    ) -> Result<SignedImage, AdmitError> {
        let (candidate, expected) = self.read(image)?;
        policy.open_signed(&candidate, &expected).map_err(AdmitError::Refused)
    }

    /// Returns what each stored image holds, whether or not the policy's rules admit it. One that
    /// cannot be read, or that no trusted party has signed, comes with the reason instead.
    pub fn inventories(&self, policy: &HostPolicy) -> Result<Vec<StoredInventory>, StoreError> {
        let examine = |image: StoredImage| {
            let inventory =
                self.open_signed(&image.reference(), policy).map(|signed| signed.inventory);
            StoredInventory { image, inventory }
        };
        Ok(self.store().list()?.into_iter().map(examine).collect())
    }

    /// Reads `image`, and admits it if `policy` does.
    pub fn admit(
        &self,
        image: &ImageRef,
        policy: &HostPolicy,
    ) -> Result<VerifiedImage, AdmitError> {
        let (candidate, expected) = self.read(image)?;
        policy.admit(&candidate, &expected).map_err(AdmitError::Refused)
    }
}

/// Returns the folder for what a host can make again: the one that `AMPOULE_CACHE` names, or else
/// `ampoule` in the XDG cache folder.
pub fn cache_folder() -> io::Result<PathBuf> {
    folder_from("AMPOULE_CACHE", Xdg::cache_dir)
}

/// Returns `ampoule` in this user's XDG state folder, if the user has a home folder.
pub fn state_folder() -> Option<PathBuf> {
    Some(Xdg::new().ok()?.state_dir()?.join("ampoule"))
}

fn folder_from(variable: &str, default: fn(&Xdg) -> PathBuf) -> io::Result<PathBuf> {
    match std::env::var_os(variable).filter(|value| !value.is_empty()) {
        Some(folder) => std::path::absolute(folder),
        None => Xdg::new()
            .map(|xdg| default(&xdg).join("ampoule"))
            .map_err(|_| io::Error::other(format!("there is no home folder; set {variable}"))),
    }
}

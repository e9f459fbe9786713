//! Where a host keeps its policy and its images.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use ampoule_attestations::manifest::Tool;
use ampoule_attestations::policy::PolicyError;
use ampoule_attestations::{Candidate, Digest, Expected, Policy, ToolName, VerifiedImage, admit};
use ampoule_store::{ImageRef, Selector, StoreError, StoredImage};

use super::error::AdmitError;
use super::record::Record;

/// The folder `AMPOULE_HOME`, which holds what a host cannot make again.
#[derive(Debug, Clone)]
pub struct Home(pub(super) ampoule_store::Home);

/// A host's images, and which of them each tool's name points at.
#[derive(Debug, Clone)]
pub struct Store(ampoule_store::Store);

impl Home {
    /// Names the home in `folder`.
    pub fn at(folder: impl Into<PathBuf>) -> Self {
        Self(ampoule_store::Home::at(folder))
    }

    /// Names the home in `AMPOULE_HOME`, or else in the user's data folder.
    pub fn from_environment() -> io::Result<Self> {
        ampoule_store::Home::from_environment().map(Self)
    }

    /// Returns the home's folder.
    pub fn folder(&self) -> &Path {
        self.0.folder()
    }

    /// Returns the path of the home's own policy.
    pub fn policy_path(&self) -> PathBuf {
        self.0.policy_path()
    }

    /// Loads this host's policy, or `other` in its place. The revocation list stays this host's.
    pub fn policy(&self, other: Option<&Path>) -> Result<Policy, PolicyError> {
        Ok(self.0.policy(other)?.into())
    }

    /// Returns the home's store of images.
    pub fn store(&self) -> Store {
        Store(self.0.store())
    }

    /// Reads an image, and says what it must turn out to be.
    pub fn read(&self, image: &ImageRef) -> Result<(Candidate, Expected), AdmitError> {
        let (candidate, expected) = self.0.read(image)?;
        Ok((candidate.into(), expected))
    }

    /// Reads `image`, and admits it if `policy` does.
    pub fn admit(&self, image: &ImageRef, policy: &Policy) -> Result<VerifiedImage, AdmitError> {
        self.admit_on_record(image, policy, &Record::default())
    }

    /// Admits `image` as [`Self::admit`] does, and notes what was judged even if it is refused.
    pub fn admit_on_record(
        &self,
        image: &ImageRef,
        policy: &Policy,
        record: &Record,
    ) -> Result<VerifiedImage, AdmitError> {
        record.0.admit(&self.0, image, policy.as_ref())?.try_into().map_err(AdmitError::Refused)
    }
}

impl Store {
    /// Names the store in `folder`.
    pub fn at(folder: impl Into<PathBuf>) -> Self {
        Self(ampoule_store::Store::at(folder))
    }

    /// Returns the folder that holds the image with `measurement`.
    pub fn folder_of(&self, measurement: Digest) -> PathBuf {
        self.0.folder_of(measurement)
    }

    /// Admits `candidate`, stores it, and points its name at it.
    pub fn add(&self, candidate: &Candidate, policy: &Policy) -> Result<VerifiedImage, AdmitError> {
        self.add_if(candidate, policy, |_, _| true).map(|(image, _)| image)
    }

    /// Adds an image as [`Self::add`] does, but moves a name that is in use only if `may_replace`
    /// says so. It also returns whether the name now means the new image.
    pub fn add_if(
        &self,
        candidate: &Candidate,
        policy: &Policy,
        may_replace: impl FnOnce(&StoredImage, &Tool) -> bool,
    ) -> Result<(VerifiedImage, bool), AdmitError> {
        // The view is made first, so that an image which it refuses is not stored.
        let image = admit(candidate, policy, &Expected::default()).map_err(AdmitError::Refused)?;
        let (_, is_current) = self.0.add_if(candidate.as_ref(), policy.as_ref(), may_replace)?;
        Ok((image, is_current))
    }

    /// Points the tool's name at `image`, which must be in the store.
    pub fn make_current(&self, image: &VerifiedImage) -> Result<(), StoreError> {
        self.0.make_current(image.as_ref())
    }

    /// Removes the selected images, and returns them. A bare name selects all of the tool's.
    pub fn remove(
        &self,
        name: &ToolName,
        selector: &Selector,
    ) -> Result<Vec<StoredImage>, StoreError> {
        self.0.remove(name, selector)
    }

    /// Finds the one image that a name and a selector mean.
    pub fn find(&self, name: &ToolName, selector: &Selector) -> Result<StoredImage, StoreError> {
        self.0.find(name, selector)
    }

    /// Lists every image, by name and then oldest first.
    pub fn list(&self) -> Result<Vec<StoredImage>, StoreError> {
        self.0.list()
    }

    /// Waits for exclusive use of the store, which lasts until the result is dropped.
    pub fn lock(&self) -> io::Result<File> {
        self.0.lock()
    }
}

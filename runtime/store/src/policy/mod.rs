//! A policy on a host: loaded from a file, and applied with the host's clock and revocation list.

mod edit;
mod error;
mod list_folder;
mod list_source;

use std::ops::Deref;
use std::path::{Path, PathBuf};

use ampoule_admission::policy::{ListFault, ListUpdate};
use ampoule_admission::revocations::{RevocationList, Revocations};
use ampoule_admission::{
    Assessment, Candidate, Expected, HostState, Policy, Refusal, SignedImage, VerifiedImage, limits,
};
use ampoule_base::files;
use ampoule_base::toml_file::{LineError, TomlFile};
use jiff::Timestamp;

pub use self::edit::{Addition, NewCredential, PolicyEditor};
pub use self::error::{EditError, PolicyError};
use self::list_folder::ListFolder;
pub use self::list_source::ListSourceError;

/// A [`Policy`] together with the place where its revocation list is installed. Each use reads the
/// list and the clock again, so a new list takes effect without loading the policy again.
#[derive(Debug)]
pub struct HostPolicy {
    policy: Policy,
    list_folder: Option<ListFolder>,
}

impl HostPolicy {
    /// Loads the policy at `path`. [`crate::Home::policy`] also sets the list's folder.
    pub fn load(path: &Path) -> Result<Self, PolicyError> {
        Ok(Self::parse(&read(path)?)?)
    }

    /// Reads a policy from text. A file that it names is found relative to `file.path`.
    pub fn parse(file: &TomlFile) -> Result<Self, LineError> {
        let policy = Policy::parse(file, |path| files::read_text(path, limits::TRUSTED_ROOT))?;
        Ok(Self { policy, list_folder: None })
    }

    /// Says where the revocation list is installed. Without this, a policy that requires one
    /// admits nothing.
    #[must_use]
    pub fn with_list_folder(self, folder: PathBuf) -> Self {
        Self { list_folder: Some(ListFolder(folder)), ..self }
    }

    /// Admits `candidate` as of now, or says why not.
    #[tracing::instrument(name = "verify", skip_all, fields(measurement = %candidate.measurement().short_hex()))]
    pub fn admit(
        &self,
        candidate: &Candidate,
        expected: &Expected,
    ) -> Result<VerifiedImage, Refusal> {
        ampoule_admission::admit(candidate, self, expected, &self.host_state())
    }

    /// Checks `candidate` as [`Self::admit`] does, with an account of every bundle and rule.
    pub fn assess(&self, candidate: &Candidate, expected: &Expected) -> Assessment {
        ampoule_admission::assess(candidate, self, expected, &self.host_state())
    }

    /// Opens an image for review. A revoked image opens too, but it cannot be run.
    pub fn open_signed(
        &self,
        candidate: &Candidate,
        expected: &Expected,
    ) -> Result<SignedImage, Refusal> {
        ampoule_admission::open_signed(candidate, self, expected, &self.host_state())
    }

    /// Returns the list that is in force now, or `None` if the policy asks for none.
    pub fn revocation_list(&self) -> Result<Option<RevocationList>, ListFault> {
        self.policy.revocation_list(&self.host_state())
    }

    /// Returns what the policy and the list in force revoke together.
    pub fn revocations(&self) -> Result<Revocations, ListFault> {
        self.policy.revocations(&self.host_state())
    }

    /// Verifies `bundle`, and makes it the list in force.
    pub fn install_revocation_list(&self, bundle: &[u8]) -> Result<ListUpdate, ListFault> {
        let folder = self.list_folder_in_use().ok_or(ListFault::NotConfigured)?;
        let _lock = folder.lock()?;
        let host = folder.read(Timestamp::now())?;
        let update = self.policy.check_list_update(bundle, &host)?;
        folder.save(bundle, &update, host.highest_serials)?;
        Ok(update)
    }

    fn list_folder_in_use(&self) -> Option<&ListFolder> {
        self.list_folder.as_ref().filter(|_| self.policy.needs_revocation_list())
    }

    fn host_state(&self) -> HostState {
        let mut host = HostState::at(Timestamp::now());
        match self.list_folder_in_use().map(|folder| folder.read(host.now)) {
            Some(Ok(installed)) => host = installed,
            // Without the serials, an older list could pass for the current one.
            Some(Err(fault)) => host.list_bundle = Err(fault),
            None => {}
        }
        host
    }
}

impl Deref for HostPolicy {
    type Target = Policy;

    fn deref(&self) -> &Policy {
        &self.policy
    }
}

fn read(path: &Path) -> Result<TomlFile, PolicyError> {
    TomlFile::read(path).map_err(|error| match error {
        error if error.is_not_found() => PolicyError::Missing { path: error.path },
        error => PolicyError::Unreadable(error),
    })
}

//! The trust policy: whose word a host takes, and what they must have said.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

pub use ampoule_admission::identity::{Identity, Subject};
pub use ampoule_admission::policy::{
    FORMAT, IsolationRules, ListFault, Signer, VmmDigests, egress,
};
use ampoule_admission::{SignerName, ToolName};
use ampoule_base::Digest;
use ampoule_base::files::ReadError;
use ampoule_base::toml_file::{LineError, TomlFile};
use ampoule_store::HostPolicy;
pub use ampoule_store::{Addition, NewCredential};

use crate::statement::RevocationList;

/// A policy that has been checked. It cannot be changed, only read.
#[derive(Debug)]
pub struct Policy(HostPolicy);

/// The folder where a host keeps its revocation list.
#[derive(Debug, Clone)]
pub struct ListStore(pub PathBuf);

/// What came of installing a revocation list.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Update {
    /// The list is new. With it comes what the list before it revoked, and this one does not.
    Installed(RevocationList, Vec<String>),
    /// The list was installed already.
    Unchanged(RevocationList),
}

/// Why a policy file could not be loaded or changed.
#[derive(Debug, thiserror::Error)]
pub enum PolicyError {
    /// There is no policy at this path, so every image is refused.
    #[error("{}", ampoule_store::PolicyError::Missing { path: .0.clone() })]
    Missing(PathBuf),
    /// The file exists but cannot be read as text.
    #[error(transparent)]
    Unreadable(ReadError),
    /// The file has a mistake.
    #[error(transparent)]
    Invalid(#[from] LineError),
    /// A change to the policy was refused for this reason.
    #[error("{0}")]
    Edit(String),
    /// The file could not be locked or written.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Changes a policy's signers. It holds a lock from reading to saving.
pub struct PolicyEditor(ampoule_store::PolicyEditor);

impl Policy {
    /// Loads the policy at `path`.
    pub fn load(path: &Path) -> Result<Self, PolicyError> {
        Ok(Self(HostPolicy::load(path)?))
    }

    /// Reads a policy from text.
    pub fn parse(file: &TomlFile) -> Result<Self, LineError> {
        HostPolicy::parse(file).map(Self)
    }

    /// Says where the revocation list is installed. Without this, a policy that requires one
    /// admits nothing.
    #[must_use]
    pub fn with_list_store(self, store: ListStore) -> Self {
        Self(self.0.with_list_folder(store.0))
    }

    /// Returns the digest of the policy's text, for logs.
    pub fn digest(&self) -> Digest {
        self.0.digest()
    }

    /// Returns the parties that the policy trusts.
    pub fn signers(&self) -> &[Signer] {
        self.0.signers()
    }

    /// Returns how many parties must attest to an image.
    pub fn quorum(&self) -> usize {
        self.0.quorum()
    }

    /// Returns the rules on what an admitted image may run in.
    pub fn isolation(&self) -> &IsolationRules {
        self.0.isolation()
    }

    /// Returns the list in force, or `None` if the policy asks for none. Any keyless identities
    /// that it revokes are enforced, but not shown.
    pub fn revocation_list(&self) -> Result<Option<RevocationList>, ListFault> {
        Ok(self.0.revocation_list()?.map(RevocationList::part_of))
    }

    /// Verifies `bundle` as this policy's list, however old it is. It fails on a list that a
    /// [`RevocationList`] cannot hold whole.
    pub fn read_revocation_list(&self, bundle: &[u8]) -> Result<RevocationList, ListFault> {
        RevocationList::whole_of(self.0.read_revocation_list(bundle)?).map_err(ListFault::Invalid)
    }

    /// Verifies `bundle`, and makes it the list in force.
    pub fn install_revocation_list(&self, bundle: &[u8]) -> Result<Update, ListFault> {
        let update = self.0.install_revocation_list(bundle)?;
        let list = RevocationList::part_of(update.list);
        Ok(match update.is_new {
            true => Update::Installed(list, update.no_longer_revoked),
            false => Update::Unchanged(list),
        })
    }
}

impl From<HostPolicy> for Policy {
    fn from(policy: HostPolicy) -> Self {
        Self(policy)
    }
}

impl AsRef<HostPolicy> for Policy {
    fn as_ref(&self) -> &HostPolicy {
        &self.0
    }
}

impl PolicyEditor {
    /// Opens the policy at `path`, or starts an empty one if there is none.
    pub fn open(path: &Path) -> Result<Self, PolicyError> {
        Ok(Self(ampoule_store::PolicyEditor::open(path)?))
    }

    /// Trusts `credential` for `tools`, or for every tool if there are none, and saves the policy.
    pub fn add(
        self,
        credential: &NewCredential,
        name: Option<SignerName>,
        tools: BTreeSet<ToolName>,
    ) -> Result<(SignerName, Addition), PolicyError> {
        Ok(self.0.add(credential, name, tools)?)
    }

    /// Removes a signer, and saves the policy.
    pub fn remove_signer(self, name: &SignerName) -> Result<(), PolicyError> {
        Ok(self.0.remove_signer(name)?)
    }

    /// Removes one key, and its signer too if that was its only credential. It saves the policy.
    pub fn remove_key(self, fingerprint: Digest) -> Result<SignerName, PolicyError> {
        Ok(self.0.remove_key(fingerprint)?)
    }

    /// Returns whether the policy has a signer called `name`.
    pub fn has_signer(&self, name: &SignerName) -> bool {
        self.0.has_signer(name)
    }
}

impl From<ampoule_store::PolicyError> for PolicyError {
    fn from(error: ampoule_store::PolicyError) -> Self {
        use ampoule_store::PolicyError as Current;
        match error {
            Current::Missing { path } => Self::Missing(path),
            Current::Unreadable(error) => Self::Unreadable(error),
            Current::Invalid(error) => Self::Invalid(error),
            Current::Edit(error) => Self::Edit(error.to_string()),
            Current::Io(error) => Self::Io(error),
            other => Self::Io(io::Error::other(other.to_string())),
        }
    }
}

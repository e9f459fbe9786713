//! Changes a policy's signers, keeping its comments and layout.

#[cfg(feature = "remote")]
mod catalogues;

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;

use ampoule_admission::identity::{Identity, Subject};
use ampoule_admission::policy::{CatalogueRule, FORMAT, Signer};
use ampoule_admission::{PublicKey, SignerName, ToolName};
use ampoule_base::error::Escaped;
use ampoule_base::toml_file::TomlFile;
use ampoule_base::{Digest, files};
use toml_edit::{Array, ArrayOfTables, DocumentMut, InlineTable, Item, Table, Value, value};

#[cfg(feature = "remote")]
pub use self::catalogues::{FollowOptions, Party};
use super::HostPolicy;
use super::error::{EditError, PolicyError};

/// A credential to add to a policy.
#[derive(Debug, Clone)]
pub enum NewCredential {
    /// A public key.
    Key(PublicKey),
    /// An identity that signs without a key of its own.
    Identity(Identity),
}

/// What adding a credential did to a policy.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Addition {
    /// A new signer was added, with this credential.
    NewSigner,
    /// An existing party gained a credential, and still has one vote.
    NewCredential,
    /// The signer had this credential already, so nothing changed.
    AlreadyTrusted,
}

/// A policy file that is open for one change to its signers. It holds a lock from reading to
/// saving, so that two edits at once lose neither.
pub struct PolicyEditor {
    file: TomlFile,
    document: DocumentMut,
    policy: HostPolicy,
    _lock: File,
}

impl PolicyEditor {
    /// Locks and reads the policy at `path`, or starts an empty one if there is none.
    pub fn open(path: &Path) -> Result<Self, PolicyError> {
        let absolute = std::path::absolute(path)?;
        let lock = files::lock_folder(absolute.parent().unwrap_or(&absolute))?;
        let file = match super::read(path) {
            Err(PolicyError::Missing { path }) => {
                TomlFile { path, text: format!("format = {FORMAT}\n") }
            }
            read => read?,
        };
        let policy = HostPolicy::parse(&file)?;
        let document = file.text.parse().map_err(|error: toml_edit::TomlError| {
            EditError::Uneditable { source: Escaped::new(error) }
        })?;
        Ok(Self { file, document, policy, _lock: lock })
    }

    /// Trusts `credential` as the signer `name`, and saves the policy. Returns the signer's name
    /// and what changed.
    ///
    /// With no `name`, the credential keeps its present owner or gets a name from its digest. A new
    /// signer is trusted for `tools`, or for every tool if that is empty. For an existing signer,
    /// `tools` must be empty or what it has already.
    pub fn add(
        mut self,
        credential: &NewCredential,
        name: Option<SignerName>,
        tools: BTreeSet<ToolName>,
    ) -> Result<(SignerName, Addition), PolicyError> {
        let (name, addition) = self.add_unsaved(credential, name, tools)?;
        if addition != Addition::AlreadyTrusted {
            self.save()?;
        }
        Ok((name, addition))
    }

    fn add_unsaved(
        &mut self,
        credential: &NewCredential,
        name: Option<SignerName>,
        tools: BTreeSet<ToolName>,
    ) -> Result<(SignerName, Addition), PolicyError> {
        let owner = self.policy.signers().iter().find(|signer| credential.belongs_to(signer));
        let name =
            name.or(owner.map(|owner| owner.name.clone())).unwrap_or(credential.default_name());
        if let Some(owner) = owner.filter(|owner| owner.name != name) {
            return Err(EditError::SharedCredential { owner: owner.name.clone() }.into());
        }
        let position = self.position_of(&name);
        if let Some(signer) = position.map(|position| &self.policy.signers()[position])
            && !tools.is_empty()
            && signer.tools.as_ref() != Some(&tools)
        {
            return Err(EditError::OtherScope { signer: name, tools: signer.tools.clone() }.into());
        }
        if owner.is_some() {
            return Ok((name, Addition::AlreadyTrusted));
        }

        let signers = tables(self.document.as_table_mut(), "signer");
        if position.is_none() {
            let mut signer = Table::new();
            signer["name"] = value(name.as_str());
            if !tools.is_empty() {
                signer["tools"] = value(tools.iter().map(ToolName::as_str).collect::<Array>());
            }
            signers.push(signer);
        }
        let index = position.unwrap_or(signers.len() - 1);
        credential.add_to(signers.get_mut(index).expect("the policy was parsed from these tables"));
        self.check()?;
        Ok((name, position.map_or(Addition::NewSigner, |_| Addition::NewCredential)))
    }

    /// Removes a signer with all its credentials, and saves the policy.
    pub fn remove_signer(mut self, name: &SignerName) -> Result<(), PolicyError> {
        let position = self.require_signer(name)?;
        self.remove_from_catalogues(name)?;
        tables(self.document.as_table_mut(), "signer").remove(position);
        self.save()
    }

    /// Takes a party out of each catalogue's signers, unless one cannot do without it.
    fn remove_from_catalogues(&mut self, party: &SignerName) -> Result<(), EditError> {
        let rules = self.policy.catalogues().iter().enumerate();
        for (index, rule) in rules.filter(|(_, rule)| rule.names(party)) {
            let CatalogueRule { name, publisher, signers, quorum, .. } = rule;
            if publisher == party || signers.len() == *quorum {
                return Err(EditError::NeededByCatalogue {
                    signer: party.clone(),
                    catalogue: name.clone(),
                });
            }
            let others = signers.iter().filter(|signer| *signer != party);
            if let Some(entry) = tables(self.document.as_table_mut(), "catalogue").get_mut(index) {
                entry["signers"] = value(others.map(SignerName::as_str).collect::<Array>());
            }
        }
        Ok(())
    }

    /// Removes one key, and its party too if that was its only credential.
    pub fn remove_key(mut self, fingerprint: Digest) -> Result<SignerName, PolicyError> {
        let is_this_key = |key: &PublicKey| key.fingerprint() == fingerprint;
        let position =
            self.policy.signers().iter().position(|signer| signer.keys.iter().any(is_this_key));
        let position = position.ok_or(EditError::UnknownKey { fingerprint })?;
        let owner = self.policy.signers()[position].clone();
        if owner.identities.is_empty() && owner.keys.iter().all(is_this_key) {
            return self.remove_signer(&owner.name).map(|()| owner.name);
        }
        let signer = tables(self.document.as_table_mut(), "signer").get_mut(position);
        if let Some(keys) = signer.and_then(|signer| signer.get_mut("keys")?.as_array_mut()) {
            let mut parsed = owner.keys.iter();
            keys.retain(|_| !parsed.next().is_some_and(is_this_key));
        }
        self.save().map(|()| owner.name)
    }

    /// Returns whether the policy has a signer of this name.
    pub fn has_signer(&self, name: &SignerName) -> bool {
        self.position_of(name).is_some()
    }

    fn position_of(&self, name: &SignerName) -> Option<usize> {
        self.policy.signers().iter().position(|signer| signer.name == *name)
    }

    fn require_signer(&self, name: &SignerName) -> Result<usize, EditError> {
        self.position_of(name).ok_or_else(|| {
            let known = self.policy.signers().iter().map(|signer| signer.name.clone()).collect();
            EditError::UnknownSigner { name: name.clone(), known }
        })
    }

    /// Reads the changed text as a policy again, and fails if it has a mistake.
    fn check(&mut self) -> Result<(), PolicyError> {
        self.file.text = self.document.to_string();
        self.policy = HostPolicy::parse(&self.file)
            .map_err(|error| EditError::InvalidResult { source: Escaped::new(error.message) })?;
        Ok(())
    }

    pub(crate) fn save(mut self) -> Result<(), PolicyError> {
        self.check()?;
        Ok(files::write_atomically(&self.file.path, self.file.text.as_bytes())?)
    }
}

impl NewCredential {
    fn belongs_to(&self, signer: &Signer) -> bool {
        match self {
            Self::Key(key) => signer.keys.contains(key),
            Self::Identity(identity) => signer.identities.contains(identity),
        }
    }

    fn default_name(&self) -> SignerName {
        let name = match self {
            Self::Key(key) => format!("key-{}", key.fingerprint().short_hex()),
            Self::Identity(identity) => {
                format!("keyless-{}", Digest::of(identity.to_string()).short_hex())
            }
        };
        name.parse().expect("letters, digits and a dash make a name")
    }

    fn add_to(&self, signer: &mut Table) {
        match self {
            Self::Key(key) => {
                if let Some(keys) =
                    signer.entry("keys").or_insert(value(Array::new())).as_array_mut()
                {
                    keys.push(key.to_string());
                }
            }
            Self::Identity(Identity { issuer, subject }) => {
                let mut entry = InlineTable::from_iter([("issuer", issuer)]);
                entry.extend(match subject {
                    Subject::Exact(identity) => vec![("identity", Value::from(identity))],
                    Subject::Source { repository, git_ref } => {
                        vec![("repository", repository.to_string().into()), ("ref", git_ref.into())]
                    }
                });
                tables(signer, "keyless").push(entry.into_table());
            }
        }
    }
}

/// Returns the array of tables at `key`, whether it was absent, inline or written with headers.
fn tables<'a>(parent: &'a mut Table, key: &str) -> &'a mut ArrayOfTables {
    let item = parent.entry(key).or_insert(Item::None);
    *item = Item::ArrayOfTables(std::mem::take(item).into_array_of_tables().unwrap_or_default());
    item.as_array_of_tables_mut().expect("it was just made one")
}

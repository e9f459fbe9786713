//! Adds and removes a policy's `[[catalogue]]` entries, with the signers that only they need.

use std::collections::BTreeSet;
use std::path::Path;

use ampoule_admission::catalogue::CatalogueName;
use ampoule_admission::{SignerName, ToolName};
use toml_edit::{Array, Item, Table, value};

use super::{Addition, NewCredential, PolicyEditor, tables};
use crate::policy::HostPolicy;
use crate::policy::error::{EditError, PolicyError};

/// A party that a catalogue is to trust.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Party {
    /// Its name in the policy. Without one, it keeps its present name or gets one from a digest.
    pub name: Option<SignerName>,
    /// Its credentials. With none, the policy must have a signer of this name already.
    pub credentials: Vec<NewCredential>,
}

/// Whom a host trusts for a catalogue, and what it takes from it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct FollowOptions {
    /// The party that signs the releases. Its vote counts too.
    pub publisher: Party,
    /// The other parties whose votes count.
    pub signers: Vec<Party>,
    /// How many of all those must vote for an image.
    pub quorum: usize,
    /// The name that the releases must have. The default is a registry's address, or whatever the
    /// release in a folder or a file says.
    pub name: Option<CatalogueName>,
    /// The only tools to take, or none for all.
    pub tools: BTreeSet<ToolName>,
    /// The tools not to take.
    pub except: BTreeSet<ToolName>,
    /// The lowest serial to accept.
    pub minimum_serial: u32,
    /// How many earlier images of each tool a sync leaves in the store. `None` means all.
    pub keep: Option<u32>,
    /// Whether to reach the registry without TLS.
    pub plain_http: bool,
}

impl Party {
    /// Describes a party by its name, its credentials or both.
    pub fn new(name: Option<SignerName>, credentials: Vec<NewCredential>) -> Self {
        Self { name, credentials }
    }
}

impl FollowOptions {
    /// Makes the options that take every tool on the word of `publisher` alone.
    pub fn new(publisher: Party) -> Self {
        Self {
            publisher,
            signers: Vec::new(),
            quorum: 1,
            name: None,
            tools: BTreeSet::new(),
            except: BTreeSet::new(),
            minimum_serial: 0,
            keep: None,
            plain_http: false,
        }
    }
}

impl PolicyEditor {
    /// Adds the party to the policy's signers, without saving, and returns its name. If it is new,
    /// it is also noted in `added`.
    pub(crate) fn add_party(
        &mut self,
        party: &Party,
        added: &mut BTreeSet<SignerName>,
    ) -> Result<SignerName, PolicyError> {
        let mut name = party.name.clone();
        for credential in &party.credentials {
            let (owner, addition) = self.add_unsaved(credential, name, BTreeSet::new())?;
            added.extend((addition == Addition::NewSigner).then(|| owner.clone()));
            name = Some(owner);
        }
        let name = name.ok_or(EditError::NamelessParty)?;
        self.require_signer(&name)?;
        Ok(name)
    }

    /// Writes the entry for the catalogue `name`, without saving. `parties` starts with the
    /// publisher. Those in `added` are trusted for nothing but this catalogue's tools.
    pub(crate) fn set_catalogue(
        &mut self,
        name: &CatalogueName,
        address: &str,
        parties: &[SignerName],
        added: &BTreeSet<SignerName>,
        options: &FollowOptions,
    ) -> Result<(), PolicyError> {
        let position = self.policy.catalogues().iter().position(|rule| rule.name == *name);
        if let Some(rule) = position.map(|position| &self.policy.catalogues()[position])
            && rule.publisher != parties[0]
        {
            let publisher = rule.publisher.clone();
            return Err(EditError::OtherPublisher { catalogue: name.clone(), publisher }.into());
        }
        let signers: BTreeSet<_> = parties.iter().map(SignerName::as_str).collect();
        let names = |tools: &BTreeSet<ToolName>| {
            (!tools.is_empty())
                .then(|| value(tools.iter().map(ToolName::as_str).collect::<Array>()))
        };
        let fields = [
            ("name", Some(value(name.as_str()))),
            ("address", Some(value(address))),
            ("plain-http", options.plain_http.then(|| value(true))),
            ("publisher", Some(value(parties[0].as_str()))),
            ("signers", Some(value(signers.into_iter().collect::<Array>()))),
            ("quorum", Some(value(i64::try_from(options.quorum).unwrap_or(i64::MAX)))),
            ("tools", names(&options.tools)),
            ("except", names(&options.except)),
            (
                "minimum-serial",
                (options.minimum_serial > 0).then(|| value(i64::from(options.minimum_serial))),
            ),
            ("keep", options.keep.map(|keep| value(i64::from(keep)))),
        ];

        let catalogues = tables(self.document.as_table_mut(), "catalogue");
        if position.is_none() {
            catalogues.push(Table::new());
        }
        let index = position.unwrap_or(catalogues.len() - 1);
        let entry = catalogues.get_mut(index).expect("the policy was parsed from these tables");
        for (key, item) in fields {
            entry[key] = item.unwrap_or(Item::None);
        }
        let signers = tables(self.document.as_table_mut(), "signer");
        for (entry, signer) in signers.iter_mut().zip(self.policy.signers()) {
            if added.contains(&signer.name) {
                entry["tools"] = value(Array::new());
            }
        }
        self.remove_idle_signers(position, parties);
        self.check()
    }

    /// Removes a catalogue's entry and the signers that had no other role, without saving.
    pub(crate) fn remove_catalogue(&mut self, name: &CatalogueName) -> Result<(), PolicyError> {
        let position = self.policy.catalogues().iter().position(|rule| rule.name == *name);
        if let Some(position) = position {
            tables(self.document.as_table_mut(), "catalogue").remove(position);
        }
        self.remove_idle_signers(position, &[]);
        self.check()
    }

    /// Returns the policy as the home in the folder `home` would have it after the changes so far.
    pub(crate) fn draft(&self, home: &Path) -> Result<HostPolicy, PolicyError> {
        Ok(HostPolicy::parse(&self.file)?.with_list_folder(home.into()))
    }

    /// Removes the signers whose only role was in the catalogue at `position`, but for `kept`.
    fn remove_idle_signers(&mut self, position: Option<usize>, kept: &[SignerName]) {
        let Some(position) = position else { return };
        let policy = &self.policy;
        let mut others = policy.catalogues().to_vec();
        others.remove(position);
        let mut signers = policy.signers().iter();
        tables(self.document.as_table_mut(), "signer").retain(|_| {
            signers.next().is_none_or(|signer| {
                signer.tools.as_ref().is_none_or(|tools| !tools.is_empty())
                    || kept.contains(&signer.name)
                    || policy.signs_lists_or_scans(&signer.name)
                    || others.iter().any(|rule| rule.names(&signer.name))
            })
        });
    }
}

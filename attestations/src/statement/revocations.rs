//! The first version of the signed list of what must no longer run.

use std::collections::BTreeSet;

pub use ampoule_admission::revocations::{Fingerprint, PREDICATE_TYPE, SUBJECT};
use ampoule_admission::{ComponentRange, revocations as current};
use ampoule_base::Digest;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Statement;

/// A revocation list in the first version, which cannot revoke a keyless identity.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RevocationList {
    /// A number that rises with each list. A host never goes back to a lower one.
    pub serial: u64,
    /// When the list was made.
    pub issued: Timestamp,
    /// When hosts stop accepting the list.
    pub expires: Timestamp,
    /// What the list withdraws.
    pub revoked: Revoked,
}

/// What a [`RevocationList`] withdraws.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Revoked {
    /// The images that must not run.
    pub measurements: BTreeSet<Digest>,
    /// The keys whose signatures no longer count.
    pub keys: BTreeSet<Fingerprint>,
    /// The versions of components that no image may hold.
    pub components: Vec<ComponentRange>,
}

impl Revoked {
    /// Adds those entries of `more` that are not here yet.
    pub fn extend(&mut self, more: Self) {
        let mut all = current::Revocations::from(std::mem::take(self));
        all.extend(more.into());
        *self = Self::part_of(all);
    }

    /// Returns whether the key with `fingerprint` is revoked.
    pub fn has_key(&self, fingerprint: Digest) -> bool {
        self.keys.contains(&Fingerprint(fingerprint))
    }

    fn part_of(
        current::Revocations { measurements, keys, components, .. }: current::Revocations,
    ) -> Self {
        Self { measurements, keys, components }
    }
}

impl From<Revoked> for current::Revocations {
    fn from(view: Revoked) -> Self {
        let mut revoked = Self::default();
        revoked.measurements = view.measurements;
        revoked.keys = view.keys;
        revoked.components = view.components;
        revoked
    }
}

impl RevocationList {
    /// Returns the statement to sign.
    pub fn to_statement(&self) -> Statement {
        current::RevocationList::from(self.clone()).to_statement().into()
    }

    /// Reads a list, and fails if it has an entry that this type cannot hold.
    pub fn from_statement(statement: &Statement) -> Result<Self, String> {
        Self::whole_of(current::RevocationList::from_statement(&statement.clone().into())?)
    }

    /// Makes the view of `list`, and fails if that would lose an entry. It is for a caller that may
    /// sign the list again.
    pub(crate) fn whole_of(list: current::RevocationList) -> Result<Self, String> {
        let view = Self::part_of(list.clone());
        if current::RevocationList::from(view.clone()) != list {
            return Err("it revokes a keyless identity or has another newer entry, so read it with `ampoule::admission`".into());
        }
        Ok(view)
    }

    /// Makes the view of `list` without the entries that it cannot hold, which are still enforced.
    /// It is for a caller that only looks at the list.
    pub(crate) fn part_of(list: current::RevocationList) -> Self {
        let revoked = Revoked::part_of(list.revoked);
        Self { serial: list.serial, issued: list.issued, expires: list.expires, revoked }
    }
}

impl From<RevocationList> for current::RevocationList {
    fn from(view: RevocationList) -> Self {
        Self::new(view.serial, view.issued, view.expires, view.revoked.into())
    }
}

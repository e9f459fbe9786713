//! A signed, expiring list of what must no longer run.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use ampoule_base::text::excerpt;
use ampoule_base::{Digest, InvalidValue};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::bundle::Credential;
use crate::identity::Identity;
use crate::statement::{Resource, Statement};
use crate::{ComponentRange, PublicKey};

/// The predicate type of a revocation list in the first version.
pub const PREDICATE_TYPE: &str = "urn:ampoule:revocations:v1";
/// The predicate type of a list that revokes a keyless identity. Any other list keeps the first
/// version's type, so that older hosts can read it.
pub const PREDICATE_TYPE_V2: &str = "urn:ampoule:revocations:v2";
/// The text whose digest is every list's subject. A list is about no one file, but a statement
/// needs a subject.
pub const SUBJECT: &str = "ampoule revocation list";

/// A revocation list of either version. Unknown fields are refused, since ignoring a revocation
/// would fail open.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RevocationList {
    /// A number that rises with each list. A host never goes back to a lower one.
    pub serial: u64,
    /// When the list was made.
    pub issued: Timestamp,
    /// When hosts stop accepting the list.
    pub expires: Timestamp,
    /// What the list withdraws.
    pub revoked: Revocations,
}

/// Everything that a policy or a list withdraws.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Revocations {
    /// The images that must not run.
    pub measurements: BTreeSet<Digest>,
    /// The keys whose signatures no longer count.
    pub keys: BTreeSet<Fingerprint>,
    /// The keyless identities whose signatures no longer count.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub keyless: Vec<Identity>,
    /// The versions of components that no image may hold.
    pub components: Vec<ComponentRange>,
}

impl Revocations {
    /// Adds those entries of `more` that are not here yet.
    pub fn extend(&mut self, more: Self) {
        self.measurements.extend(more.measurements);
        self.keys.extend(more.keys);
        add_new(&mut self.keyless, more.keyless);
        add_new(&mut self.components, more.components);
    }

    /// Returns whether signatures made with `credential` no longer count.
    pub fn has_credential(&self, credential: &Credential) -> bool {
        match credential {
            Credential::Key(key) => self.keys.contains(&Fingerprint(*key)),
            Credential::Certificate(claims) => {
                self.keyless.iter().any(|identity| identity.could_match(claims))
            }
        }
    }

    /// Describes each entry in words, so that two lists can be compared.
    pub fn entries(&self) -> BTreeSet<String> {
        let measurements = self.measurements.iter().map(|digest| format!("image {digest}"));
        let keys = self.keys.iter().map(|key| format!("key {key}"));
        let identities = self.keyless.iter().map(ToString::to_string);
        let components = self.components.iter().map(ToString::to_string);
        measurements.chain(keys).chain(identities).chain(components).collect()
    }
}

/// Appends each entry of `more` whose text is not in `known` yet.
fn add_new<T: ToString>(known: &mut Vec<T>, more: Vec<T>) {
    let mut seen: BTreeSet<_> = known.iter().map(T::to_string).collect();
    known.extend(more.into_iter().filter(|entry| seen.insert(entry.to_string())));
}

impl RevocationList {
    /// Makes a list that hosts accept until `expires`.
    pub fn new(serial: u64, issued: Timestamp, expires: Timestamp, revoked: Revocations) -> Self {
        Self { serial, issued, expires, revoked }
    }

    /// Returns the statement to sign, in the oldest version that can hold the list.
    pub fn to_statement(&self) -> Statement {
        self.to_statement_about(SUBJECT)
    }

    pub(crate) fn to_statement_about(&self, subject: &str) -> Statement {
        let predicate_type =
            if self.revoked.keyless.is_empty() { PREDICATE_TYPE } else { PREDICATE_TYPE_V2 };
        Statement::new(Resource::new(subject, Digest::of(subject)), predicate_type, self)
    }

    /// Reads a list of either version.
    pub fn from_statement(statement: &Statement) -> Result<Self, String> {
        Self::from_statement_about(statement, SUBJECT)
    }

    pub(crate) fn from_statement_about(
        statement: &Statement,
        subject: &str,
    ) -> Result<Self, String> {
        let has_subject = statement.subjects().any(|named| named == Digest::of(subject));
        if ![PREDICATE_TYPE, PREDICATE_TYPE_V2].contains(&&*statement.predicate_type)
            || !has_subject
        {
            return Err("it is a statement of another type".into());
        }
        Self::deserialize(&statement.predicate).map_err(|error| excerpt(error.to_string()))
    }
}

/// A key's fingerprint, which may be written as the key itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fingerprint(pub Digest);

impl FromStr for Fingerprint {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let digest =
            text.parse().ok().or_else(|| Some(PublicKey::from_str(text).ok()?.fingerprint()));
        // Only the first line is shown, in case this is a private key.
        let shown = text.trim().lines().next().unwrap_or_default();
        digest
            .map(Self)
            .ok_or_else(|| InvalidValue::new(shown, "a public key or its `sha256:` fingerprint"))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

ampoule_base::serde_as_text!(Fingerprint);

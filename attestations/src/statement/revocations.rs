//! A signed, expiring list of what must no longer run.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Resource, Statement};
use crate::bundle::Credential;
use crate::policy::Identity;
use crate::text::excerpt;
use crate::{ComponentRange, Digest, InvalidValue, PublicKey};

pub const PREDICATE_TYPE: &str = "urn:ampoule:revocations:v1";
/// A list has this type only if it revokes a keyless identity, so that older hosts read the rest.
pub const PREDICATE_TYPE_V2: &str = "urn:ampoule:revocations:v2";
/// A list is about no one file, but a statement needs a subject: these bytes stand in.
pub const SUBJECT: &str = "ampoule revocation list";

/// A revocation list of either version. Unknown fields are refused, since ignoring a revocation
/// would fail open.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RevocationListV2 {
    pub serial: u64,
    pub issued: Timestamp,
    pub expires: Timestamp,
    pub revoked: Revocations,
}

/// Everything that a policy or a list withdraws.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Revocations {
    pub measurements: BTreeSet<Digest>,
    pub keys: BTreeSet<Fingerprint>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub keyless: Vec<Identity>,
    pub components: Vec<ComponentRange>,
}

impl Revocations {
    /// Adds those of `more` that are not here yet.
    pub fn extend(&mut self, more: Self) {
        self.measurements.extend(more.measurements);
        self.keys.extend(more.keys);
        add_new(&mut self.keyless, more.keyless);
        add_new(&mut self.components, more.components);
    }

    /// Whether signatures made with `credential` no longer count.
    pub fn has_credential(&self, credential: &Credential) -> bool {
        match credential {
            Credential::Key(key) => self.keys.contains(&Fingerprint(*key)),
            Credential::Certificate(claims) => {
                self.keyless.iter().any(|identity| identity.could_match(claims))
            }
        }
    }

    pub(crate) fn entries(&self) -> BTreeSet<String> {
        let measurements = self.measurements.iter().map(|digest| format!("image {digest}"));
        let keys = self.keys.iter().map(|key| format!("key {key}"));
        let identities = self.keyless.iter().map(ToString::to_string);
        let components = self.components.iter().map(ToString::to_string);
        measurements.chain(keys).chain(identities).chain(components).collect()
    }
}

fn add_new<T: ToString>(known: &mut Vec<T>, more: Vec<T>) {
    let mut seen: BTreeSet<_> = known.iter().map(T::to_string).collect();
    known.extend(more.into_iter().filter(|entry| seen.insert(entry.to_string())));
}

impl RevocationListV2 {
    /// A list that hosts accept from `issued` until `expires`.
    pub fn new(serial: u64, issued: Timestamp, expires: Timestamp, revoked: Revocations) -> Self {
        Self { serial, issued, expires, revoked }
    }

    /// The statement to sign, in the oldest version that can hold the list.
    pub fn to_statement(&self) -> Statement {
        let predicate_type =
            if self.revoked.keyless.is_empty() { PREDICATE_TYPE } else { PREDICATE_TYPE_V2 };
        Statement::new(Resource::new(SUBJECT, Digest::of(SUBJECT)), predicate_type, self)
    }

    /// Reads a list of either version.
    pub fn from_statement(statement: &Statement) -> Result<Self, String> {
        let has_subject = statement.subjects().any(|subject| subject == Digest::of(SUBJECT));
        if ![PREDICATE_TYPE, PREDICATE_TYPE_V2].contains(&&*statement.predicate_type)
            || !has_subject
        {
            return Err("it is a statement of another type".into());
        }
        Self::deserialize(&statement.predicate).map_err(|error| excerpt(error.to_string()))
    }

    /// For callers that only look at a list. One that signs it again must not lose an entry.
    pub(crate) fn without_keyless(self) -> RevocationList {
        let Revocations { measurements, keys, components, .. } = self.revoked;
        let revoked = Revoked { measurements, keys, components };
        RevocationList { serial: self.serial, issued: self.issued, expires: self.expires, revoked }
    }
}

/// A list in the first version, which cannot revoke a keyless identity.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RevocationList {
    pub serial: u64,
    pub issued: Timestamp,
    pub expires: Timestamp,
    pub revoked: Revoked,
}

/// What a [`RevocationList`] withdraws.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Revoked {
    pub measurements: BTreeSet<Digest>,
    pub keys: BTreeSet<Fingerprint>,
    pub components: Vec<ComponentRange>,
}

impl Revoked {
    pub fn extend(&mut self, more: Self) {
        self.measurements.extend(more.measurements);
        self.keys.extend(more.keys);
        add_new(&mut self.components, more.components);
    }

    pub fn has_key(&self, fingerprint: Digest) -> bool {
        self.keys.contains(&Fingerprint(fingerprint))
    }
}

impl RevocationList {
    pub fn to_statement(&self) -> Statement {
        Statement::new(Resource::new(SUBJECT, Digest::of(SUBJECT)), PREDICATE_TYPE, self)
    }

    pub fn from_statement(statement: &Statement) -> Result<Self, String> {
        RevocationListV2::from_statement(statement)?.try_into()
    }
}

impl TryFrom<RevocationListV2> for RevocationList {
    type Error = String;

    fn try_from(list: RevocationListV2) -> Result<Self, String> {
        match list.revoked.keyless.is_empty() {
            true => Ok(list.without_keyless()),
            false => {
                Err("it revokes a keyless identity, so read it as a `RevocationListV2`".into())
            }
        }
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

serde_as_text!(Fingerprint);

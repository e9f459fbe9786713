//! A signed, expiring list of what must no longer run.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Resource, Statement};
use crate::text::excerpt;
use crate::{ComponentRange, Digest, InvalidValue, PublicKey};

pub const PREDICATE_TYPE: &str = "urn:ampoule:revocations:v1";
/// A list is about no one file, but a statement needs a subject: these bytes stand in.
pub const SUBJECT: &str = "ampoule revocation list";

/// Unknown fields are refused, since ignoring a revocation would fail open.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RevocationList {
    pub serial: u64,
    pub issued: Timestamp,
    pub expires: Timestamp,
    pub revoked: Revoked,
}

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
        for range in more.components {
            if !self.components.contains(&range) {
                self.components.push(range);
            }
        }
    }

    pub(crate) fn entries(&self) -> BTreeSet<String> {
        let measurements = self.measurements.iter().map(|it| format!("image {it}"));
        let keys = self.keys.iter().map(|it| format!("key {it}"));
        measurements.chain(keys).chain(self.components.iter().map(ToString::to_string)).collect()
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
        let has_subject = statement.subjects().any(|subject| subject == Digest::of(SUBJECT));
        if statement.predicate_type != PREDICATE_TYPE || !has_subject {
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

serde_as_text!(Fingerprint);

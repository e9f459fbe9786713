//! What signers say: in-toto statements, and the predicates that Ampoule understands.

pub mod audit;
pub mod provenance;
pub mod sbom;

use std::collections::BTreeMap;
use std::fmt;

use ampoule_base::{Digest, json};
use serde::{Deserialize, Serialize};

pub use self::audit::Audit;
pub use self::provenance::Provenance;
pub use self::sbom::Sbom;
use crate::candidate::IMAGE_FILE;

pub const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";
const STATEMENT_V1: &str = "https://in-toto.io/Statement/v1";
/// What `cosign attest-blob --predicate` writes. The fields that Ampoule reads are the same.
const STATEMENT_V0_1: &str = "https://in-toto.io/Statement/v0.1";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Statement {
    #[serde(rename = "_type")]
    pub statement_type: String,
    pub subject: Vec<Resource>,
    pub predicate_type: String,
    #[serde(default)]
    pub predicate: serde_json::Value,
}

/// An in-toto resource descriptor: a subject, or something that went into one.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Resource {
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub uri: String,
    pub digest: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, serde_json::Value>,
}

impl Resource {
    pub fn new(name: impl Into<String>, digest: Digest) -> Self {
        Self {
            name: name.into(),
            digest: [("sha256".into(), digest.hex())].into(),
            ..Self::default()
        }
    }

    pub fn sha256(&self) -> Option<Digest> {
        Digest::from_hex(self.digest.get("sha256")?).ok()
    }
}

impl Statement {
    pub fn about_image(measurement: Digest, predicate: &Predicate) -> Self {
        let subject = Resource::new(IMAGE_FILE, measurement);
        Self::new(subject, predicate.kind().predicate_type(), predicate)
    }

    /// Makes a statement of any type about `subject`.
    pub fn new(subject: Resource, predicate_type: &str, predicate: &impl Serialize) -> Self {
        Self {
            statement_type: STATEMENT_V1.into(),
            subject: vec![subject],
            predicate_type: predicate_type.into(),
            predicate: serde_json::to_value(predicate).expect("predicates have only text keys"),
        }
    }

    pub fn from_json(bytes: &[u8]) -> Option<Self> {
        let statement: Self = serde_json::from_slice(bytes).ok()?;
        [STATEMENT_V1, STATEMENT_V0_1].contains(&&*statement.statement_type).then_some(statement)
    }

    pub fn to_json(&self) -> Vec<u8> {
        json::pretty(self)
    }

    pub fn subjects(&self) -> impl Iterator<Item = Digest> {
        self.subject.iter().filter_map(Resource::sha256)
    }

    pub fn kind(&self) -> Option<Kind> {
        Kind::ALL.iter().copied().find(|kind| kind.predicate_type() == self.predicate_type)
    }
}

/// The kinds of statement about an image.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Kind {
    Provenance,
    Sbom,
    Audit,
}

impl Kind {
    pub const ALL: &[Self] = &[Self::Provenance, Self::Sbom, Self::Audit];

    pub fn predicate_type(self) -> &'static str {
        match self {
            Self::Provenance => "https://slsa.dev/provenance/v1",
            Self::Sbom => "https://cyclonedx.org/bom",
            Self::Audit => "urn:ampoule:audit:v1",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Provenance => "provenance",
            Self::Sbom => "sbom",
            Self::Audit => "audit",
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Predicate {
    Provenance(Box<Provenance>),
    Sbom(Box<Sbom>),
    Audit(Audit),
}

impl Predicate {
    pub fn parse(kind: Kind, value: &serde_json::Value) -> serde_json::Result<Self> {
        Ok(match kind {
            Kind::Provenance => Self::Provenance(Deserialize::deserialize(value)?),
            Kind::Sbom => Self::Sbom(Deserialize::deserialize(value)?),
            Kind::Audit => Self::Audit(Deserialize::deserialize(value)?),
        })
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Provenance(_) => Kind::Provenance,
            Self::Sbom(_) => Kind::Sbom,
            Self::Audit(_) => Kind::Audit,
        }
    }
}

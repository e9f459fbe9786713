//! What signers say: in-toto statements, and the three predicates of the first release.

pub mod revocations;

use std::fmt;

use ampoule_admission::statement as current;
pub use ampoule_admission::statement::{
    Audit, PAYLOAD_TYPE, Provenance, Resource, Sbom, audit, provenance, sbom,
};
use ampoule_base::{Digest, json};
use serde::{Deserialize, Serialize};

pub use self::revocations::RevocationList;

/// An in-toto statement.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Statement {
    /// The version of in-toto's statement format, as a URI.
    #[serde(rename = "_type")]
    pub statement_type: String,
    /// What the statement is about.
    pub subject: Vec<Resource>,
    /// The URI that says how to read the predicate.
    pub predicate_type: String,
    /// What the statement says.
    #[serde(default)]
    pub predicate: serde_json::Value,
}

/// A kind of statement about an image.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// Who built the image, and from what.
    Provenance,
    /// Which components the image holds.
    Sbom,
    /// What an audit of the packed image found.
    Audit,
}

/// What a statement about an image says.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Predicate {
    /// Who built the image, and from what.
    Provenance(Box<Provenance>),
    /// Which components the image holds.
    Sbom(Box<Sbom>),
    /// What an audit of the packed image found.
    Audit(Audit),
}

impl Statement {
    /// Makes the statement that the image with `measurement` has `predicate`.
    pub fn about_image(measurement: Digest, predicate: &Predicate) -> Self {
        current::Statement::about_image(measurement, &predicate.clone().into()).into()
    }

    /// Reads a statement in a version of in-toto's format that Ampoule knows.
    pub fn from_json(bytes: &[u8]) -> Option<Self> {
        current::Statement::from_json(bytes).map(Self::from)
    }

    /// Writes the statement as it is signed.
    pub fn to_json(&self) -> Vec<u8> {
        json::pretty(self)
    }

    /// Returns the SHA-256 digest of each subject that has one.
    pub fn subjects(&self) -> impl Iterator<Item = Digest> {
        self.subject.iter().filter_map(Resource::sha256)
    }

    /// Returns the statement's kind, if it is one of the three.
    pub fn kind(&self) -> Option<Kind> {
        Kind::ALL.into_iter().find(|kind| kind.predicate_type() == self.predicate_type)
    }
}

impl From<current::Statement> for Statement {
    fn from(statement: current::Statement) -> Self {
        let current::Statement { statement_type, subject, predicate_type, predicate } = statement;
        Self { statement_type, subject, predicate_type, predicate }
    }
}

impl From<Statement> for current::Statement {
    fn from(Statement { statement_type, subject, predicate_type, predicate }: Statement) -> Self {
        Self { statement_type, subject, predicate_type, predicate }
    }
}

impl Kind {
    /// The three kinds.
    pub const ALL: [Self; 3] = [Self::Provenance, Self::Sbom, Self::Audit];

    /// Returns the URI that marks a statement of this kind.
    pub fn predicate_type(self) -> &'static str {
        current::Kind::from(self).predicate_type()
    }

    /// Returns the view of `kind`, or `None` for a kind that was added after the first release.
    pub(crate) fn view_of(kind: current::Kind) -> Option<Self> {
        Self::ALL.into_iter().find(|&view| current::Kind::from(view) == kind)
    }
}

impl From<Kind> for current::Kind {
    fn from(view: Kind) -> Self {
        match view {
            Kind::Provenance => Self::Provenance,
            Kind::Sbom => Self::Sbom,
            Kind::Audit => Self::Audit,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        current::Kind::from(*self).fmt(f)
    }
}

impl Predicate {
    /// Reads the predicate of a statement of `kind`.
    pub fn parse(kind: Kind, value: &serde_json::Value) -> serde_json::Result<Self> {
        let predicate = current::Predicate::parse(kind.into(), value)?;
        Ok(Self::view_of(predicate).expect("each of the three kinds has its predicate"))
    }

    /// Returns the kind of statement that holds such a predicate.
    pub fn kind(&self) -> Kind {
        match self {
            Self::Provenance(_) => Kind::Provenance,
            Self::Sbom(_) => Kind::Sbom,
            Self::Audit(_) => Kind::Audit,
        }
    }

    /// Returns the view of `predicate`, or `None` for a kind that was added after the first
    /// release.
    pub(crate) fn view_of(predicate: current::Predicate) -> Option<Self> {
        match predicate {
            current::Predicate::Provenance(provenance) => Some(Self::Provenance(provenance)),
            current::Predicate::Sbom(sbom) => Some(Self::Sbom(sbom)),
            current::Predicate::Audit(audit) => Some(Self::Audit(audit)),
            _ => None,
        }
    }
}

impl From<Predicate> for current::Predicate {
    fn from(view: Predicate) -> Self {
        match view {
            Predicate::Provenance(provenance) => Self::Provenance(provenance),
            Predicate::Sbom(sbom) => Self::Sbom(sbom),
            Predicate::Audit(audit) => Self::Audit(audit),
        }
    }
}

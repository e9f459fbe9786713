//! What signers say: in-toto statements, and the predicates that Ampoule understands.

pub mod audit;
pub mod kernel_files;
pub mod provenance;
pub mod sbom;
pub mod scan;

use std::collections::BTreeMap;
use std::fmt;

use ampoule_base::{Digest, json};
use serde::{Deserialize, Serialize};

pub use self::audit::Audit;
pub use self::kernel_files::KernelFiles;
pub use self::provenance::Provenance;
pub use self::sbom::Sbom;
pub use self::scan::Scan;
use crate::file_names::IMAGE_FILE;

/// The payload type of a DSSE envelope that holds an in-toto statement.
pub const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";
const STATEMENT_V1: &str = "https://in-toto.io/Statement/v1";
/// The statement type that `cosign attest-blob --predicate` writes. The fields that Ampoule reads
/// are the same as in v1.
const STATEMENT_V0_1: &str = "https://in-toto.io/Statement/v0.1";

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

/// An in-toto resource descriptor: a subject, or something that went into one.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Resource {
    /// The resource's name.
    pub name: String,
    /// Where the resource came from. It is empty if that is not stated.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub uri: String,
    /// The resource's digests in hex, by algorithm.
    pub digest: BTreeMap<String, String>,
    /// Further facts, such as an input's `role` and `version`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, serde_json::Value>,
}

impl Resource {
    /// Describes a resource by its name and its SHA-256.
    pub fn new(name: impl Into<String>, digest: Digest) -> Self {
        Self {
            name: name.into(),
            digest: [("sha256".into(), digest.hex())].into(),
            ..Self::default()
        }
    }

    /// Returns the resource's SHA-256, if it states a valid one.
    pub fn sha256(&self) -> Option<Digest> {
        Digest::from_hex(self.digest.get("sha256")?).ok()
    }
}

impl Statement {
    /// Makes the statement that the image with `measurement` has `predicate`.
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

    /// Reads a statement in a version of in-toto's format that Ampoule knows.
    pub fn from_json(bytes: &[u8]) -> Option<Self> {
        let statement: Self = serde_json::from_slice(bytes).ok()?;
        [STATEMENT_V1, STATEMENT_V0_1].contains(&&*statement.statement_type).then_some(statement)
    }

    /// Writes the statement as it is signed.
    pub fn to_json(&self) -> Vec<u8> {
        json::pretty(self)
    }

    /// Returns the SHA-256 digest of each subject that has one.
    pub fn subjects(&self) -> impl Iterator<Item = Digest> {
        self.subject.iter().filter_map(Resource::sha256)
    }

    /// Returns the statement's kind, if it is one that admission reads.
    pub fn kind(&self) -> Option<Kind> {
        Kind::ALL.iter().copied().find(|kind| kind.predicate_type() == self.predicate_type)
    }
}

/// A kind of statement about an image.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Kind {
    /// It says who built the image, and from what.
    Provenance,
    /// It says which components the image holds.
    Sbom,
    /// It says what an audit of the packed image found.
    Audit,
    /// It says which of the kernel's source files were compiled.
    KernelFiles,
    /// It says which advisories apply to the image.
    Scan,
}

impl Kind {
    /// Every kind that this release knows.
    pub const ALL: &[Self] =
        &[Self::Provenance, Self::Sbom, Self::Audit, Self::KernelFiles, Self::Scan];
    /// The kinds that a build makes. A scan is made later, and says nothing of the build.
    pub const OF_A_BUILD: &[Self] = &[Self::Provenance, Self::Sbom, Self::Audit, Self::KernelFiles];

    /// Returns the URI that marks a statement of this kind.
    pub fn predicate_type(self) -> &'static str {
        match self {
            Self::Provenance => "https://slsa.dev/provenance/v1",
            Self::Sbom => "https://cyclonedx.org/bom",
            Self::Audit => "urn:ampoule:audit:v1",
            Self::KernelFiles => "urn:ampoule:kernel-files:v1",
            Self::Scan => "urn:ampoule:scan:v1",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Provenance => "provenance",
            Self::Sbom => "sbom",
            Self::Audit => "audit",
            Self::KernelFiles => "kernel-files",
            Self::Scan => "scan",
        })
    }
}

/// What a statement about an image says.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Predicate {
    /// Who built the image, and from what.
    Provenance(Box<Provenance>),
    /// Which components the image holds.
    Sbom(Box<Sbom>),
    /// What an audit of the packed image found.
    Audit(Audit),
    /// Which of the kernel's source files were compiled.
    KernelFiles(KernelFiles),
    /// Which advisories apply to the image.
    Scan(Scan),
}

impl Predicate {
    /// Reads the predicate of a statement of `kind`.
    pub fn parse(kind: Kind, value: &serde_json::Value) -> serde_json::Result<Self> {
        Ok(match kind {
            Kind::Provenance => Self::Provenance(Deserialize::deserialize(value)?),
            Kind::Sbom => Self::Sbom(Deserialize::deserialize(value)?),
            Kind::Audit => Self::Audit(Deserialize::deserialize(value)?),
            Kind::KernelFiles => Self::KernelFiles(Deserialize::deserialize(value)?),
            Kind::Scan => Self::Scan(Deserialize::deserialize(value)?),
        })
    }

    /// Returns the kind of statement that holds such a predicate.
    pub fn kind(&self) -> Kind {
        match self {
            Self::Provenance(_) => Kind::Provenance,
            Self::Sbom(_) => Kind::Sbom,
            Self::Audit(_) => Kind::Audit,
            Self::KernelFiles(_) => Kind::KernelFiles,
            Self::Scan(_) => Kind::Scan,
        }
    }
}

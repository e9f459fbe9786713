//! What a bundle says of itself, by which a registry's listing tells it from others.

use ampoule_base::Digest;
use jiff::Timestamp;

use crate::statement::{Kind, Statement};

/// What a bundle says of itself. None of it is verified, so it may decide only which bundles are
/// worth fetching.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Label {
    /// The fingerprint of its key, or a digest of its keyless identity.
    pub signer: Digest,
    /// The type of its statement.
    pub predicate_type: String,
    /// The kind of its statement, if admission reads that type.
    pub kind: Option<Kind>,
    /// When the build finished or the scan ran. Other statements have no date.
    pub date: Option<Timestamp>,
}

impl Label {
    pub(super) fn new(signer: Digest, statement: &Statement) -> Self {
        let kind = statement.kind();
        let date = match kind {
            Some(Kind::Provenance) => {
                statement.predicate.pointer("/runDetails/metadata/finishedOn")
            }
            Some(Kind::Scan) => statement.predicate.get("scanned"),
            _ => None,
        };
        let date = date.and_then(|date| date.as_str()?.parse().ok());
        Self { signer, predicate_type: statement.predicate_type.clone(), kind, date }
    }
}

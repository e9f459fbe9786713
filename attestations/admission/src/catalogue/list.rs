//! The revocation list of a release.
//!
//! It has a subject of its own, so that it cannot be installed in place of a host's own list, which
//! the same party may sign. It is also held to tighter limits, since a host reads every followed
//! publisher's list for each call.

use super::CatalogueFault;
use crate::revocations::RevocationList;
use crate::statement::Statement;

/// The text whose digest is the subject of every release's list.
pub const LIST_SUBJECT: &str = "ampoule release revocation list";
const MAX_RANGES: usize = 1000;
const MAX_BOUNDS: usize = 4;

impl RevocationList {
    /// Returns the statement to sign, for the list of a release.
    pub fn to_release_statement(&self) -> Statement {
        self.to_statement_about(LIST_SUBJECT)
    }

    /// Reads the list of a release.
    pub fn from_release_statement(statement: &Statement) -> Result<Self, CatalogueFault> {
        let ranges =
            statement.predicate["revoked"]["components"].as_array().map_or(&[][..], Vec::as_slice);
        let bounds =
            |range: &serde_json::Value| range.as_str().unwrap_or_default().split(',').count();
        if ranges.len() > MAX_RANGES || ranges.iter().any(|range| bounds(range) > MAX_BOUNDS) {
            return Err(CatalogueFault::Malformed(format!(
                "its list may revoke at most {MAX_RANGES} ranges, with {MAX_BOUNDS} bounds each"
            )));
        }
        Self::from_statement_about(statement, LIST_SUBJECT).map_err(CatalogueFault::Malformed)
    }
}

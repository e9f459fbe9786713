//! Reads one record, in either of the two formats.

mod coverage;
mod cve;
mod cve_versions;
mod osv;
mod osv_ranges;
mod severity;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;

pub use self::coverage::Coverage;
use self::coverage::FeedParts;
use crate::components::Components;

/// One advisory.
pub enum Record {
    Cve(cve::Record),
    Osv(osv::Record),
}

/// The field that only a CVE record has.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a record")]
struct FormatMarker {
    cve_metadata: Option<IgnoredAny>,
}

impl Record {
    pub fn parse(json: &str) -> Result<Self, String> {
        let parse = || match serde_json::from_str::<FormatMarker>(json)?.cve_metadata {
            Some(_) => serde_json::from_str(json).map(Self::Cve),
            None => serde_json::from_str(json).map(Self::Osv),
        };
        parse().map_err(|error| error.to_string())
    }

    /// Returns when the record last changed, if it says.
    pub fn date(&self) -> Option<Timestamp> {
        match self {
            Self::Cve(record) => record.date(),
            Self::Osv(record) => Some(record.modified),
        }
    }

    /// Notes what the record claims about each of `components`, and returns the feeds that it is a
    /// part of. The error says what is wrong with the record.
    pub fn apply(&self, components: &mut Components<'_>) -> Result<FeedParts, String> {
        match self {
            Self::Cve(record) => record.apply(components),
            Self::Osv(record) => record.apply(components),
        }
    }
}

//! Where a pinned file can be had. Archives are named by kind; the host supplies the mirror.

use std::fmt;

use ampoule_attestations::InvalidValue;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Location {
    Url(String),
    /// `debian:pool/main/…`
    Debian(String),
    /// `debian-snapshot:TIME/pool/main/…`, which outlives the pool's copy.
    DebianSnapshot {
        time: String,
        path: String,
    },
    /// `conda-forge:linux-64/…`
    CondaForge(String),
    /// `crate:NAME/VERSION`
    Crate {
        name: String,
        version: String,
    },
}

impl Location {
    /// `locations`, followed by an archival twin of each that is in Debian's pool today.
    pub fn with_snapshots(locations: &[Self]) -> Vec<Self> {
        let time = jiff::Timestamp::now().strftime("%Y%m%dT000000Z").to_string();
        let snapshots = locations.iter().filter_map(|location| match location {
            Self::Debian(path) => {
                Some(Self::DebianSnapshot { time: time.clone(), path: path.clone() })
            }
            _ => None,
        });
        locations.iter().cloned().chain(snapshots).collect()
    }
}

impl TryFrom<String> for Location {
    type Error = InvalidValue;

    fn try_from(text: String) -> Result<Self, InvalidValue> {
        let pair = |rest: &str| rest.split_once('/').map(|(a, b)| (a.to_owned(), b.to_owned()));
        let is_plain = |rest: &str| {
            rest.chars().all(|c| c.is_ascii_graphic()) && !rest.split('/').any(|part| part == "..")
        };
        let location = match text.trim().split_once(':').filter(|(_, rest)| is_plain(rest)) {
            Some(("https" | "http", _)) => {
                let url = reqwest::Url::parse(text.trim()).ok();
                // A location is published in provenance, so it cannot hold a password.
                url.filter(|url| url.username().is_empty() && url.password().is_none())
                    .map(|_| Self::Url(text.trim().into()))
            }
            Some(("debian", path)) => Some(Self::Debian(path.into())),
            Some(("debian-snapshot", rest)) => {
                pair(rest).map(|(time, path)| Self::DebianSnapshot { time, path })
            }
            Some(("conda-forge", path)) => Some(Self::CondaForge(path.into())),
            Some(("crate", rest)) => {
                pair(rest).map(|(name, version)| Self::Crate { name, version })
            }
            _ => None,
        };
        location.ok_or_else(|| {
            InvalidValue::new(&text, "an https:// URL without a password, or debian:pool/…")
        })
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Url(url) => f.write_str(url),
            Self::Debian(path) => write!(f, "debian:{path}"),
            Self::DebianSnapshot { time, path } => write!(f, "debian-snapshot:{time}/{path}"),
            Self::CondaForge(path) => write!(f, "conda-forge:{path}"),
            Self::Crate { name, version } => write!(f, "crate:{name}/{version}"),
        }
    }
}

impl From<Location> for String {
    fn from(location: Location) -> Self {
        location.to_string()
    }
}

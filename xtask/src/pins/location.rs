//! Names the places where a pinned file can be had. Archives are named by kind, and the host
//! supplies the mirror.

use std::fmt;

use ampoule_base::InvalidValue;
use serde::{Deserialize, Serialize};

/// One place where a pinned file can be had.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Location {
    Url(String),
    /// A file in Debian's pool, written `debian:pool/main/…` or
    /// `debian-security:pool/updates/main/…`.
    Debian(Pocket, String),
    /// A copy that outlives the pool's, written `debian-snapshot:TIME/pool/…` or
    /// `debian-security-snapshot:TIME/pool/…`.
    DebianSnapshot {
        pocket: Pocket,
        time: String,
        path: String,
    },
    /// Upstream's own address for a file, from a source's `upstream`. No lock holds one, and nobody
    /// has checked that the file there is the pinned one.
    Upstream(String),
    /// A package in conda-forge, written `conda-forge:SUBDIRECTORY/FILE`.
    CondaForge(String),
    /// A published crate, written `crate:NAME/VERSION`.
    Crate {
        name: String,
        version: String,
    },
    /// A wheel in the host's Python package index, written `pypi:FILE`.
    Wheel(String),
    /// A package in the host's npm registry, written `npm:NAME@VERSION`.
    Npm(String),
}

/// One of Debian's two archives. It keeps its security updates in one of their own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pocket {
    Main,
    Security,
}

impl Pocket {
    fn named(name: &str) -> Option<Self> {
        [Self::Main, Self::Security].into_iter().find(|pocket| pocket.name() == name)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Main => "debian",
            Self::Security => "debian-security",
        }
    }
}

impl Location {
    /// Returns the location of a path that one of Debian's indexes gave.
    pub fn in_pool(path: &str) -> Self {
        let is_update = path.starts_with("pool/updates/");
        Self::Debian(if is_update { Pocket::Security } else { Pocket::Main }, path.into())
    }

    pub fn crate_name(&self) -> Option<&str> {
        match self {
            Self::Crate { name, .. } => Some(name),
            _ => None,
        }
    }

    /// Returns the file's name, if it is in one of Debian's archives.
    pub fn debian_file(&self) -> Option<&str> {
        match self {
            Self::Debian(_, path) | Self::DebianSnapshot { path, .. } => {
                // In a URL these would make the server look at another name than the last one.
                path.rsplit('/').next().filter(|_| !path.contains(['#', '?', '%', '\\']))
            }
            _ => None,
        }
    }

    /// Returns `locations`, followed by today's snapshot of each that is in Debian's pool.
    pub fn with_snapshots(locations: &[Self]) -> Vec<Self> {
        // The time is the end of the day, since this morning's snapshot lacks an update from this
        // afternoon.
        let time = jiff::Timestamp::now().strftime("%Y%m%dT235959Z").to_string();
        let snapshots = locations.iter().filter_map(|location| match location {
            Self::Debian(pocket, path) => Some(Self::DebianSnapshot {
                pocket: *pocket,
                time: time.clone(),
                path: path.clone(),
            }),
            _ => None,
        });
        locations.iter().cloned().chain(snapshots).collect()
    }
}

impl TryFrom<String> for Location {
    type Error = InvalidValue;

    fn try_from(text: String) -> Result<Self, InvalidValue> {
        let pair = |rest: &str| {
            rest.split_once('/').map(|(first, second)| (first.to_owned(), second.to_owned()))
        };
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
            Some((name, path)) if let Some(pocket) = Pocket::named(name) => {
                Some(Self::Debian(pocket, path.into()))
            }
            Some((name, rest))
                if let Some(pocket) = name.strip_suffix("-snapshot").and_then(Pocket::named) =>
            {
                pair(rest).map(|(time, path)| Self::DebianSnapshot { pocket, time, path })
            }
            Some(("conda-forge", path)) => Some(Self::CondaForge(path.into())),
            Some(("pypi", file)) => Some(Self::Wheel(file.into())),
            Some(("npm", package)) => Some(Self::Npm(package.into())),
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
            Self::Url(url) | Self::Upstream(url) => f.write_str(url),
            Self::Debian(pocket, path) => write!(f, "{}:{path}", pocket.name()),
            Self::DebianSnapshot { pocket, time, path } => {
                write!(f, "{}-snapshot:{time}/{path}", pocket.name())
            }
            Self::CondaForge(path) => write!(f, "conda-forge:{path}"),
            Self::Wheel(file) => write!(f, "pypi:{file}"),
            Self::Npm(package) => write!(f, "npm:{package}"),
            Self::Crate { name, version } => write!(f, "crate:{name}/{version}"),
        }
    }
}

impl From<Location> for String {
    fn from(location: Location) -> Self {
        location.to_string()
    }
}

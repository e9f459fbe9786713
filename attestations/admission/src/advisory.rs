//! The name and the severity of a security advisory.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use ampoule_base::InvalidValue;
use regex::Regex;
use serde::{Deserialize, Serialize};

const MAX_ID_BYTES: usize = 128;

static IN_TEXT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("(?:CVE|cve)-[0-9]{4}-[0-9]{4,}|GHSA(?:-[0-9a-z]{4}){3}")
        .expect("the pattern is valid")
});

/// An advisory's identifier, such as `CVE-2026-27171` or `RUSTSEC-2026-0007`. It is read without
/// regard to case.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AdvisoryId(String);

impl AdvisoryId {
    /// Returns the CVE and GHSA identifiers in `text`, such as a changelog or a patch's name.
    pub fn all_in(text: &str) -> BTreeSet<Self> {
        IN_TEXT.find_iter(text).filter_map(|found| found.as_str().parse().ok()).collect()
    }

    /// Returns the identifier as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Returns whether the CVE Program assigned it.
    pub fn is_cve(&self) -> bool {
        self.0.starts_with("CVE-")
    }
}

impl FromStr for AdvisoryId {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let id = text.trim().to_ascii_uppercase();
        let is_well_formed = id.len() <= MAX_ID_BYTES
            && id.starts_with(|c: char| c.is_ascii_alphabetic())
            && id.split_once('-').is_some_and(|(_, rest)| !rest.is_empty())
            && id.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c));
        if !is_well_formed {
            return Err(InvalidValue::new(text, "an advisory's name, such as CVE-2026-27171"));
        }
        // GitHub writes the rest of its identifiers in lower case.
        Ok(Self(match id.strip_prefix("GHSA-") {
            Some(rest) => format!("GHSA-{}", rest.to_ascii_lowercase()),
            None => id,
        }))
    }
}

impl fmt::Display for AdvisoryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

ampoule_base::serde_as_text!(AdvisoryId);

/// How severe a flaw is, in CVSS's words.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Severity {
    /// Its score is below 4.
    Low,
    /// Its score is from 4 to 6.9.
    Medium,
    /// Its score is from 7 to 8.9.
    High,
    /// Its score is 9 or more.
    Critical,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
            Self::Critical => "critical",
        })
    }
}

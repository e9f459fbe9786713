//! The result of comparing an image's components with feeds of security advisories.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use ampoule_base::Digest;
use ampoule_base::text::excerpt;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{AdvisoryId, Severity};

/// How far another machine's clock may be ahead before its dates count as being in the future.
pub const CLOCK_SKEW: SignedDuration = SignedDuration::from_hours(1);

/// Which advisories apply to an image, according to some feeds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Scan {
    /// When the scan ran. This orders scans of the same feeds, and plays no part in a scan's age.
    pub scanned: Timestamp,
    /// The feeds that cover any of the components.
    pub feeds: Vec<Feed>,
    /// Every component of the image.
    pub components: Vec<ScannedComponent>,
}

/// The records that one folder has for one ecosystem.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Feed {
    /// The ecosystem, such as `Linux`, `Debian:13` or `crates.io`.
    pub name: String,
    /// A digest of the records' contents.
    pub digest: Digest,
    /// The number of records.
    pub records: usize,
    /// When a record last changed.
    pub date: Timestamp,
}

/// One component, and the advisories that apply to its version.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ScannedComponent {
    /// The name that the SBOM gives it.
    pub name: String,
    /// The version that the SBOM gives it.
    pub version: Option<String>,
    /// The names of the feeds that cover it. With none, it was not scanned.
    pub feeds: BTreeSet<String>,
    /// Its findings. Grouping them lets a kernel's thousands fit in a bundle.
    pub findings: Vec<FindingGroup>,
}

/// The advisories about one component on which a scan reached the same conclusion.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FindingGroup {
    /// What the scan concluded.
    #[serde(flatten)]
    pub conclusion: Conclusion,
    /// Each advisory, with its other names.
    pub advisories: BTreeMap<AdvisoryId, BTreeSet<AdvisoryId>>,
}

/// What a scan concluded about an advisory that applies by version.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Conclusion {
    /// Whether the flaw is in the image.
    pub status: Status,
    /// The grounds for the status.
    pub reason: String,
    /// The highest severity that any record gives the flaw.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub severity: Option<Severity>,
    /// The next version of the component that is without the flaw, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fixed_in: Option<String>,
    /// Whether the records show that no update within the component's own branch fixes it. Any
    /// `fixed_in` is then on a later branch. A fix that is merely not named does not count.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unfixed: bool,
}

/// Whether a flaw is in an image, in OpenVEX's words. The worst comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// The image has the flaw.
    Affected,
    /// The image may have the flaw.
    UnderInvestigation,
    /// The image has a fix for it.
    Fixed,
    /// The flawed code is not in the image, or cannot be reached.
    NotAffected,
}

/// One advisory about one component.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Finding<'a> {
    /// The advisory's CVE, or its own name if it has none.
    pub id: &'a AdvisoryId,
    /// Its other names.
    pub aliases: &'a BTreeSet<AdvisoryId>,
    /// The component that it is about.
    pub component: &'a ScannedComponent,
    /// What the scan concluded.
    pub conclusion: &'a Conclusion,
}

impl Scan {
    /// Describes a scan that ran at the time `scanned`.
    pub fn new(scanned: Timestamp, feeds: Vec<Feed>, components: Vec<ScannedComponent>) -> Self {
        Self { scanned, feeds, components }
    }

    /// Returns the feed by which the scan's age is judged, which is the oldest.
    pub fn oldest_feed(&self) -> Option<&Feed> {
        self.feeds.iter().min_by_key(|feed| feed.date)
    }

    /// Returns the scan's latest date, if that is in the future at the time `now`.
    pub fn future_date(&self, now: Timestamp) -> Option<Timestamp> {
        let latest = self.feeds.iter().map(|feed| feed.date).fold(self.scanned, Timestamp::max);
        (latest.duration_since(now) > CLOCK_SKEW).then_some(latest)
    }

    /// Returns whether this scan replaces `other`. It does if none of its feeds is older than that
    /// scan's, and either one of them is newer or it ran later.
    pub fn supersedes(&self, other: &Self) -> bool {
        other.feed_newer_than(self).is_none()
            && (self.feed_newer_than(other).is_some() || self.scanned > other.scanned)
    }

    /// Returns a feed of this scan's of which `other` has only an older copy.
    pub fn feed_newer_than(&self, other: &Self) -> Option<&Feed> {
        let mut newest = BTreeMap::new();
        for feed in &other.feeds {
            let date = newest.entry(&feed.name).or_insert(feed.date);
            *date = feed.date.max(*date);
        }
        self.feeds.iter().find(|feed| newest.get(&feed.name).is_some_and(|date| *date < feed.date))
    }

    /// Returns every finding, open or not.
    pub fn findings(&self) -> impl Iterator<Item = Finding<'_>> {
        self.components.iter().flat_map(|component| {
            component.findings.iter().flat_map(move |FindingGroup { conclusion, advisories }| {
                advisories.iter().map(move |(id, aliases)| Finding {
                    id,
                    aliases,
                    component,
                    conclusion,
                })
            })
        })
    }

    /// Returns the findings that are neither ruled out nor fixed.
    pub fn open_findings(&self) -> impl Iterator<Item = Finding<'_>> {
        self.findings().filter(|finding| finding.conclusion.status.is_open())
    }

    /// Returns the components that no feed covers.
    pub fn unscanned(&self) -> impl Iterator<Item = &ScannedComponent> {
        self.components.iter().filter(|component| component.feeds.is_empty())
    }

    /// Counts the open findings by severity: `3 open (1 high, 2 unrated)`.
    pub fn count_open(&self) -> String {
        let mut counts = BTreeMap::<_, usize>::new();
        for finding in self.open_findings() {
            *counts.entry(finding.conclusion.severity).or_default() += 1;
        }
        let parts = counts.iter().rev().map(|(severity, count)| match severity {
            Some(severity) => format!("{count} {severity}"),
            None => format!("{count} unrated"),
        });
        match counts.values().sum::<usize>() {
            0 => "0 open".into(),
            total => format!("{total} open ({})", ampoule_base::text::list(parts)),
        }
    }
}

impl Feed {
    /// Describes a feed.
    pub fn new(name: String, digest: Digest, records: usize, date: Timestamp) -> Self {
        Self { name, digest, records, date }
    }
}

impl ScannedComponent {
    /// Describes a component, which `feeds` cover, before it has any finding.
    pub fn new(name: &str, version: Option<&str>, feeds: BTreeSet<String>) -> Self {
        Self { name: name.into(), version: version.map(String::from), feeds, findings: Vec::new() }
    }
}

impl FindingGroup {
    /// Groups `advisories`, each with its other names, under one conclusion.
    pub fn new(
        conclusion: Conclusion,
        advisories: BTreeMap<AdvisoryId, BTreeSet<AdvisoryId>>,
    ) -> Self {
        Self { conclusion, advisories }
    }
}

impl Conclusion {
    /// Makes a conclusion with no severity and no fixed version.
    pub fn new(status: Status, reason: impl Into<String>) -> Self {
        Self { status, reason: reason.into(), severity: None, fixed_in: None, unfixed: false }
    }

    /// Says which version has the fix, in words that are safe for a terminal.
    pub fn fix(&self) -> String {
        match &self.fixed_in {
            None if self.unfixed => "no fix yet".into(),
            None => "the records name no fix".into(),
            Some(version) if self.unfixed => {
                format!("fixed in {}, not on this branch", excerpt(version))
            }
            Some(version) => format!("fixed in {}", excerpt(version)),
        }
    }
}

impl Status {
    /// Returns whether the flaw is in the image, or may be.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Affected | Self::UnderInvestigation)
    }
}

impl Finding<'_> {
    /// Returns whether `id` is one of the advisory's names.
    pub fn is_named(&self, id: &AdvisoryId) -> bool {
        self.id == id || self.aliases.contains(id)
    }
}

/// Shows the name and version, escaped for a terminal.
impl fmt::Display for ScannedComponent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let version = self.version.as_deref().unwrap_or("of no stated version");
        f.write_str(&excerpt(format!("{} {version}", self.name)))
    }
}

/// Shows the name and the day, escaped for a terminal.
impl fmt::Display for Feed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {}", excerpt(&self.name), self.date.strftime("%F"))
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Affected => "affected",
            Self::UnderInvestigation => "under investigation",
            Self::Fixed => "fixed",
            Self::NotAffected => "not affected",
        })
    }
}

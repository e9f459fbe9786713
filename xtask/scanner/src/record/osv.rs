//! A record in the OSV format.

use std::collections::BTreeSet;

use ampoule_admission::component::debian::{release_number, release_of_update, upstream_version};
use ampoule_admission::{AdvisoryId, Severity};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::coverage::{Coverage, FeedParts};
use super::osv_ranges::{self, Range};
use super::severity;
use crate::claim::{Applies, Claim, Names};
use crate::components::{Component, Components};

const DEBIAN: &str = "Debian";
/// Each ecosystem that an image's components come from, with the start of its packages' purls.
const ECOSYSTEMS: [(&str, &str); 4] =
    [(DEBIAN, "deb/debian"), ("crates.io", "cargo"), ("PyPI", "pypi"), ("npm", "npm")];

/// Most lists in a record may be absent or null.
type List<T> = Option<Vec<T>>;

#[derive(Deserialize)]
pub struct Record {
    id: String,
    pub modified: Timestamp,
    withdrawn: Option<Timestamp>,
    aliases: List<String>,
    /// The flaws that a distribution's record is about.
    upstream: List<String>,
    summary: Option<String>,
    details: Option<String>,
    severity: List<Rating>,
    affected: List<Affected>,
    #[serde(default)]
    database_specific: Value,
}

#[derive(Deserialize)]
struct Rating {
    #[serde(rename = "type")]
    kind: String,
    score: String,
}

#[derive(Deserialize)]
struct Affected {
    /// A record that is only about a git repository has none.
    package: Option<PackageName>,
    ranges: List<Range>,
    versions: List<String>,
    severity: List<Rating>,
    #[serde(default)]
    ecosystem_specific: Value,
}

#[derive(Deserialize)]
struct PackageName {
    ecosystem: String,
    name: String,
}

impl Record {
    pub fn apply(&self, components: &mut Components<'_>) -> Result<FeedParts, String> {
        let all = self.affected.as_deref().unwrap_or_default();
        let in_force = if self.withdrawn.is_some() { &[] } else { all };
        for (component, entries) in components.named_by(in_force, Affected::selectors) {
            self.apply_to(component, &of_right_release(component, entries))?;
        }

        // A feed for PyPI holds a few records that also name a crate. They do not make it a feed
        // for crates.
        let ecosystems: BTreeSet<_> = all.iter().filter_map(Affected::ecosystem_name).collect();
        let part = |entry: &Affected| {
            let (name, purl_type) = entry.ecosystem()?;
            let coverage = match name {
                DEBIAN => Coverage::Debian(entry.release().map(String::from)),
                _ => Coverage::Registry(purl_type),
            };
            Some((name, (ecosystems.len() == 1 && self.withdrawn.is_none()).then_some(coverage)))
        };
        Ok(all.iter().filter_map(part).collect())
    }

    fn apply_to(&self, component: &mut Component<'_>, entries: &[&Affected]) -> Result<(), String> {
        let is_debian = entries.iter().any(|entry| entry.ecosystem_name() == Some(DEBIAN));
        let results = entries.iter().filter_map(|entry| entry.evaluate(component));
        // An update's record is for one release, and the CVE's own has them all.
        let is_whole_history = self.id.contains("CVE-") && !component.package.is_debian();
        let fixes =
            entries.iter().flat_map(|entry| entry.ranges.iter().flatten().flat_map(Range::fixes));
        let backports =
            fixes.filter(|fix| is_debian && is_whole_history && release_of_update(fix).is_some());
        let doubts = backports
            .map(|_| Applies::Maybe("Debian patched an older release, and upstream may not have"));
        if let Some(applies) = Applies::most_certain(results.chain(doubts)) {
            let title = self.summary.as_ref().or(self.details.as_ref());
            component.claims.push(Claim {
                names: self.names()?,
                title: title.and_then(|text| text.lines().next()).unwrap_or_default().into(),
                severity: self.severity(entries)?,
                applies,
                is_debian,
            });
        } else if let Some(version) = entries.iter().find_map(|entry| entry.patch_level(component))
        {
            let cves = self.names()?.cves.into_iter();
            component.patched_by_debian.extend(cves.map(|cve| (cve, version.to_owned())));
        }
        Ok(())
    }

    fn names(&self) -> Result<Names, String> {
        let parse = |list: &List<String>| -> BTreeSet<AdvisoryId> {
            list.iter().flatten().filter_map(|name| name.parse().ok()).collect()
        };
        let id: AdvisoryId = self.id.parse().map_err(|error| format!("{error}"))?;
        let aliases = parse(&self.aliases);
        let upstream = parse(&self.upstream);
        let all = aliases.iter().chain(&upstream).chain([&id]);
        let cves = all.filter(|name| name.is_cve()).cloned().collect();
        Ok(Names { id, aliases, cves })
    }

    /// Returns the highest rating that the record, or any of `entries`, gives.
    fn severity(&self, entries: &[&Affected]) -> Result<Option<Severity>, String> {
        let lists = entries.iter().map(|entry| &entry.severity).chain([&self.severity]);
        let rate = |rating: &Rating| match rating.kind.starts_with("CVSS_") {
            true => severity::of_vector(&rating.score).map(Some),
            false => Ok(severity::of_word(&rating.score)),
        };
        let ratings = lists.flatten().flatten().map(rate).collect::<Result<Vec<_>, _>>()?;
        let urgencies = entries.iter().map(|entry| &entry.ecosystem_specific["urgency"]);
        let words =
            urgencies.chain([&self.database_specific["severity"]]).filter_map(Value::as_str);
        Ok(ratings.into_iter().chain(words.map(severity::of_word)).max().flatten())
    }
}

/// Keeps the entries for the Debian release that `component` is from. An upstream release is from
/// none, and takes the newest, whose package is the nearest to upstream's.
fn of_right_release<'a>(
    component: &Component<'_>,
    mut entries: Vec<&'a Affected>,
) -> Vec<&'a Affected> {
    let releases = entries.iter().filter_map(|entry| entry.release());
    // Only the unstable release has no number.
    let newest = releases.max_by_key(|release| release.parse().unwrap_or(u8::MAX));
    let wanted = component.package.debian_release().or(newest);
    entries.retain(|entry| entry.release().is_none() || entry.release() == wanted);
    entries
}

impl Affected {
    fn ecosystem_name(&self) -> Option<&str> {
        self.package.as_ref()?.ecosystem.split(':').next()
    }

    fn ecosystem(&self) -> Option<(&'static str, &'static str)> {
        ECOSYSTEMS.into_iter().find(|(name, _)| self.ecosystem_name() == Some(name))
    }

    /// Returns the release in an ecosystem such as `Debian:13`.
    fn release(&self) -> Option<&str> {
        let suite = self.package.as_ref()?.ecosystem.strip_prefix("Debian:")?;
        Some(release_number(suite).unwrap_or(suite))
    }

    fn name(&self) -> &str {
        self.package.as_ref().map_or("", |package| package.name.trim())
    }

    fn selectors(&self) -> Vec<String> {
        let name = self.name().replace('@', "%40");
        Vec::from_iter(self.ecosystem().map(|(_, purl_type)| format!("pkg:{purl_type}/{name}")))
    }

    fn evaluate(&self, component: &Component<'_>) -> Option<Applies> {
        let ranges = self.ranges.as_deref().unwrap_or_default();
        osv_ranges::evaluate(
            component,
            self.name(),
            ranges,
            self.versions.as_deref().unwrap_or_default(),
        )
    }

    /// Returns the version in which Debian fixed the flaw, if that is a revision of the very
    /// release that `component` is a Debian package of. Any other fix may have been upstream's, and
    /// then upstream's own record knows better whether it lasted.
    fn patch_level(&self, component: &Component<'_>) -> Option<&str> {
        let package = component.package;
        let release = upstream_version(package.version().filter(|_| package.is_debian())?);
        let mut fixes = self.ranges.iter().flatten().flat_map(Range::fixes);
        fixes.find(|fix| {
            upstream_version(fix) == release
                && component.compare(self.name(), fix).is_ok_and(|ordering| ordering.is_ge())
        })
    }
}

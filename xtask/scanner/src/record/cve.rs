//! A record in the CVE JSON 5 format.

use std::collections::BTreeSet;

use ampoule_admission::{AdvisoryId, Severity};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use serde::Deserialize;
use serde_json::Value;

use super::coverage::{Coverage, FeedParts};
use super::cve_versions::{self, ProductVersions, Status, VersionEntry};
use super::severity;
use crate::claim::{Claim, Names};
use crate::components::Components;

/// The feed of the kernel's own records, and that of all other CVE records.
const KERNEL_FEED: &str = "Linux";
const OTHER_FEED: &str = "CVE";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    cve_metadata: Metadata,
    containers: Containers,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    /// The kernel's tooling used to write `cveID`.
    #[serde(alias = "cveID")]
    cve_id: AdvisoryId,
    state: State,
    date_published: Option<Date>,
    date_updated: Option<Date>,
}

#[derive(PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum State {
    Published,
    Rejected,
}

/// A time, which is in UTC if it states no offset.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
struct Date(Timestamp);

#[derive(Deserialize)]
struct Containers {
    /// What the authority that assigned the CVE says.
    cna: Container,
    /// What others have added, such as a severity.
    #[serde(default)]
    adp: Vec<Container>,
}

#[derive(Deserialize)]
struct Container {
    title: Option<String>,
    #[serde(default)]
    affected: Vec<Product>,
    #[serde(default)]
    metrics: Vec<Metric>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Product {
    vendor: Option<String>,
    product: Option<String>,
    package_name: Option<String>,
    #[serde(rename = "packageURL")]
    package_url: Option<String>,
    #[serde(default)]
    cpes: Vec<String>,
    #[serde(default)]
    program_files: Vec<String>,
    #[serde(default)]
    default_status: Status,
    #[serde(default)]
    versions: Vec<VersionEntry>,
}

#[derive(Deserialize)]
struct Metric {
    #[serde(rename = "cvssV2_0")]
    v2: Option<Score>,
    #[serde(rename = "cvssV3_0")]
    v3_0: Option<Score>,
    #[serde(rename = "cvssV3_1")]
    v3_1: Option<Score>,
    #[serde(rename = "cvssV4_0")]
    v4: Option<Score>,
    /// A rating in words, in a shape that each authority chooses.
    #[serde(default)]
    other: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Score {
    base_score: f64,
}

impl Record {
    pub fn date(&self) -> Option<Timestamp> {
        let Metadata { date_published, date_updated, .. } = self.cve_metadata;
        date_updated.or(date_published).map(|date| date.0)
    }

    pub fn apply(&self, components: &mut Components<'_>) -> Result<FeedParts, String> {
        let Metadata { cve_id: id, state, .. } = &self.cve_metadata;
        let products = &self.containers.cna.affected;
        if *state == State::Rejected {
            return Ok(vec![(OTHER_FEED, None)]);
        }
        if products.is_empty() {
            return Err("it is published, and names no affected product".into());
        }
        let mut parts = match products.iter().all(Product::is_kernel) {
            true => vec![(KERNEL_FEED, Some(Coverage::Kernel))],
            false => vec![(OTHER_FEED, None)],
        };
        for (component, products) in components.named_by(products, Product::selectors) {
            if component.is_kernel {
                let files = products.iter().map(|product| product.program_files.clone());
                component.files_by_cve.entry(id.clone()).or_default().extend(files);
            } else if component.package.registry().is_none() {
                parts.push((OTHER_FEED, Some(Coverage::Package(component.package.clone().into()))));
            }
            let versions: Vec<_> = products.iter().map(|product| product.versions()).collect();
            let Some(applies) = cve_versions::evaluate(component, &versions) else { continue };
            component.claims.push(Claim {
                names: Names {
                    id: id.clone(),
                    aliases: BTreeSet::new(),
                    cves: [id.clone()].into(),
                },
                title: self.containers.cna.title.clone().unwrap_or_default(),
                severity: self.severity(),
                applies,
                is_debian: false,
            });
        }
        Ok(parts)
    }

    fn severity(&self) -> Option<Severity> {
        let containers = [&self.containers.cna].into_iter().chain(&self.containers.adp);
        containers.flat_map(|container| &container.metrics).filter_map(Metric::severity).max()
    }
}

impl Metric {
    fn severity(&self) -> Option<Severity> {
        let scores = [&self.v2, &self.v3_0, &self.v3_1, &self.v4].into_iter().flatten();
        let words =
            ["text", "value"].into_iter().filter_map(|key| self.other["content"][key].as_str());
        let scores = scores.map(|score| severity::of_score(score.base_score));
        scores.chain(words.filter_map(severity::of_word)).max()
    }
}

impl Product {
    fn is_kernel(&self) -> bool {
        self.vendor.as_deref().is_some_and(|vendor| vendor.trim().eq_ignore_ascii_case("linux"))
            && ["linux", "kernel", "linux-kernel"].contains(&&*self.name())
    }

    /// Returns the name of the product. Its package's name counts only where it has none, since a
    /// distribution lists its own builds of a package that way, with its own versions.
    fn name(&self) -> String {
        let name = self.product.as_ref().or(self.package_name.as_ref());
        name.map(|name| name.trim().to_lowercase().replace(' ', "-")).unwrap_or_default()
    }

    fn selectors(&self) -> Vec<String> {
        let name = if self.is_kernel() { "pkg:generic/linux".into() } else { self.name() };
        [name].into_iter().chain(self.package_url.clone()).chain(self.cpes.clone()).collect()
    }

    fn versions(&self) -> ProductVersions<'_> {
        ProductVersions { name: self.name(), default: self.default_status, entries: &self.versions }
    }
}

impl TryFrom<String> for Date {
    type Error = jiff::Error;

    fn try_from(text: String) -> Result<Self, jiff::Error> {
        text.parse().or_else(|_| Offset::UTC.to_timestamp(text.parse::<DateTime>()?)).map(Self)
    }
}

//! A report as an OpenVEX document.

use std::collections::BTreeSet;

use ampoule_admission::component::Package;
use ampoule_admission::manifest::Tool;
use ampoule_admission::statement::scan::Status;
use ampoule_admission::{AdvisoryId, Severity};
use ampoule_base::Digest;
use ampoule_base::text::list;
use serde::Serialize;
use serde_json::{Value, json};

use crate::Report;
use crate::findings::{Finding, Source};

const CONTEXT: &str = "https://openvex.dev/ns/v0.2.0";

#[derive(Serialize)]
struct Statement<'a> {
    vulnerability: Vulnerability<'a>,
    products: Vec<Value>,
    status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    justification: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    impact_statement: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    action_statement: Option<String>,
    status_notes: String,
}

#[derive(Serialize)]
struct Vulnerability<'a> {
    name: &'a AdvisoryId,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    aliases: &'a BTreeSet<AdvisoryId>,
    #[serde(skip_serializing_if = "str::is_empty")]
    description: &'a str,
}

impl Report<'_> {
    /// Returns a document with a statement for each finding.
    pub fn to_openvex(&self, tool: &Tool, measurement: Digest) -> Value {
        let version = tool.version.as_str().replace('+', "%2B");
        let image = format!("pkg:generic/{}@{version}?checksum={measurement}", tool.name);
        let statement = |(package, finding): (&Package, _)| {
            let parts = Vec::from_iter(purls(package).map(|purl| json!({ "@id": purl })));
            let whole = json!({ "@id": image, "hashes": { "sha-256": measurement.hex() }, "subcomponents": parts });
            // grype and trivy cannot tell which image an SBOM is of, and match only the component.
            json!(Statement::new([whole].into_iter().chain(parts).collect(), package, finding))
        };
        let mut statements: Vec<_> = self.findings().map(statement).collect();
        // Two parties' SBOMs may describe one component in ways that a statement does not show.
        let mut seen = BTreeSet::new();
        statements.retain(|statement| seen.insert(statement.to_string()));

        // OpenVEX allows no fields of our own, and has none for what was not looked at.
        let feeds = self.scan.feeds.iter().map(|feed| format!("{feed} ({})", feed.digest));
        let unscanned = self.unscanned_line().map(|line| format!(" {line}.")).unwrap_or_default();
        json!({
            "@context": CONTEXT,
            "@id": format!("urn:ampoule:scan:{}:{}", measurement.hex(), self.scan.scanned.as_millisecond()),
            "author": "Ampoule's scanner",
            "timestamp": self.scan.scanned,
            "version": 1,
            "tooling": format!("ampoule-build {}. Feeds: {}.{unscanned}", env!("CARGO_PKG_VERSION"), list(feeds)),
            "statements": statements,
        })
    }
}

/// Returns each purl under which another scanner may report `package`.
fn purls(package: &Package) -> impl Iterator<Item = String> {
    let generic =
        || format!("pkg:generic/{}@{}", package.name(), package.version().unwrap_or_default());
    let own = package.purl().map_or_else(generic, String::from);
    [own].into_iter().chain(package.source_purl().map(String::from))
}

impl<'a> Statement<'a> {
    fn new(products: Vec<Value>, package: &Package, finding: &'a Finding) -> Self {
        let Finding { id, aliases, title, conclusion, files, source } = finding;
        let status = conclusion.status;
        let reason = match files.is_empty() {
            true => conclusion.reason.clone(),
            false => format!("{}: {}", conclusion.reason, list(files)),
        };
        let justification = match source {
            Source::Scanner => Some("vulnerable_code_not_present"),
            Source::Maintainer(justification) => *justification,
        };
        let action = match &conclusion.fixed_in {
            Some(version) => format!(
                "Update {} to {version} or later, and build the image again.",
                package.name()
            ),
            None => format!(
                "No fixed version of {} is known; patch it, or accept the risk.",
                package.name()
            ),
        };
        let severity = conclusion.severity.as_ref().map_or("unrated".into(), Severity::to_string);
        Self {
            vulnerability: Vulnerability { name: id, aliases, description: title },
            products,
            status,
            justification: justification.filter(|_| status == Status::NotAffected),
            status_notes: format!("severity {severity}; {reason}"),
            impact_statement: (status == Status::NotAffected).then_some(reason),
            action_statement: (status == Status::Affected).then_some(action),
        }
    }
}

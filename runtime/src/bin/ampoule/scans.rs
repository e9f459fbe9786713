//! What the newest scans say: `ampoule list --cve`, and the summary that `inspect` shows.

use std::collections::BTreeSet;

use ampoule_admission::statement::Scan;
use ampoule_admission::statement::scan::{Finding, Status};
use ampoule_admission::{AdvisoryId, SignedScan, newest_scans};
use ampoule_base::error::FAILED;
use ampoule_base::text::{excerpt, list, short_list};
use ampoule_store::StoredImage;
use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::components::LIST_FORMAT;
use crate::host::Host;
use crate::printer;

/// What is known of one advisory and one image.
struct Answer {
    /// The worst status that any scan gives it, or else `not_found` or `not_scanned`.
    status: Value,
    /// The same for people, with the grounds for it.
    text: String,
    /// Each finding, and the feeds of each scan, as JSON.
    scans: Vec<Value>,
}

/// Prints whether each stored image has the flaw `id`. The exit status is a failure if some image
/// has no scan, since the answer is then incomplete.
pub fn list_cve(host: &Host, id: &AdvisoryId, as_json: bool) -> Result<u8> {
    let policy = host.policy()?;
    let answer = |image: StoredImage| {
        let answer = match host.home.open_signed(&image.reference(), &policy) {
            Ok(signed) => Answer::of(id, &newest_scans(&signed.attestations, Timestamp::now())),
            Err(error) => Answer::without_scan(&error.to_string()),
        };
        (image, answer)
    };
    let answers: Vec<_> = host.home.store().list()?.into_iter().map(answer).collect();
    if as_json {
        let images: Value = answers.iter().map(|(image, answer)| to_json(image, answer)).collect();
        printer::json(&json!({ "format": LIST_FORMAT, "cve": id, "images": images }))?;
    } else if answers.is_empty() {
        printer::note("the store is empty; `ampoule sync` or `ampoule add FOLDER` adds an image");
    } else {
        printer::result(to_text(&answers))?;
    }
    Ok(if answers.iter().any(|(_, answer)| answer.scans.is_empty()) { FAILED } else { 0 })
}

impl Answer {
    fn of(id: &AdvisoryId, scans: &[SignedScan<'_>]) -> Self {
        let feeds = scans.iter().filter_map(|signed| signed.scan.oldest_feed());
        let Some(oldest) = feeds.min_by_key(|feed| feed.date) else {
            return Self::without_scan("it has no trusted scan; see `cargo xtask scan`");
        };
        let mut findings: Vec<_> = scans.iter().flat_map(|signed| named(id, signed)).collect();
        findings.sort_by_key(|finding| finding.conclusion.status);
        let mut lines: Vec<_> = findings.iter().map(describe).collect();
        lines.dedup();
        let worst = findings.first().map(|finding| finding.conclusion.status);
        if worst.is_none() {
            // The scan cannot tell a flaw that does not apply from one that came after it.
            lines.push(format!("not found, as of {}", oldest.date.strftime("%F")));
        }
        let unscanned = scans.iter().flat_map(|signed| signed.scan.unscanned());
        let unscanned =
            short_list(BTreeSet::from_iter(unscanned.map(|component| excerpt(&component.name))));
        if !unscanned.is_empty() && !worst.is_some_and(Status::is_open) {
            lines.push(format!("not scanned: {unscanned}"));
        }
        Self {
            status: worst.map_or("not_found".into(), |status| json!(status)),
            text: lines.join("\n"),
            scans: scans.iter().map(|signed| scan_to_json(id, signed)).collect(),
        }
    }

    fn without_scan(reason: &str) -> Self {
        Self { status: "not_scanned".into(), text: format!("unknown: {reason}"), scans: Vec::new() }
    }
}

fn named<'a>(
    id: &'a AdvisoryId,
    signed: &SignedScan<'a>,
) -> impl Iterator<Item = Finding<'a>> + use<'a> {
    signed.scan.findings().filter(|finding| finding.is_named(id))
}

fn describe(Finding { component, conclusion, .. }: &Finding<'_>) -> String {
    let text = format!("{}: {component}; {}", conclusion.status, excerpt(&conclusion.reason));
    if !conclusion.status.is_open() {
        return text;
    }
    let severity = conclusion.severity.map_or("unrated".into(), |severity| severity.to_string());
    format!("{text}; {severity}; {}", conclusion.fix())
}

fn scan_to_json(id: &AdvisoryId, signed: &SignedScan<'_>) -> Value {
    let finding = |Finding { id, component, conclusion, .. }: Finding<'_>| {
        json!({
            "id": id,
            "component": component.name,
            "version": component.version,
            "status": conclusion.status,
            "reason": conclusion.reason,
            "severity": conclusion.severity,
            "fixed_in": conclusion.fixed_in,
            "unfixed": conclusion.unfixed,
        })
    };
    let mut record = summary_json(signed);
    record["findings"] = named(id, signed).map(finding).collect();
    record
}

fn to_json(image: &StoredImage, answer: &Answer) -> Value {
    let mut record = json!(image);
    record["status"] = answer.status.clone();
    record["scans"] = answer.scans.clone().into();
    record
}

fn to_text(answers: &[(StoredImage, Answer)]) -> String {
    let describe = |(image, answer): &(StoredImage, Answer)| {
        let place = if image.current { "  (current)" } else { "" };
        let StoredImage { version, revision, .. } = image;
        let lines = answer.text.replace('\n', "\n  ");
        format!("{}  {version} (revision {revision}){place}\n  {lines}", image.reference())
    };
    answers.iter().map(describe).collect::<Vec<_>>().join("\n")
}

/// Describes a scan in a few lines: who made it, from which feeds, and what it left open.
pub fn summary(SignedScan { signer, scan, .. }: &SignedScan<'_>) -> String {
    let mut text = format!(
        "by {signer} on {}: {}, {} not affected, {} fixed\nfeeds: {}",
        scan.scanned.strftime("%F"),
        scan.count_open(),
        count(scan, Status::NotAffected),
        count(scan, Status::Fixed),
        list(&scan.feeds),
    );
    if scan.unscanned().next().is_some() {
        text += &format!("\nnot scanned: {}", short_list(scan.unscanned()));
    }
    text
}

/// Returns the same summary as JSON.
pub fn summary_json(SignedScan { signer, scan, .. }: &SignedScan<'_>) -> Value {
    json!({
        "signer": signer,
        "scanned": scan.scanned,
        "feeds": scan.feeds,
        "open": scan.open_findings().count(),
        "not_affected": count(scan, Status::NotAffected),
        "fixed": count(scan, Status::Fixed),
        "unscanned": scan.unscanned().map(|component| &*component.name).collect::<Value>(),
    })
}

fn count(scan: &Scan, status: Status) -> usize {
    scan.findings().filter(|finding| finding.conclusion.status == status).count()
}

//! The scan rule: enough parties have scanned the image recently, and none of them found more than
//! the policy allows.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use ampoule_base::text::list;
use jiff::Timestamp;

use crate::policy::scan::{Exception, ScanRule};
use crate::refusal::OpenFinding;
use crate::statement::scan::Finding;
use crate::statement::{Predicate, Scan};
use crate::{AdvisoryId, Attestation, HostState, Refusal, SignerName, ToolName};

/// A scan, and the party that signed it.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct SignedScan<'a> {
    /// The party that signed it.
    pub signer: &'a SignerName,
    /// What the scan found.
    pub scan: &'a Scan,
}

/// What the scan rule let pass in an image that it admitted.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ScanAllowance {
    /// The parties whose scans counted.
    pub signers: BTreeSet<SignerName>,
    /// When too few of the scans will be recent enough.
    pub valid_until: Timestamp,
    /// The open findings that are no more severe than the policy allows.
    pub tolerated: BTreeSet<AdvisoryId>,
    /// The open findings that have no severity.
    pub unrated: BTreeSet<AdvisoryId>,
    /// The other open findings for which no update exists.
    pub unfixed: BTreeSet<AdvisoryId>,
    /// The open findings that pass only by an exception, each with the time when that ends.
    pub excepted: BTreeMap<AdvisoryId, Timestamp>,
    /// The components that a scan did not cover, escaped for a terminal.
    pub unscanned: BTreeSet<String>,
}

impl Attestation {
    /// Returns the scan, if this is one.
    pub fn as_scan(&self) -> Option<SignedScan<'_>> {
        match &*self.predicate {
            Predicate::Scan(scan) => Some(SignedScan { signer: &self.signer, scan }),
            _ => None,
        }
    }

    /// Returns whether this is a scan that its signer has replaced with one of `others`.
    ///
    /// Only a scan that is not itself replaced can do that. Scans with different feeds could
    /// otherwise replace each other in a circle, and leave none to count.
    pub fn is_superseded<'a>(
        &self,
        others: impl IntoIterator<Item = &'a Self>,
        now: Timestamp,
    ) -> bool {
        let Some(this) = self.as_scan() else { return false };
        // A scan that is dated in the future replaces none, or no honest one could follow it.
        let may_replace = |other: &SignedScan<'_>| {
            other.signer == this.signer && other.scan.future_date(now).is_none()
        };
        let rivals: Vec<_> =
            others.into_iter().filter_map(Self::as_scan).filter(may_replace).collect();
        let stands = |scan| !rivals.iter().any(|rival| rival.scan.supersedes(scan));
        rivals.iter().any(|rival| rival.scan.supersedes(this.scan) && stands(rival.scan))
    }
}

/// Returns each party's newest scan among `attestations`. Where each of two scans has a feed that
/// is newer than the other's, both are returned.
pub fn newest_scans(attestations: &[Attestation], now: Timestamp) -> Vec<SignedScan<'_>> {
    let mut newest: Vec<SignedScan<'_>> = Vec::new();
    let current = attestations.iter().filter(|one| !one.is_superseded(attestations, now));
    for signed in current.filter_map(Attestation::as_scan) {
        if !newest.iter().any(|seen| (seen.signer, seen.scan) == (signed.signer, signed.scan)) {
            newest.push(signed);
        }
    }
    newest
}

/// Applies `rule` to the statements that count for `tool`.
///
/// A failure to keep the scans comes first, since a finding would then stop only this one copy of
/// the image. Findings count even in a scan that is too old: a flaw does not go away with age.
pub(super) fn check(
    rule: &ScanRule,
    tool: &ToolName,
    counted: &[Attestation],
    host: &HostState,
) -> Result<ScanAllowance, Refusal> {
    let scans = newest_scans(counted, host.now);
    let mut allowance = ScanAllowance {
        signers: scans.iter().map(|signed| signed.signer.clone()).collect(),
        valid_until: host.now,
        tolerated: BTreeSet::new(),
        unrated: BTreeSet::new(),
        unfixed: BTreeSet::new(),
        excepted: BTreeMap::new(),
        unscanned: BTreeSet::new(),
    };
    if let Some(cause) = &host.scan_keeping_fault {
        return Err(Refusal::ScansNotKept(cause.clone()));
    }
    check_findings(rule, tool, &scans, host.now, &mut allowance)?;
    allowance.valid_until = check_age(rule, &scans, host.now)?;
    for SignedScan { signer, scan } in scans {
        let refused = scan.unscanned().filter(|component| !rule.unscanned.allows(&component.name));
        let components: Vec<_> = refused.map(ToString::to_string).collect();
        if !components.is_empty() {
            return Err(Refusal::Unscanned { signer: signer.clone(), components });
        }
        allowance.unscanned.extend(scan.unscanned().map(ToString::to_string));
    }
    Ok(allowance)
}

/// Notes in `allowance` each open finding that may pass, and refuses for the worst of any others.
fn check_findings(
    rule: &ScanRule,
    tool: &ToolName,
    scans: &[SignedScan<'_>],
    now: Timestamp,
    allowance: &mut ScanAllowance,
) -> Result<(), Refusal> {
    let mut expiry_dates = BTreeMap::new();
    for Exception { cve, expires, .. } in
        rule.exceptions.iter().filter(|one| one.tools.contains(tool))
    {
        let latest = expiry_dates.entry(cve).or_insert(*expires);
        *latest = (*expires).max(*latest);
    }
    let excepted_until = |finding: &Finding<'_>| {
        let names = [finding.id].into_iter().chain(finding.aliases);
        names.filter_map(|name| expiry_dates.get(name)).max().copied()
    };

    let mut refused = Vec::new();
    for SignedScan { signer, scan } in scans {
        for finding in scan.open_findings() {
            let Finding { id, component, conclusion, .. } = finding;
            if conclusion.severity.is_none() && rule.unrated.allows(&component.name) {
                allowance.unrated.insert(id.clone());
            } else if conclusion.severity.is_some() && conclusion.severity <= rule.max_severity {
                allowance.tolerated.insert(id.clone());
            } else if conclusion.unfixed && rule.unfixed.allows(&component.name) {
                allowance.unfixed.insert(id.clone());
            } else if let Some(expires) = excepted_until(&finding).filter(|&expires| now < expires)
            {
                allowance.excepted.insert(id.clone(), expires);
            } else {
                refused.push((finding, *signer));
            }
        }
    }
    refused.sort_by_key(|(finding, _)| (Reverse(finding.conclusion.severity), finding.id));
    let Some(&(worst, signer)) = refused.first() else { return Ok(()) };
    let mut seen = BTreeSet::from([worst.id]);
    let others = refused.iter().map(|(finding, _)| finding.id).filter(|id| seen.insert(id));
    Err(Refusal::OpenFinding(Box::new(OpenFinding {
        id: worst.id.clone(),
        component: worst.component.to_string(),
        severity: worst.conclusion.severity,
        fix: worst.conclusion.fix(),
        unfixed: worst.conclusion.unfixed,
        signer: signer.clone(),
        exception_expired: excepted_until(&worst),
        others: others.cloned().collect(),
    })))
}

/// Checks that a quorum of parties has scans of recent feeds, and returns when that ends.
fn check_age(
    rule: &ScanRule,
    scans: &[SignedScan<'_>],
    now: Timestamp,
) -> Result<Timestamp, Refusal> {
    // Each party is judged by the oldest feed of the scans that count.
    let mut oldest_feeds = BTreeMap::new();
    for SignedScan { signer, scan } in scans {
        if let Some(date) = scan.future_date(now) {
            return Err(Refusal::FutureScan { signer: (*signer).clone(), date });
        }
        let Some(feed) = scan.oldest_feed() else { continue };
        let oldest = oldest_feeds.entry(*signer).or_insert(feed);
        if feed.date < oldest.date {
            *oldest = feed;
        }
    }
    let mut by_age: Vec<_> = oldest_feeds.into_iter().collect();
    by_age.sort_by_key(|(_, feed)| Reverse(feed.date));
    let Some(&(signer, feed)) = by_age.get(rule.quorum - 1) else {
        let found = by_age.iter().map(|(signer, _)| (*signer).clone()).collect();
        let signers = rule.signers.iter().cloned().collect();
        return Err(Refusal::TooFewScans { needed: rule.quorum, signers, found });
    };
    let valid_until = feed.date.checked_add(rule.max_age.duration()).unwrap_or(Timestamp::MIN);
    if valid_until < now {
        let feed = feed.to_string();
        return Err(Refusal::StaleScan { signer: signer.clone(), feed, max_age: rule.max_age });
    }
    Ok(valid_until)
}

impl fmt::Display for ScanAllowance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "scanned by {}, valid until {:.0}", list(&self.signers), self.valid_until)?;
        if !self.tolerated.is_empty() {
            write!(f, "; {} open within `max-severity`", self.tolerated.len())?;
        }
        if !self.unrated.is_empty() {
            write!(f, "; {} open with no severity", self.unrated.len())?;
        }
        if !self.unfixed.is_empty() {
            write!(f, "; {} open with no update to fix them", self.unfixed.len())?;
        }
        if !self.excepted.is_empty() {
            write!(f, "; accepted: {}", list(self.excepted.keys()))?;
        }
        if !self.unscanned.is_empty() {
            write!(f, "; not scanned: {}", list(&self.unscanned))?;
        }
        Ok(())
    }
}

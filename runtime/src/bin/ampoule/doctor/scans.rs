//! The part of `doctor` that warns before a scan or an exception runs out, and of what the scan
//! rule lets pass.

use std::time::Duration;

use ampoule_admission::policy::Exception;
use ampoule_admission::{Policy, VerifiedImage};
use ampoule_base::text::{list, short_list};
use jiff::Timestamp;

use super::{EXPIRY_WARNING, Findings, Health};

/// Reports on each exception in the policy.
pub(super) fn check_exceptions(findings: &mut Findings, policy: &Policy) {
    for Exception { cve, tools, expires, .. } in policy.scan_exceptions() {
        let what = format!("{cve} for {}", list(tools));
        let day = expires.strftime("%F");
        let (health, detail) = if ends_within(*expires, Duration::ZERO) {
            (Health::Warning, format!("{what} expired on {day}; remove it, or decide again"))
        } else if ends_within(*expires, EXPIRY_WARNING) {
            (Health::Warning, format!("{what} expires on {day}; roll out a fix, or extend it"))
        } else {
            (Health::Good, format!("{what}, until {day}"))
        };
        findings.add(health, "exception", detail);
    }
}

/// Reports on the scans of an admitted image, if the policy needs any.
pub(super) fn check_image(findings: &mut Findings, policy: &Policy, image: &VerifiedImage) {
    let Some((allowance, max_age)) = image.scan_allowance().zip(policy.max_scan_age()) else {
        return;
    };
    let tool = &image.manifest().tool.name;
    let until = allowance.valid_until;
    // Under a short maximum age, a warning from a week before would never stop.
    if ends_within(until, EXPIRY_WARNING.min(max_age.duration() / 3)) {
        let detail = format!(
            "{tool}'s runs out at {until:.0}, and then it is refused; add or pull a newer one"
        );
        findings.add(Health::Warning, "scan", detail);
    } else {
        findings.add(Health::Good, "scan", format!("{tool}'s is valid until {until:.0}"));
    }
    let counted =
        [(&allowance.unrated, "with no severity"), (&allowance.unfixed, "with no update")];
    let counted = counted.into_iter().filter(|(ids, _)| !ids.is_empty());
    let mut allowed: Vec<_> =
        counted.map(|(ids, what)| format!("{} open {what}", ids.len())).collect();
    if !allowance.unscanned.is_empty() {
        allowed.push(format!("not scanned: {}", short_list(&allowance.unscanned)));
    }
    if !allowed.is_empty() {
        findings.add(
            Health::Warning,
            "scan",
            format!("the policy lets these pass in {tool}: {}", allowed.join("; ")),
        );
    }
}

fn ends_within(end: Timestamp, period: Duration) -> bool {
    Timestamp::now().saturating_add(period).is_ok_and(|later| end <= later)
}

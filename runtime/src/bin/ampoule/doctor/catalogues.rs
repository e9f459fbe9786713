//! `doctor`'s rows for the catalogues that the host follows.

use ampoule_admission::catalogue::InstalledRelease;
use ampoule_store::HostPolicy;
use jiff::Timestamp;

use super::{Findings, Health};

pub(super) fn check(findings: &mut Findings, policy: &HostPolicy) {
    const REMEDY: &str = "run `ampoule sync`";
    let mut releases = policy.installed_releases();
    for rule in policy.catalogues() {
        let (health, detail) = match releases.remove(&rule.name) {
            None => (Health::Warning, format!("never synced; {REMEDY}")),
            Some(Err(cause)) => (Health::Broken, cause),
            Some(Ok(InstalledRelease { serial, expires, list, followed, .. })) => {
                match Timestamp::now() {
                    now if list.expires <= now => (
                        Health::Broken,
                        format!(
                            "its revocation list has expired, so its tools do not run; {REMEDY}"
                        ),
                    ),
                    now if expires <= now => (
                        Health::Warning,
                        format!(
                            "release {serial} has expired, and its tools stop at {}; {REMEDY}",
                            list.expires
                        ),
                    ),
                    _ => (
                        Health::Good,
                        format!(
                            "release {serial}, {} tool(s), valid until {expires}",
                            followed.len()
                        ),
                    ),
                }
            }
        };
        findings.add(health, "catalogue", format!("{}: {detail}", rule.name));
    }
}

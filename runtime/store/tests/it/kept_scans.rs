//! A host judges an image by the newest scan that it has seen, whatever comes with the image.

use std::fs;

use ampoule_admission::statement::Kind;
use ampoule_admission::{Candidate, Expected, Refusal};
use ampoule_base::Digest;
use ampoule_store::{Home, HostPolicy, Selector};
use ampoule_test_support::advisories::days_ago;
use ampoule_test_support::tiny::{Party, candidate, image};
use serde_json::{Value, json};
use tempfile::TempDir;

const RULE: &str = "[scan]\nsigners = ['release']\nmax-age = '30d'\nmax-severity = 'high'";

/// Returns a scan whose feed is `age` days old, and whose finding has `status`.
pub fn scan(age: i64, status: &str) -> Value {
    let findings =
        json!([{ "status": status, "reason": "", "advisories": { "CVE-2026-0001": [] } }]);
    json!({
        "scanned": days_ago(0),
        "feeds": [{ "name": "Linux", "digest": Digest::of(""), "records": 1, "date": days_ago(age) }],
        "components": [{ "name": "linux", "feeds": ["Linux"], "findings": findings }],
    })
}

struct Host {
    folder: TempDir,
    release: Party,
}

impl Host {
    fn new(rule: &str) -> Self {
        let host = Self { folder: TempDir::new().unwrap(), release: Party::new() };
        host.set_rule(rule);
        host
    }

    fn set_rule(&self, rule: &str) {
        let text = format!("format = 1\n{}{rule}", self.release.entry("release"));
        fs::write(self.home().policy_path(), text).unwrap();
    }

    fn home(&self) -> Home {
        Home::at(self.folder.path())
    }

    fn policy(&self) -> HostPolicy {
        self.home().policy(None).unwrap()
    }

    /// Returns the image with such a [`scan`].
    fn scanned(&self, age: i64, status: &str) -> Candidate {
        let scan = scan(age, status);
        candidate(
            &image(),
            &[self.release.vouches(&image()), self.release.attests(&image(), Kind::Scan, scan)],
        )
    }

    fn verdict(&self, candidate: &Candidate) -> &'static str {
        self.policy()
            .admit(candidate, &Expected::default())
            .map_or_else(|refusal| refusal.code(), |_| "admitted")
    }

    fn add(&self, candidate: &Candidate) -> bool {
        self.home().store().add(candidate, &self.policy()).is_ok()
    }

    fn runs_the_stored_image(&self) -> bool {
        self.home().admit(&"tiny".parse().unwrap(), &self.policy()).is_ok()
    }

    fn files_in(&self, folder: &str) -> usize {
        self.folder.path().join(folder).join(Digest::of(image()).hex()).read_dir().unwrap().count()
    }
}

#[test]
fn an_older_scan_or_none_does_not_replace_one_that_was_seen() {
    let host = Host::new(RULE);
    let older = host.scanned(5, "fixed");
    assert_eq!(host.verdict(&older), "admitted");
    assert_eq!(host.verdict(&host.scanned(3, "affected")), "open-finding");
    assert_eq!(host.verdict(&older), "open-finding");
    assert_eq!(host.verdict(&host.scanned(4, "fixed")), "open-finding");
    assert_eq!(
        host.verdict(&candidate(
            &image(),
            &older.bundles()[0].contents.clone().map(|vote| [vote]).unwrap()
        )),
        "open-finding"
    );
    assert_eq!(host.verdict(&host.scanned(2, "fixed")), "admitted");
    assert_eq!(host.files_in("scans"), 1);
}

#[test]
fn a_refused_add_stops_the_stored_image_even_after_it_is_removed_and_added_again() {
    let host = Host::new(RULE);
    let older = host.scanned(5, "fixed");
    assert!(host.add(&older) && host.runs_the_stored_image());
    assert!(!host.add(&host.scanned(3, "affected")) && !host.runs_the_stored_image());
    host.home().store().remove(&"tiny".parse().unwrap(), &Selector::Current).unwrap();
    assert!(!host.add(&older));
}

#[test]
fn renewals_do_not_pile_up_and_those_from_before_the_rule_count() {
    let host = Host::new("");
    for (age, status) in [(9, "fixed"), (3, "affected"), (7, "fixed"), (5, "fixed")] {
        assert!(host.add(&host.scanned(age, status)));
    }
    assert_eq!((host.files_in("scans"), host.files_in("store/images")), (1, 3));
    host.set_rule(RULE);
    assert!(!host.runs_the_stored_image());
    assert_eq!(host.verdict(&host.scanned(4, "fixed")), "open-finding");
}

#[test]
fn a_scan_from_the_future_is_not_kept() {
    let host = Host::new(RULE);
    assert_eq!(host.verdict(&host.scanned(-9, "fixed")), "future-scan");
    assert_eq!(host.verdict(&host.scanned(1, "fixed")), "admitted");
}

#[test]
fn a_host_that_cannot_read_or_keep_scans_refuses_only_under_the_rule() {
    let host = Host::new(RULE);
    let clean = host.scanned(1, "fixed");
    let homeless = HostPolicy::load(&host.home().policy_path()).unwrap();
    assert!(matches!(homeless.admit(&clean, &Expected::default()), Err(Refusal::ScansNotKept(_))));

    // A link to nowhere reads as no folder, and cannot be made into one.
    let scans = host.folder.path().join("scans");
    std::os::unix::fs::symlink("nowhere", &scans).unwrap();
    assert_eq!(host.verdict(&clean), "scans-not-kept");
    fs::remove_file(&scans).unwrap();
    assert_eq!(host.verdict(&clean), "admitted");

    let kept =
        scans.join(Digest::of(image()).hex()).read_dir().unwrap().next().unwrap().unwrap().path();
    fs::write(kept, "damaged").unwrap();
    assert_eq!(host.verdict(&host.scanned(2, "fixed")), "scans-not-kept");
    host.set_rule("");
    assert!(host.add(&clean));
}

//! A server keeps an image's bytes, and never its verdict.

use std::fs;
use std::path::PathBuf;

use ampoule_admission::revocations::RevocationList;
use ampoule_admission::statement::Kind;
use ampoule_admission::{Candidate, Expected, HostState, admit};
use ampoule_base::{Digest, Size};
use ampoule_store::{Home, ImageCache, ImageRef};
use ampoule_test_support::tiny::*;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tempfile::TempDir;

const LIST_RULE: &str = "[revocation-list]\nsigner = 'security'";

struct Host {
    folder: TempDir,
    release: Party,
    security: Party,
    cache: ImageCache,
}

impl Host {
    /// Makes a host whose cache holds the image in the folder `a`.
    fn new(limit: Size) -> Self {
        let [release, security] = [(); 2].map(|()| Party::new());
        let host = Self {
            folder: TempDir::new().unwrap(),
            release,
            security,
            cache: ImageCache::new(limit),
        };
        host.set_rules("");
        for name in ["a", "b"] {
            fs::create_dir(host.path(name)).unwrap();
            host.write(&format!("{name}/image.tar.zst"), &image());
            host.write(&format!("{name}/vote.sigstore.json"), &host.release.vouches(&image()));
        }
        assert_eq!(host.verdict(), "admitted");
        host
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn write(&self, name: &str, contents: &[u8]) {
        fs::write(self.path(name), contents).unwrap();
    }

    fn set_rules(&self, rules: &str) {
        let signers = self.release.entry("release") + &self.security.entry("security");
        self.write("policy.toml", format!("format = 1\n{signers}{rules}").as_bytes());
    }

    fn install_list(&self, serial: u64, revoked: Value) {
        let issued = Timestamp::now();
        let expires = issued + SignedDuration::from_mins(5);
        let list =
            RevocationList::new(serial, issued, expires, serde_json::from_value(revoked).unwrap());
        let policy = Home::at(self.folder.path()).policy(None).unwrap();
        policy
            .install_revocation_list(&self.security.0.sign(&list.to_statement()).unwrap())
            .unwrap();
    }

    /// Judges the image in `folder` as a server does.
    fn judge(&self, folder: &str) -> (&'static str, Candidate) {
        let home = Home::at(self.folder.path());
        let read = self.cache.read(&home, &ImageRef::Folder(self.path(folder))).unwrap();
        let candidate = read.candidate.clone();
        match home.policy(None).unwrap().admit(&candidate, &read.expected) {
            Ok(image) => self.cache.keep(read, &image),
            Err(refusal) => return (refusal.code(), candidate),
        }
        ("admitted", candidate)
    }

    fn verdict(&self) -> &'static str {
        self.judge("a").0
    }
}

fn is_same_memory(left: &Candidate, right: &Candidate) -> bool {
    std::ptr::eq(left.image(), right.image())
}

#[test]
fn an_image_is_read_once_until_its_file_changes() {
    let host = Host::new(Size::mib(1));
    assert!(is_same_memory(&host.judge("a").1, &host.judge("a").1));
    host.write("a/image.tar.zst", &[&image()[..], &[0]].concat());
    assert_eq!(host.verdict(), "other-image");
}

#[test]
fn the_cache_keeps_within_its_limit() {
    let host = Host::new(Size::new(1));
    assert!(!is_same_memory(&host.judge("a").1, &host.judge("a").1));

    let one_and_a_half = 12 * host.release.vouches(&image()).len() + image().len();
    let host = Host::new(Size::new(one_and_a_half as u64));
    let first = host.judge("a").1;
    assert!(is_same_memory(&first, &host.judge("a").1));
    host.judge("b");
    assert!(!is_same_memory(&first, &host.judge("a").1));
}

#[test]
fn a_list_that_revokes_the_image_or_its_key_stops_a_cached_image() {
    let host = Host::new(Size::mib(1));
    host.set_rules(LIST_RULE);
    host.install_list(1, json!({}));
    let (verdict, cached) = host.judge("a");
    assert_eq!(verdict, "admitted");
    for (serial, revoked, code) in [
        (2, json!({ "measurements": [Digest::of(image())] }), "revoked-image"),
        (3, json!({ "keys": [host.release.fingerprint()] }), "revoked-key"),
    ] {
        host.install_list(serial, revoked);
        let (verdict, candidate) = host.judge("a");
        assert!(verdict == code && is_same_memory(&cached, &candidate), "{verdict}");
    }
}

#[test]
fn a_cached_image_answers_to_the_time_the_signers_and_its_bundles_as_they_are_now() {
    let host = Host::new(Size::mib(1));
    host.set_rules(LIST_RULE);
    host.install_list(1, json!({}));
    let (_, cached) = host.judge("a");
    let policy = Home::at(host.folder.path()).policy(None).unwrap();
    let mut later = HostState::at(Timestamp::now() + SignedDuration::from_mins(6));
    later.list_bundle = Ok(fs::read(host.path("revocations.sigstore.json")).unwrap());
    let refusal = admit(&cached, &policy, &Expected::default(), &later).unwrap_err();
    assert!(refusal.to_string().contains("expired"), "{refusal}");

    host.write("policy.toml", format!("format = 1\n{}", host.security.entry("release")).as_bytes());
    assert_eq!(host.verdict(), "untrusted-key");

    host.set_rules("");
    assert_eq!(host.verdict(), "admitted");
    host.write("a/vote.sigstore.json", &Party::new().vouches(&image()));
    assert_eq!(host.verdict(), "untrusted-key");
}

#[test]
fn a_newer_scan_with_a_finding_stops_a_cached_image() {
    let host = Host::new(Size::mib(1));
    host.set_rules("[scan]\nsigners = ['security']\nmax-age = '30d'\nmax-severity = 'high'");
    for (age, status, code) in [(2, "fixed", "admitted"), (1, "affected", "open-finding")] {
        let scan = crate::kept_scans::scan(age, status);
        host.write(
            &format!("a/{age}.sigstore.json"),
            &host.security.attests(&image(), Kind::Scan, scan),
        );
        assert_eq!(host.verdict(), code);
    }
}

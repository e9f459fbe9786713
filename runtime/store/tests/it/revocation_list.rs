//! Tests the signed revocation list: installing it, and what its absence or age refuses.

use std::fs;

use ampoule_admission::policy::{ListFault, ListUpdate};
use ampoule_admission::revocations::RevocationList;
use ampoule_admission::{Expected, Refusal};
use ampoule_base::Digest;
use ampoule_base::toml_file::TomlFile;
use ampoule_store::HostPolicy;
use ampoule_test_support::tiny::*;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tempfile::TempDir;

struct Host {
    release: Party,
    security: Party,
    security_next: Party,
    policy: HostPolicy,
    folder: TempDir,
}

fn list(party: &Party, serial: u64, hours_left: i64, revoked: Value) -> Vec<u8> {
    let issued = Timestamp::now();
    let revoked = serde_json::from_value(revoked).unwrap();
    let expires = issued + SignedDuration::from_hours(hours_left);
    party.0.sign(&RevocationList::new(serial, issued, expires, revoked).to_statement()).unwrap()
}

impl Host {
    fn new() -> Self {
        let [release, security, security_next] = std::array::from_fn(|_| Party::new());
        let folder = TempDir::new().unwrap();
        let text = format!(
            "format = 1\nrevocation-list = {{ signer = 'security', minimum-serial = 5 }}\n{}\
             [[signer]]\nname = 'security'\ntools = []\nkeys = [{}, {}]",
            release.entry("release"),
            security.key(),
            security_next.key()
        );
        let policy = HostPolicy::parse(&TomlFile { path: "policy.toml".into(), text }).unwrap();
        let policy = policy.with_list_folder(folder.path().into());
        Self { release, security, security_next, policy, folder }
    }

    fn install(&self, serial: u64, revoked: Value) -> Result<ListUpdate, ListFault> {
        self.policy.install_revocation_list(&list(&self.security, serial, 1, revoked))
    }

    /// Replaces the installed list without `trust update`.
    fn overwrite_list(&self, bundle: &[u8]) {
        fs::write(self.folder.path().join("revocations.sigstore.json"), bundle).unwrap();
    }

    fn refusal(&self) -> Option<Refusal> {
        self.refusal_when_signed_by(&self.release)
    }

    fn refusal_when_signed_by(&self, party: &Party) -> Option<Refusal> {
        self.policy
            .admit(&candidate(&image(), &[party.vouches(&image())]), &Expected::default())
            .err()
    }
}

#[test]
fn deleting_the_list_gets_nobody_in() {
    let host = Host::new();
    host.install(5, json!({})).unwrap();
    assert_eq!(host.refusal(), None);
    fs::remove_file(host.folder.path().join("revocations.sigstore.json")).unwrap();
    assert_eq!(host.refusal(), Some(Refusal::RevocationList(ListFault::Missing)));
}

#[test]
fn a_list_revokes_measurements_keys_and_components() {
    let host = Host::new();
    for (serial, revoked, expected) in [
        (5, json!({ "measurements": [Digest::of(image())] }), "revoked-image"),
        (6, json!({ "keys": [host.release.fingerprint()] }), "revoked-key"),
        (7, json!({ "components": ["jq < 1.8.1"] }), "missing-attestation"),
    ] {
        host.install(serial, revoked).unwrap();
        assert_eq!(host.refusal().unwrap().code(), expected);
    }
}

#[test]
fn a_host_never_rolls_back() {
    let host = Host::new();
    assert_eq!(host.install(4, json!({})), Err(ListFault::TooOld { found: 4, minimum: 5 }));
    let current = list(&host.security, 7, 1, json!({ "measurements": [Digest::of(image())] }));
    assert!(matches!(
        host.policy.install_revocation_list(&current),
        Ok(ListUpdate { is_new: true, .. })
    ));
    assert!(matches!(
        host.policy.install_revocation_list(&current),
        Ok(ListUpdate { is_new: false, .. })
    ));

    let too_old = ListFault::TooOld { found: 6, minimum: 7 };
    assert_eq!(host.install(6, json!({})), Err(too_old.clone()));
    assert_eq!(host.install(7, json!({})), Err(ListFault::ReusedSerial(7)));
    host.overwrite_list(&list(&host.security, 6, 1, json!({})));
    assert_eq!(host.refusal(), Some(Refusal::RevocationList(too_old)));
}

#[test]
fn an_expired_list_is_not_installed_and_admits_nothing() {
    let host = Host::new();
    let expired = list(&host.security, 5, -1, json!({}));
    assert!(matches!(host.policy.install_revocation_list(&expired), Err(ListFault::Expired(_))));
    host.overwrite_list(&expired);
    assert!(matches!(host.refusal(), Some(Refusal::RevocationList(ListFault::Expired(_)))));
}

#[test]
fn only_the_named_signer_issues_lists_and_it_approves_no_image() {
    let host = Host::new();
    let install = |bundle: Vec<u8>| host.policy.install_revocation_list(&bundle).unwrap_err();
    assert!(matches!(install(list(&host.release, 5, 1, json!({}))), ListFault::WrongSigner { .. }));
    assert!(install(list(&Party::new(), 5, 1, json!({}))).to_string().contains("does not trust"));
    assert!(install(host.security.vouches(&image())).to_string().contains("another type"));

    host.install(5, json!({})).unwrap();
    assert_eq!(host.refusal_when_signed_by(&host.security).unwrap().code(), "out-of-scope");
}

#[test]
fn a_revoked_key_cannot_issue_the_list_that_would_pardon_it() {
    let host = Host::new();
    let stolen = host.security.fingerprint();
    let revoking = list(&host.security_next, 5, 1, json!({ "keys": [stolen] }));
    host.policy.install_revocation_list(&revoking).unwrap();
    assert_eq!(host.install(6, json!({})), Err(ListFault::RevokedKey(stolen)));
}

#[test]
fn an_update_names_what_it_no_longer_revokes() {
    let host = Host::new();
    host.install(5, json!({ "components": ["jq < 1.8.1", "musl < 1.2"] })).unwrap();
    let Ok(ListUpdate { is_new: true, no_longer_revoked, .. }) =
        host.install(6, json!({ "components": ["musl < 1.2"] }))
    else {
        panic!()
    };
    assert_eq!(no_longer_revoked, ["jq < 1.8.1"]);
}

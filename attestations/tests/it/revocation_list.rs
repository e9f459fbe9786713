//! A list in the second version, seen through the first version's types.

use ampoule_admission::revocations as current;
use ampoule_attestations::Policy;
use ampoule_attestations::policy::{ListFault, ListStore, Update};
use ampoule_attestations::statement::{RevocationList, Statement};
use ampoule_attestations::toml_file::TomlFile;
use ampoule_test_support::tiny::Party;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

#[test]
fn only_a_list_that_revokes_an_identity_needs_the_second_version() {
    let security = Party::new();
    let folder = tempfile::tempdir().unwrap();
    let text = format!("format = 1\nrevocation-list.signer = 'a'\n{}", security.entry("a"));
    let policy = Policy::parse(&TomlFile { path: "policy.toml".into(), text }).unwrap();
    let policy = policy.with_list_store(ListStore(folder.path().into()));
    let issued = Timestamp::now();
    let statement = |serial, revoked| {
        let expires = issued + SignedDuration::from_hours(1);
        current::RevocationList::new(
            serial,
            issued,
            expires,
            serde_json::from_value(revoked).unwrap(),
        )
        .to_statement()
    };
    let plain = Statement::from(statement(5, json!({ "components": ["jq < 1"] })));
    assert_eq!(RevocationList::from_statement(&plain).unwrap().to_statement(), plain);

    let keyless =
        statement(5, json!({ "keyless": [{ "issuer": "https://example.org", "identity": "a" }] }));
    assert!(keyless.predicate_type.ends_with(":v2"));
    let bundle = security.0.sign(&keyless).unwrap();
    assert!(matches!(policy.install_revocation_list(&bundle), Ok(Update::Installed(..))));
    assert!(matches!(policy.install_revocation_list(&bundle), Ok(Update::Unchanged(_))));
    assert_eq!(policy.as_ref().revocations().unwrap().keyless.len(), 1);
    // A program that knows only the first version would drop the identity when it renews the list.
    assert!(matches!(policy.read_revocation_list(&bundle), Err(ListFault::Invalid(_))));
    let next = security.0.sign(&statement(6, json!({}))).unwrap();
    let Ok(Update::Installed(_, no_longer_revoked)) = policy.install_revocation_list(&next) else {
        panic!()
    };
    assert_eq!(no_longer_revoked, ["a (issuer https://example.org)"]);
}

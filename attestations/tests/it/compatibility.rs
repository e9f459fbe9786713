//! `fixtures/format-1` is a host's home as the first format wrote it. Every later release must
//! accept it as it is: never regenerate it.

use std::path::Path;

use ampoule_attestations::policy::ListStore;
use ampoule_attestations::statement::Kind;
use ampoule_attestations::{Candidate, Expected, Policy, admit};

#[test]
fn the_first_formats_image_bundles_policy_and_list_are_accepted() {
    let home = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1");
    let policy =
        Policy::load(&home.join("policy.toml")).unwrap().with_list_store(ListStore(home.clone()));
    let stored = home.join("store/images").read_dir().unwrap().next().unwrap().unwrap();
    let image =
        admit(&Candidate::read(&stored.path()).unwrap(), &policy, &Expected::default()).unwrap();

    assert_eq!(*image.measurement().hex(), stored.file_name());
    assert_eq!(image.manifest().tool.to_string(), "tiny 1.8.2 (revision 2)");
    assert_eq!(image.signers().len(), 2);
    for kind in Kind::ALL {
        assert!(
            image.attestations().iter().any(|attestation| attestation.predicate.kind() == kind),
            "{kind}"
        );
    }
    assert_eq!(policy.revocation_list().unwrap().unwrap().serial, 1);
}

//! Tests reading an image folder.

use std::fs;

use ampoule_admission::candidate::IMAGE_FILE;
use ampoule_admission::statement::Kind;
use ampoule_admission::{Expected, Refusal, admit, limits};
use ampoule_store::FolderError;
use ampoule_store::folder::read;
use ampoule_test_support::tiny::*;
use serde_json::json;

#[test]
fn an_sbom_renamed_as_provenance_is_not_provenance() {
    let party = Party::new();
    let image = image();
    let folder = tempfile::tempdir().unwrap();
    let sbom = json!({ "bomFormat": "CycloneDX", "specVersion": "1.6", "components": [] });
    fs::write(folder.path().join(IMAGE_FILE), &image).unwrap();
    fs::write(
        folder.path().join("provenance.0.sigstore.json"),
        party.attests(&image, Kind::Sbom, sbom),
    )
    .unwrap();
    let refusal = admit(
        &read(folder.path()).unwrap(),
        &policy(&party.entry("a")),
        &Expected::default(),
        &now(),
    );
    assert_eq!(refusal.unwrap_err(), Refusal::MissingAttestation(Kind::Provenance));
}

#[test]
fn stray_files_beside_a_good_bundle_block_nothing() {
    let party = Party::new();
    let image = image();
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(format!("{name}.sigstore.json"));
    fs::write(folder.path().join(IMAGE_FILE), &image).unwrap();
    fs::write(path("good"), [b"\xef\xbb\xbf".to_vec(), party.vouches(&image)].concat()).unwrap();
    fs::write(path("broken"), "{").unwrap();
    fs::write(path("stranger"), Party::new().vouches(&image)).unwrap();
    fs::File::create(path("huge")).unwrap().set_len(1 << 40).unwrap();
    fs::create_dir(path("folder")).unwrap();
    std::os::unix::fs::symlink("/dev/zero", path("endless")).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, path("pipe"), 0o600.into()).unwrap();

    let candidate = read(folder.path()).unwrap();
    assert_eq!(candidate.bundles().len(), 7);
    admit(&candidate, &policy(&party.entry("release")), &Expected::default(), &now()).unwrap();
}

#[test]
fn an_oversized_image_or_bundle_and_too_many_bundles_are_refused_by_their_limits() {
    let folder = tempfile::tempdir().unwrap();
    let resize = |name: &str, length| {
        fs::File::create(folder.path().join(name)).unwrap().set_len(length).unwrap()
    };
    let refusal = || match read(folder.path()) {
        Ok(candidate) => admit(&candidate, &policy(""), &Expected::default(), &now()).unwrap_err(),
        Err(FolderError::Refused(refusal)) => refusal,
        Err(error) => panic!("{error}"),
    };
    resize(IMAGE_FILE, limits::IMAGE.bytes() + 1);
    assert_eq!(refusal(), Refusal::ImageTooLarge { limit: limits::IMAGE });

    resize(IMAGE_FILE, 1);
    resize("big.sigstore.json", limits::BUNDLE.bytes() + 1);
    assert!(refusal().to_string().ends_with("big.sigstore.json: it is over the limit of 1MiB"));

    (0..limits::BUNDLES_PER_IMAGE).for_each(|index| resize(&format!("{index}.sigstore.json"), 0));
    assert_eq!(refusal(), Refusal::TooManyBundles { limit: 64 });
}

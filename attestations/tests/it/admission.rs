//! Which bundles count, and what a refusal says about those that do not.

use std::fs;

use ampoule_attestations::folder::{FolderError, IMAGE_FILE};
use ampoule_attestations::statement::{Kind, PAYLOAD_TYPE};
use ampoule_attestations::{Candidate, Digest, Expected, Refusal, admit, limits};
use rustix::io::Errno;
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn a_verified_image_owns_bytes_that_cannot_change() {
    let (party, image) = (Party::new(), image());
    let verified =
        verdict(&policy(&party.entry("release")), &image, &[party.vouches(&image)]).unwrap();
    assert_eq!(verified.measurement(), Digest::of(&image));
    assert_eq!(verified.kernel().unwrap().to_vec().unwrap(), b"a kernel");
    for member in [verified.kernel().unwrap(), verified.initrd(), verified.kernel_config().unwrap()]
    {
        let member = member.sealed().unwrap();
        assert_eq!(rustix::io::pwrite(member, b"x", 0), Err(Errno::PERM));
        assert_eq!(rustix::fs::ftruncate(member, 0), Err(Errno::PERM));
    }
}

#[test]
fn each_unusable_bundle_is_refused_for_its_own_reason() {
    let (party, image) = (Party::new(), image());
    let good = statement(&image, Kind::Provenance, provenance(json!({})));
    let altered = |change: fn(&mut Value)| {
        let mut statement = serde_json::to_value(&good).unwrap();
        change(&mut statement);
        party.0.sign_envelope(PAYLOAD_TYPE, statement.to_string().as_bytes()).unwrap()
    };
    let mut forged: Value = serde_json::from_slice(&party.vouches(b"another image")).unwrap();
    let genuine: Value = serde_json::from_slice(&party.vouches(&image)).unwrap();
    forged["dsseEnvelope"]["payload"] = genuine["dsseEnvelope"]["payload"].clone();

    let policy = policy(&party.entry("release"));
    assert_eq!(code(&policy, &image, &[]), "no-bundle");
    for (expected, bundle) in [
        ("malformed-bundle", b"{}".to_vec()),
        ("plain-signature", br#"{"base64Signature": "AA=="}"#.to_vec()),
        ("untrusted-key", Party::new().vouches(&image)),
        ("bad-signature", forged.to_string().into_bytes()),
        ("payload-type", party.0.sign_envelope("application/json", &good.to_json()).unwrap()),
        ("not-a-statement", party.0.sign_envelope(PAYLOAD_TYPE, b"hello").unwrap()),
        ("not-a-statement", altered(|it| it["_type"] = json!("https://in-toto.io/Statement/v9"))),
        ("not-a-statement", altered(|it| it["subject"] = json!([]))),
        ("predicate-type", altered(|it| it["predicateType"] = json!("https://example.org/review"))),
        ("malformed-predicate", altered(|it| it["predicate"] = json!({}))),
        ("other-image", party.vouches(b"another image")),
    ] {
        assert_eq!(code(&policy, &image, &[bundle]), expected);
    }
}

#[test]
fn an_sbom_renamed_as_provenance_is_not_provenance() {
    let (party, image, folder) = (Party::new(), image(), tempfile::tempdir().unwrap());
    let sbom = json!({ "bomFormat": "CycloneDX", "specVersion": "1.6", "components": [] });
    fs::write(folder.path().join(IMAGE_FILE), &image).unwrap();
    fs::write(
        folder.path().join("provenance.0.sigstore.json"),
        party.attests(&image, Kind::Sbom, sbom),
    )
    .unwrap();
    let refusal = admit(
        &Candidate::read(folder.path()).unwrap(),
        &policy(&party.entry("a")),
        &Expected::default(),
    );
    assert_eq!(refusal.unwrap_err(), Refusal::MissingAttestation(Kind::Provenance));
}

#[test]
fn nothing_is_unpacked_until_a_signature_covers_it() {
    let (party, garbage) = (Party::new(), b"not even zstd");
    let policy = policy(&party.entry("release"));
    assert_eq!(code(&policy, garbage, &[Party::new().vouches(garbage)]), "untrusted-key");
    assert_eq!(code(&policy, garbage, &[party.vouches(garbage)]), "malformed-image");
}

#[test]
fn of_several_faults_the_most_specific_is_reported() {
    let (party, image) = (Party::new(), image());
    let bundles = [b"junk".to_vec(), party.vouches(b"another image"), Party::new().vouches(&image)];
    assert_eq!(code(&policy(&party.entry("release")), &image, &bundles), "other-image");
}

#[test]
fn stray_files_beside_a_good_bundle_block_nothing() {
    let (party, image, folder) = (Party::new(), image(), tempfile::tempdir().unwrap());
    let path = |name: &str| folder.path().join(format!("{name}.sigstore.json"));
    fs::write(folder.path().join(IMAGE_FILE), &image).unwrap();
    fs::write(path("good"), [b"\xef\xbb\xbf".to_vec(), party.vouches(&image)].concat()).unwrap();
    fs::write(path("broken"), "{").unwrap();
    fs::write(path("stranger"), Party::new().vouches(&image)).unwrap();
    fs::File::create(path("huge")).unwrap().set_len(1 << 40).unwrap();
    fs::create_dir(path("folder")).unwrap();
    std::os::unix::fs::symlink("/dev/zero", path("endless")).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, path("pipe"), 0o600.into()).unwrap();

    let candidate = Candidate::read(folder.path()).unwrap();
    assert_eq!(candidate.bundles().len(), 7);
    admit(&candidate, &policy(&party.entry("release")), &Expected::default()).unwrap();
}

#[test]
fn an_oversized_image_or_bundle_and_too_many_bundles_are_refused_by_their_limits() {
    let folder = tempfile::tempdir().unwrap();
    let resize = |name: &str, length| {
        fs::File::create(folder.path().join(name)).unwrap().set_len(length).unwrap()
    };
    let refusal = || match Candidate::read(folder.path()) {
        Ok(candidate) => admit(&candidate, &policy(""), &Expected::default()).unwrap_err(),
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

#[test]
fn a_valid_image_does_not_answer_for_another() {
    let (party, image) = (Party::new(), image());
    let (candidate, policy) =
        (candidate(&image, &[party.vouches(&image)]), policy(&party.entry("a")));
    let code = |expected| admit(&candidate, &policy, &expected).unwrap_err().code();
    assert_eq!(code(Expected { name: "jq".parse().ok(), measurement: None }), "other-tool");
    assert_eq!(
        code(Expected { name: None, measurement: Some(Digest::of("")) }),
        "other-measurement"
    );
}

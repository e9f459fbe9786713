//! Which bundles count, and what a refusal says about those that do not.

use ampoule_admission::statement::{Kind, PAYLOAD_TYPE};
use ampoule_admission::{Expected, admit};
use ampoule_base::Digest;
use ampoule_test_support::tiny::*;
use rustix::io::Errno;
use serde_json::{Value, json};

#[test]
fn a_verified_image_owns_bytes_that_cannot_change() {
    let party = Party::new();
    let image = image();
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
    let party = Party::new();
    let image = image();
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
        (
            "not-a-statement",
            altered(|statement| statement["_type"] = json!("https://in-toto.io/Statement/v9")),
        ),
        ("not-a-statement", altered(|statement| statement["subject"] = json!([]))),
        (
            "predicate-type",
            altered(|statement| statement["predicateType"] = json!("https://example.org/review")),
        ),
        ("malformed-predicate", altered(|statement| statement["predicate"] = json!({}))),
        ("other-image", party.vouches(b"another image")),
    ] {
        assert_eq!(code(&policy, &image, &[bundle]), expected);
    }
}

#[test]
fn nothing_is_unpacked_until_a_signature_covers_it() {
    let party = Party::new();
    let garbage = b"not even zstd";
    let policy = policy(&party.entry("release"));
    assert_eq!(code(&policy, garbage, &[Party::new().vouches(garbage)]), "untrusted-key");
    assert_eq!(code(&policy, garbage, &[party.vouches(garbage)]), "malformed-image");
}

#[test]
fn of_several_faults_the_most_specific_is_reported() {
    let party = Party::new();
    let image = image();
    let bundles = [b"junk".to_vec(), party.vouches(b"another image"), Party::new().vouches(&image)];
    assert_eq!(code(&policy(&party.entry("release")), &image, &bundles), "other-image");
}

#[test]
fn a_valid_image_does_not_answer_for_another() {
    let party = Party::new();
    let image = image();
    let candidate = candidate(&image, &[party.vouches(&image)]);
    let policy = policy(&party.entry("a"));
    let code = |expected| admit(&candidate, &policy, &expected, &now()).unwrap_err().code();
    assert_eq!(code(Expected { name: "jq".parse().ok(), measurement: None }), "other-tool");
    assert_eq!(
        code(Expected { name: None, measurement: Some(Digest::of("")) }),
        "other-measurement"
    );
}

//! No change to an image or to a signed payload is admitted, and no input panics.

use std::sync::LazyLock;

use ampoule_admission::sign::{compress, tar};
use ampoule_admission::{ComponentRange, Policy, Version};
use ampoule_base::toml_file::TomlFile;
use ampoule_test_support::tiny::*;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use serde_json::Value;

static PARTY: LazyLock<Party> = LazyLock::new(Party::new);
static POLICY: LazyLock<Policy> = LazyLock::new(|| policy(&PARTY.entry("release")));
static IMAGE: LazyLock<Vec<u8>> = LazyLock::new(image);
static BUNDLE: LazyLock<Vec<u8>> = LazyLock::new(|| PARTY.vouches(&IMAGE));

#[derive(Debug, Clone)]
enum Change {
    Flip(Index, u8),
    Insert(Index, Vec<u8>),
    Remove(Index),
    Cut(Index),
}

impl Change {
    /// Returns `bytes` with this change made. The result always differs from them.
    fn applied_to(&self, bytes: &[u8]) -> Vec<u8> {
        let length = bytes.len();
        let mut changed = bytes.to_vec();
        match self {
            Self::Flip(at, mask) => changed[at.index(length)] ^= mask,
            Self::Insert(at, more) => {
                drop(changed.splice(at.index(length + 1)..at.index(length + 1), more.clone()))
            }
            Self::Remove(at) => drop(changed.remove(at.index(length))),
            Self::Cut(at) => changed.truncate(at.index(length)),
        }
        changed
    }
}

fn change() -> impl Strategy<Value = Change> {
    let at = any::<Index>;
    prop_oneof![
        (at(), 1..=u8::MAX).prop_map(|(at, mask)| Change::Flip(at, mask)),
        (at(), prop::collection::vec(any::<u8>(), 1..9))
            .prop_map(|(at, more)| Change::Insert(at, more)),
        at().prop_map(Change::Remove),
        at().prop_map(Change::Cut),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 512,
        rng_seed: RngSeed::Fixed(0xa3b0),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_changed_image_is_admitted(change in change()) {
        prop_assert_eq!(code(&POLICY, &change.applied_to(&IMAGE), std::slice::from_ref(&BUNDLE)), "other-image");
    }

    #[test]
    fn no_changed_payload_is_admitted(change in change()) {
        let mut bundle: Value = serde_json::from_slice(&BUNDLE).unwrap();
        let payload = &mut bundle["dsseEnvelope"]["payload"];
        let changed = change.applied_to(&BASE64_STANDARD.decode(payload.as_str().unwrap()).unwrap());
        *payload = BASE64_STANDARD.encode(changed).into();
        prop_assert_eq!(code(&POLICY, &IMAGE, &[bundle.to_string().into_bytes()]), "bad-signature");
    }

    /// A change may hit white space or the key hint, which are not signed.
    #[test]
    fn a_changed_bundle_says_what_was_signed_or_nothing(change in change()) {
        if let Ok(image) = verdict(&POLICY, &IMAGE, &[change.applied_to(&BUNDLE)]) {
            let original = verdict(&POLICY, &IMAGE, std::slice::from_ref(&BUNDLE)).unwrap();
            prop_assert_eq!(&image.attestations()[0].statement, &original.attestations()[0].statement);
        }
    }

    #[test]
    fn a_damaged_archive_that_is_signed_anyway_fails_only_as_malformed(change in change(), is_outer: bool) {
        let image = match is_outer {
            true => change.applied_to(&IMAGE),
            false => compress(&change.applied_to(&tar(members(MANIFEST)).unwrap())).unwrap(),
        };
        prop_assert!(matches!(code(&POLICY, &image, &[PARTY.vouches(&image)]), "admitted" | "malformed-image"));
    }

    #[test]
    fn a_damaged_policy_fails_on_one_of_its_lines(change in change()) {
        let bytes = change.applied_to(include_bytes!("../../../tests/fixtures/format-1/policy.toml"));
        let file = TomlFile { path: "policy.toml".into(), text: String::from_utf8_lossy(&bytes).into() };
        if let Err(error) = parse_file(&file) {
            prop_assert!((1..=file.text.lines().count() + 1).contains(&error.line));
        }
    }

    #[test]
    fn a_bound_splits_versions_in_two(version in "[0-9][0-9a-z.~-]{0,9}", bound in "[0-9][0-9a-z.~-]{0,9}") {
        let holds = |operator| format!("x {operator} {bound}").parse::<ComponentRange>().unwrap().contains("x", Some(&version));
        prop_assert_ne!(holds("<"), holds(">="));
        prop_assert_eq!(holds("<"), bound.parse::<Version>().unwrap() > version.parse().unwrap());
    }

    #[test]
    fn a_range_that_is_read_prints_as_one_that_means_the_same(
        text in "(x|pkg:deb/debian/x(@[0-9:+-]{1,4})?(\\?distro=13)?|cpe:2.3:a:[x*]:x(:[0-9*-]{1,3})?)( ?[<>=]{1,2} ?[0-9][0-9a-z:!.+~-]{0,9},?){0,2}"
    ) {
        if let Ok(range) = text.parse::<ComponentRange>() {
            prop_assert_eq!(range.to_string().parse::<ComponentRange>(), Ok(range));
        }
    }
}

//! CVE records about anything but the kernel, read as the schema defines them.

use ampoule_test_support::advisories::*;
use serde_json::{Value, json};

use crate::support::Case;

const ID: &str = "CVE-2026-0001";

fn about_zlib(default: Option<&str>, versions: Value) -> Value {
    let mut product = json!({ "vendor": "madler", "product": "zlib", "versions": versions });
    if let Some(default) = default {
        product["defaultStatus"] = default.into();
    }
    cve(ID, json!([product]))
}

#[test]
fn the_first_entry_that_holds_the_version_decides_and_otherwise_the_default() {
    let case = Case::of(&["pkg:generic/zlib@1.3.1"]);
    let range = |start, key: &str, end| json!({ "version": start, key: end, "status": "affected" });
    let change = |at, status| json!({ "at": at, "status": status });
    let changing = |changes| with(range("1.0", "lessThan", "*"), "changes", changes);
    for (versions, expected) in [
        (json!([range("1.0", "lessThan", "1.3.2")]), "affected, fixed in 1.3.2"),
        (json!([range("unspecified", "lessThan", "v1.3.2")]), "affected, fixed in 1.3.2"),
        (json!([range("1.0", "lessThan", "1.3.1")]), "clear"),
        (json!([range("1.0", "lessThanOrEqual", "1.3.1")]), "affected"),
        (json!([range("1.3.2", "lessThan", "*")]), "clear"),
        (json!([range("1.0", "lessThan", "1.3.*")]), "affected"),
        (json!([range("1.0", "lessThan", "1.2.*")]), "clear"),
        (json!([{ "version": "1.3.1", "status": "affected" }]), "affected"),
        (json!([{ "version": "1.3", "status": "affected" }]), "clear"),
        (
            json!([{ "version": "1.3.1", "status": "unaffected" }, range("0", "lessThan", "*")]),
            "clear",
        ),
        (
            json!([changing(json!([change("1.3.1", "unaffected"), change("1.3", "affected")]))]),
            "clear",
        ),
        (
            json!([changing(json!([
                change("1.3", "affected"),
                change("1.4", "unaffected"),
                change("1.2.9", "unaffected")
            ]))]),
            "affected, fixed in 1.4",
        ),
        (json!([range("1.3.2", "lessThan", "1.3.2")]), "affected, fixed in 1.3.2"),
        (json!([{ "version": "1.3.0-1.3.2", "status": "affected" }]), "under investigation"),
        (
            json!([range("0", "lessThan", "1da177e4c3f4"), { "version": "1.4", "status": "unaffected" }]),
            "under investigation",
        ),
        (
            json!([range("0", "lessThan", "1da177e4c3f4"), { "version": "1.3.1", "status": "unaffected" }]),
            "clear",
        ),
        (json!([{ "version": "1.3.1", "status": "unknown" }]), "under investigation"),
        (json!([{ "version": "all before the fix", "status": "affected" }]), "under investigation"),
        (
            json!([range("0", "lessThan", "1da177e4c3f41524e886b7f1b8a0c1fc7321cac2")]),
            "under investigation",
        ),
    ] {
        assert_eq!(
            case.verdict(about_zlib(Some("unaffected"), versions.clone())),
            expected,
            "{versions}"
        );
    }
    let old = json!([range("1.0", "lessThan", "1.1")]);
    assert_eq!(case.verdict(about_zlib(Some("affected"), old.clone())), "affected");
    assert_eq!(case.verdict(about_zlib(None, old)), "under investigation");
}

#[test]
fn a_flaw_is_unfixed_only_if_its_range_has_no_end() {
    let case = Case::of(&["pkg:generic/zlib@1.3.1"]);
    let until = |end| {
        about_zlib(
            Some("unaffected"),
            json!([{ "version": "1.0", "lessThanOrEqual": end, "status": "affected" }]),
        )
    };
    let debian = |events| osv("TEST-1", "Debian:13", "zlib", events);
    for (record, expected) in [
        (until("*"), true),
        (about_zlib(Some("affected"), json!([])), true),
        (debian("introduced 0"), true),
        (until("1.3.1"), false),
        (about_zlib(None, json!([{ "version": "< 1.3.2", "status": "affected" }])), false),
        (debian("introduced 0, last_affected 1.3.1-9"), false),
        (debian("introduced 0, fixed 1.4-1"), false),
    ] {
        let scan = case.with_feed(std::slice::from_ref(&record)).report().scan;
        assert_eq!(scan.findings().next().unwrap().conclusion.unfixed, expected, "{record}");
    }
}

#[test]
fn a_product_is_found_by_any_name_that_a_revocation_knows() {
    let case = Case::of(&[
        "pkg:deb/debian/zlib1g@1:1.3.dfsg+really1.3.1-1?distro=debian-13&upstream=zlib",
    ]);
    let versions = json!([{ "version": "0", "lessThan": "1.3.2", "status": "affected" }]);
    for (names, expected) in [
        (json!({ "product": "ZLib" }), "affected, fixed in 1.3.2"),
        (json!({ "packageName": "zlib" }), "affected, fixed in 1.3.2"),
        (
            json!({ "product": "A library", "cpes": ["cpe:2.3:a:zlib:zlib:*"] }),
            "affected, fixed in 1.3.2",
        ),
        (
            json!({ "product": "A library", "packageURL": "pkg:github/madler/zlib" }),
            "affected, fixed in 1.3.2",
        ),
        (json!({ "product": "Some Enterprise Linux 9", "packageName": "zlib" }), "clear"),
    ] {
        let record = cve(ID, json!([with(names.clone(), "versions", versions.clone())]));
        assert_eq!(case.verdict(record), expected, "{names}");
    }
}

#[test]
fn the_highest_rating_from_any_container_counts() {
    let case = Case::of(&["pkg:generic/zlib@1.3.1"]);
    let rated = |own: f64, added: Value| {
        let record = about_zlib(Some("affected"), json!([]));
        let record =
            with(record, "containers.cna.metrics", json!([{ "cvssV3_1": { "baseScore": own } }]));
        let record = with(record, "containers.adp", json!([{ "metrics": added }]));
        case.with_feed(&[record]).report().scan.count_open()
    };
    assert_eq!(rated(3.9, json!([])), "1 open (1 low)");
    assert_eq!(rated(6.9, json!([])), "1 open (1 medium)");
    assert_eq!(rated(4.0, json!([{ "cvssV4_0": { "baseScore": 7 } }])), "1 open (1 high)");
    assert_eq!(
        rated(8.9, json!([{ "other": { "content": { "text": "Critical" } } }])),
        "1 open (1 critical)"
    );
}

#[test]
fn a_rejected_record_does_not_count() {
    let case = Case::of(&["pkg:generic/zlib@1.3.1"]);
    let record = about_zlib(Some("affected"), json!([]));
    assert_eq!(case.verdict(record.clone()), "affected");
    assert_eq!(case.verdict(with(record, "cveMetadata.state", json!("REJECTED"))), "clear");
}

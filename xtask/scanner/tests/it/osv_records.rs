//! OSV records, in each ecosystem's names and order of versions.

use ampoule_test_support::advisories::*;
use serde_json::{Value, json};

use crate::support::{Case, component};

const CRATE: &str = "pkg:cargo/small_vec@1.6.0";
const ZLIB: &str =
    "pkg:deb/debian/zlib1g@1:1.3.dfsg+really1.3.1-1+b1?distro=debian-13&upstream=zlib";

fn about_the_crate(id: &str, events: &str) -> Value {
    osv(id, "crates.io", "small-vec", events)
}

#[test]
fn events_are_read_in_any_order() {
    let case = Case::of(&[CRATE]);
    for (events, expected) in [
        ("introduced 0", "affected"),
        ("introduced 0.0.0-0, fixed 1.6.1", "affected, fixed in 1.6.1"),
        ("introduced 0, fixed 1.6.0", "clear"),
        ("introduced 1.6.0", "affected"),
        ("introduced 1.6.1", "clear"),
        ("introduced 0, last_affected 1.6.0", "affected"),
        ("introduced 1.5.0, last_affected 1.5.0", "clear"),
        (
            "introduced 0.6.3, fixed 0.6.14, introduced 1.0.0, fixed 1.10.0",
            "affected, fixed in 1.10.0",
        ),
        (
            "fixed 2.1.0, fixed 1.7.0, introduced 1.0.0, introduced 2.0.0, fixed 0.6.14, introduced 0",
            "affected, fixed in 1.7.0",
        ),
        ("introduced 1.0.0, fixed 1.5.0, introduced 2.0.0", "clear"),
        ("introduced 0, fixed 1.5.0, introduced 1.5.0", "affected"),
        ("introduced 0, limit 1.5.0", "clear"),
        ("introduced 0, limit *", "affected"),
        ("introduced 0, fixed soon", "under investigation"),
        ("fixed 1.0.0", "under investigation"),
    ] {
        assert_eq!(
            case.verdict(about_the_crate("RUSTSEC-2026-0001", events)),
            expected,
            "{events}"
        );
    }
}

#[test]
fn single_versions_count_and_commits_alone_leave_doubt() {
    let case = Case::of(&[CRATE]);
    let commits =
        json!([{ "type": "GIT", "events": [{ "introduced": "0" }, { "fixed": "1da177e4" }] }]);
    for (ranges, versions, expected) in [
        (&commits, json!(["1.5.0", "1.6.0"]), "affected"),
        (&commits, json!(["1.5.0"]), "clear"),
        (&commits, json!([]), "under investigation"),
        (&Value::Null, Value::Null, "under investigation"),
    ] {
        let mut record = about_the_crate("RUSTSEC-2026-0001", "introduced 0");
        record["affected"][0]["ranges"] = ranges.clone();
        record["affected"][0]["versions"] = versions;
        assert_eq!(case.verdict(record.clone()), expected, "{record}");
    }
}

#[test]
fn each_ecosystem_has_its_own_names_and_order() {
    for (purl, ecosystem, name, fixed, expected) in [
        ("pkg:pypi/Py_Yaml@6.0rc1", "PyPI", "py.yaml", "6.0", "affected, fixed in 6.0"),
        ("pkg:pypi/pyyaml@6.0.post1", "PyPI", "PyYAML", "6.0", "clear"),
        (
            "pkg:npm/%40scope/name@1.9.0",
            "npm",
            "@scope/name",
            "1.10.0",
            "affected, fixed in 1.10.0",
        ),
        ("pkg:npm/name@1.9.0", "npm", "@scope/name", "1.10.0", "clear"),
        ("pkg:cargo/zlib@1.0.0", "Debian:13", "zlib", "9-1", "clear"),
        ("pkg:cargo/zlib@1.0.0", "npm", "zlib", "9.0.0", "clear"),
        (ZLIB, "crates.io", "zlib", "9.0.0", "clear"),
        (ZLIB, "Debian:13", "zlib", "1:1.3.dfsg+really1.3.1-1", "clear"),
        (ZLIB, "Debian:13", "zlib", "0", "clear"),
        (
            ZLIB,
            "Debian:13",
            "zlib",
            "1:1.3.dfsg+really1.3.1-1+deb13u1",
            "affected, fixed in 1:1.3.dfsg+really1.3.1-1+deb13u1",
        ),
        (ZLIB, "Debian:14", "zlib", "1:9-1", "clear"),
        (ZLIB, "Ubuntu:24.04:LTS", "zlib", "1:9-1", "clear"),
        // The first release's SBOMs give no release for the compiler's library.
        ("pkg:deb/debian/gcc-12@12.2.0-14+deb12u1", "Debian:13", "gcc-12", "12.3.0-1", "clear"),
        (
            "pkg:deb/debian/gcc-12@12.2.0-14+deb12u1",
            "Debian:12",
            "gcc-12",
            "12.3.0-1",
            "affected, fixed in 12.3.0-1",
        ),
    ] {
        let record = osv("TEST-1", ecosystem, name, &format!("introduced 0, fixed {fixed}"));
        assert_eq!(Case::of(&[purl]).verdict(record), expected, "{purl} {ecosystem} {fixed}");
    }
}

#[test]
fn an_upstream_release_is_judged_by_debians_newest_release() {
    let case = Case::of(&["pkg:generic/jq@1.8.2"]);
    for (newest, expected) in [("1.8.1-1", "clear"), ("1.8.2-2", "affected, fixed in 1.8.2-2")] {
        let entries = json!([
            osv_entry("Debian:9", "jq", "introduced 0"),
            osv_entry("Debian:14", "jq", &format!("introduced 0, fixed {newest}")),
            osv_entry("Debian:13", "jq", "introduced 0, fixed 1.7.1-6+deb13u1"),
        ]);
        let record = with(osv("TEST-1", "Debian:13", "jq", "introduced 0"), "affected", entries);
        assert_eq!(case.verdict(record), expected);
    }
}

#[test]
fn a_backport_alone_does_not_clear_a_later_upstream_release() {
    let case = Case::of(&["pkg:generic/jq@1.8.2"]);
    let record = |id| osv(id, "Debian:13", "jq", "introduced 0, fixed 1.7.1-6+deb13u1");
    assert_eq!(case.verdict(record("DEBIAN-CVE-2026-0001")), "under investigation");
    assert_eq!(case.verdict(record("DSA-1-1")), "clear");
}

#[test]
fn debians_feed_outweighs_what_its_own_patches_are_called() {
    let series = json!([{ "type": "backport", "diff": { "url": "zlib.debian.tar.xz" }, "resolves": [{ "id": "CVE-2026-0001" }] }]);
    let case = Case::of_components(json!([with(component(ZLIB), "pedigree.patches", series)]));
    assert_eq!(case.verdict(osv("CVE-2026-0001", "Debian:13", "zlib", "introduced 0")), "affected");
    let upstreams =
        cve("CVE-2026-0001", json!([{ "product": "zlib", "defaultStatus": "affected" }]));
    assert_eq!(case.verdict(upstreams), "fixed");
}

#[test]
fn debians_patches_on_an_older_release_do_not_bring_upstreams_fixes() {
    let musl = component("pkg:deb/debian/musl@1.2.5-3?distro=debian-13");
    let older = json!([{ "name": "ampoule:upstream-version", "value": "1.2.3" }]);
    let case = Case::of_components(json!([with(musl, "properties", older)]));
    for (fixed, expected) in [("1.2.2-1", "clear"), ("1.2.4-1", "under investigation")] {
        let record = osv("TEST-1", "Debian:13", "musl", &format!("introduced 0, fixed {fixed}"));
        assert_eq!(case.verdict(record), expected);
    }
}

#[test]
fn a_withdrawn_record_does_not_count() {
    let record =
        with(about_the_crate("RUSTSEC-2026-0001", "introduced 0"), "withdrawn", json!(days_ago(1)));
    assert_eq!(Case::of(&[CRATE]).verdict(record), "clear");
}

#[test]
fn records_about_one_flaw_make_one_finding_with_the_worst_rating() {
    let case = Case::of(&[CRATE]);
    let named = |id, aliases| with(about_the_crate(id, "introduced 0"), "aliases", aliases);
    case.with_feed(&[
        critical(named("RUSTSEC-2026-0001", json!(["GHSA-aaaa-aaaa-aaaa"]))),
        with(
            named("GHSA-aaaa-aaaa-aaaa", json!(["CVE-2026-0001"])),
            "database_specific.severity",
            json!("LOW"),
        ),
        named("RUSTSEC-2026-0002", json!(["GHSA-bbbb-bbbb-bbbb"])),
        with(
            named("GHSA-bbbb-bbbb-bbbb", Value::Null),
            "database_specific.severity",
            json!("MODERATE"),
        ),
    ]);
    assert_eq!(case.statuses(), ["CVE-2026-0001 affected", "GHSA-bbbb-bbbb-bbbb affected"]);
    let scan = case.report().scan;
    assert_eq!(scan.count_open(), "2 open (1 critical, 1 medium)");
    let rustsec = "rustsec-2026-0001".parse().unwrap();
    assert_eq!(scan.findings().filter(|finding| finding.is_named(&rustsec)).count(), 1);
}

#[test]
fn a_patch_fixes_only_the_cves_that_it_names() {
    let patches = json!([
        { "diff": { "url": "fix.patch#sha256:00" }, "resolves": [{ "type": "security", "id": "CVE-2026-0001" }] },
        { "diff": { "url": "CVE-2026-00021.patch#sha256:00" } },
    ]);
    let case = Case::of_components(json!([with(component(ZLIB), "pedigree.patches", patches)]));
    let update = osv("DSA-1-1", "Debian:13", "zlib", "introduced 0, fixed 1:2-1");
    case.with_feed(&[with(
        update,
        "upstream",
        json!(["CVE-2026-0001", "CVE-2026-0002", "CVE-2026-00021"]),
    )]);
    assert_eq!(
        case.statuses(),
        ["CVE-2026-0001 fixed", "CVE-2026-0002 affected", "CVE-2026-00021 fixed"]
    );
}

#[test]
fn a_rating_that_cannot_be_read_is_an_error_and_not_unrated() {
    let rating = json!([{ "type": "CVSS_V3", "score": "9.8" }]);
    let case = Case::of(&[CRATE]);
    case.with_feed(&[with(
        about_the_crate("RUSTSEC-2026-0001", "introduced 0"),
        "severity",
        rating,
    )]);
    assert!(
        case.error().contains("0.json is not a valid CVE JSON 5 or OSV record: its CVSS vector")
    );
}

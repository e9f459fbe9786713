//! The table, the OpenVEX document and the statement to sign.

use ampoule_admission::statement::{Predicate, Statement};
use ampoule_admission::{Manifest, limits};
use ampoule_base::Digest;
use ampoule_test_support::advisories::*;
use ampoule_test_support::tiny::{MANIFEST, Party};
use serde_json::json;

use crate::support::{Case, LINUX};

fn case() -> Case {
    let case = Case::of(&[LINUX, "pkg:cargo/libc@0.2.0", "pkg:generic/own@1"]);
    let hostile =
        critical(osv("RUSTSEC-2026-0001", "crates.io", "libc", "introduced 0, fixed 0.2.1"));
    case.with_feed(&[
        kernel_cve("CVE-2026-0001", &["idle.c"]),
        kernel_cve("CVE-2026-0002", &["renamed.c"]),
        with(hostile, "summary", json!("Clears\u{1b}[2J")),
    ]);
    case
}

#[test]
fn the_table_has_what_is_open_and_then_one_line_for_what_is_not() {
    let text = case().report().to_text();
    let lines: Vec<_> = text.lines().filter(|line| !line.starts_with("Feeds: ")).collect();
    assert_eq!(
        lines,
        [
            "SEVERITY  ADVISORY           COMPONENT         FIXED IN             STATUS               TITLE",
            r"critical  RUSTSEC-2026-0001  libc 0.2.0        0.2.1                affected             Clears\u{1b}[2J",
            "unrated   CVE-2026-0002      linux 6.12.100-1  99.0 (later branch)  under investigation  The title of CVE-2026-0002",
            "",
            "2 open (1 critical, 1 unrated)",
            "1 ruled out (1 in files that were not compiled)",
            "Not scanned, for lack of a feed: own 1",
        ]
    );
}

#[test]
fn each_statement_has_what_openvex_requires_of_its_status() {
    let tool = Manifest::from_json(MANIFEST.as_bytes()).unwrap().tool;
    let measurement = Digest::of("an image");
    let document = case().report().to_openvex(&tool, measurement);
    let statements = document["statements"].as_array().unwrap();
    let [affected, ruled_out, in_doubt] = &statements[..] else { panic!("{document:#}") };
    assert_eq!(
        affected["action_statement"],
        "Update libc to 0.2.1 or later, and build the image again."
    );
    assert_eq!(ruled_out["justification"], "vulnerable_code_not_present");
    assert_eq!(ruled_out["impact_statement"], "none of its files was compiled: idle.c");
    assert_eq!(ruled_out["products"][0]["hashes"]["sha-256"], measurement.hex());
    assert_eq!(ruled_out["products"][0]["subcomponents"], json!([{ "@id": LINUX }]));
    assert_eq!(in_doubt["status"], "under_investigation");
    assert!(in_doubt["justification"].is_null());
    assert!(
        document["tooling"].as_str().unwrap().ends_with("Not scanned, for lack of a feed: own 1.")
    );
}

#[test]
fn eight_thousand_open_findings_fit_in_a_bundle() {
    let case = Case::of(&[LINUX]);
    let cves: Vec<_> = (10_000..18_000).map(|number| format!("CVE-2026-{number}")).collect();
    let records = cves.chunks(25).enumerate().map(|(index, cves)| {
        let events = format!("introduced 0, fixed 6.12.{}-1", 101 + index);
        with(osv(&format!("DSA-{index}-1"), "Debian:13", "linux", &events), "upstream", json!(cves))
    });
    let scan = case.with_feed(&Vec::from_iter(records)).report().scan;
    assert_eq!(scan.open_findings().count(), 8_000);
    let bundle = Party::new()
        .0
        .sign(&Statement::about_image(Digest::of(""), &Predicate::Scan(scan)))
        .unwrap();
    assert!(bundle.len() as u64 <= limits::BUNDLE.bytes(), "{}", bundle.len());
}

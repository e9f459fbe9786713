//! What a folder of records covers, how old it is, and what makes it unusable.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::time::UNIX_EPOCH;

use ampoule_base::Digest;
use ampoule_scanner::{Report, ScanError};
use ampoule_test_support::advisories::*;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::support::{Case, LINUX};

const CRATE: &str = "pkg:cargo/libc@0.2.0";

fn other_crate() -> Value {
    osv("RUSTSEC-2026-0001", "crates.io", "other", "introduced 0")
}

fn dates(report: &Report<'_>) -> Vec<(String, Timestamp)> {
    report.scan.feeds.iter().map(|feed| (feed.name.clone(), feed.date)).collect()
}

fn set_modified(case: &Case, name: &str, time: Timestamp) {
    File::open(case.path(name))
        .unwrap()
        .set_modified(UNIX_EPOCH + time.as_duration().unsigned_abs())
        .unwrap();
}

#[test]
fn a_component_with_no_feed_is_not_scanned() {
    let case = Case::of(&[
        LINUX,
        CRATE,
        "pkg:deb/debian/gcc@12-1?distro=debian-12",
        "pkg:generic/zlib@1.3",
    ]);
    let unscanned = |record: Value| {
        let scan = case.with_feed(&[record]).report().scan;
        scan.unscanned().map(|component| &*component.name).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(unscanned(other_crate()), "gcc linux zlib");
    assert_eq!(unscanned(kernel_cve("CVE-2026-0001", &[])), "gcc libc zlib");
    assert_eq!(unscanned(osv("DSA-1-1", "Debian:12", "other", "introduced 0")), "libc linux zlib");
    let about = |product| {
        cve(
            "CVE-2026-0001",
            json!([{ "vendor": "a", "product": product, "defaultStatus": "unaffected" }]),
        )
    };
    assert_eq!(unscanned(about("zlib")), "gcc libc linux");

    let both = json!([
        osv_entry("PyPI", "a", "introduced 0"),
        osv_entry("crates.io", "a", "introduced 0")
    ]);
    let withdrawn = with(other_crate(), "withdrawn", json!(days_ago(1)));
    for stray in [
        withdrawn,
        with(other_crate(), "affected", both),
        about("libc"),
        about("linux"),
        about("other"),
    ] {
        assert_eq!(unscanned(stray), "gcc libc linux zlib");
    }
}

#[test]
fn records_are_found_at_any_depth_and_as_people_save_them() {
    let case = Case::of(&[CRATE]);
    let record = |number| {
        format!("{:#}", osv(&format!("TEST-{number}"), "crates.io", "libc", "introduced 0"))
    };
    case.write("feed/a/b/c/1.json", format!("\u{feff}{}\r\n", record(1).replace('\n', "\r\n")));
    let utf16 = format!("\u{feff}{}", record(2))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect::<Vec<_>>();
    case.write("feed/2.JSON", utf16);
    case.write("elsewhere/3.json", record(3));
    symlink(case.path("elsewhere"), case.path("feed/link")).unwrap();
    case.write("second/4.json", record(4));
    for ignored in ["feed/.git/a.json", "feed/._2.json", "feed/a.mbox", "feed/deltaLog.json"] {
        case.write(ignored, "not a record");
    }
    let scan = case.scan_folders(&["feed", "second", "second"], None).unwrap().scan;
    assert_eq!(scan.count_open(), "4 open (4 unrated)");
    assert_eq!(scan.feeds.len(), 2);
}

#[test]
fn an_empty_folder_or_an_unreadable_record_is_an_error_that_names_it() {
    let case = Case::of(&[CRATE]);
    assert!(case.error().contains("cannot list the advisories in"));
    case.write("feed/all.zip", "");
    assert!(case.error().contains("feed holds no advisories"));

    case.write("good/0.json", other_crate().to_string());
    assert!(matches!(case.scan_folders(&["good", "feed"], None), Err(ScanError::Empty(_))));
    let kernel = || kernel_cve("CVE-2026-0001", &[]);
    for (contents, cause) in [
        (String::new(), "EOF"),
        (other_crate().to_string()[..40].into(), "EOF"),
        ("[]".into(), "invalid length"),
        ("{}".into(), "missing field `id`"),
        (with(other_crate(), "modified", json!("today")).to_string(), "failed to parse"),
        (osv("TEST-1", "crates.io", "libc", "mended 1").to_string(), "unknown variant `mended`"),
        (
            with(kernel(), "containers.cna.affected", json!([])).to_string(),
            "names no affected product",
        ),
        (kernel().to_string().replace("\"unaffected\"", "\"fine\""), "unknown variant `fine`"),
        (
            with(other_crate(), "modified", json!(days_ago(-1))).to_string(),
            "is dated in the future",
        ),
        (" ".repeat((32 << 20) + 1), "over the limit of 32MiB"),
    ] {
        case.with_feed(&[other_crate()]).write("feed/deep/bad.json", contents);
        let error = case.error();
        assert!(error.contains("feed/deep/bad.json") && error.contains(cause), "{error}");
    }
    case.write("feed/deep/bad.json", b"\xe9");
    assert!(case.error().contains("bad.json: it is not text"));
    for target in ["missing", ".."] {
        fs::remove_file(case.path("feed/deep/bad.json")).unwrap();
        symlink(target, case.path("feed/deep/bad.json")).unwrap();
        assert!(case.error().contains("feed/deep/bad.json"));
    }
}

#[test]
fn each_feed_is_dated_by_its_newest_record_or_else_by_its_files_and_commit() {
    let case = Case::of(&[LINUX, CRATE]);
    let [recent, older, oldest] = [2, 30, 90].map(days_ago);
    let dated = |date| with(other_crate(), "modified", json!(date));
    case.with_feed(&[
        kernel_cve("CVE-2026-0001", &[]),
        kernel_cve("CVE-2026-0002", &[]),
        dated(recent),
        dated(older),
    ]);
    set_modified(&case, "feed/0.json", older);
    set_modified(&case, "feed/1.json", oldest);
    let with_kernel_of = |date| [("Linux".to_owned(), date), ("crates.io".to_owned(), recent)];
    assert_eq!(dates(&case.report()), with_kernel_of(older));
    assert_eq!(dates(&case.scan_folders(&["feed"], Some(oldest)).unwrap()), with_kernel_of(oldest));
    assert_eq!(dates(&case.scan_folders(&["feed"], Some(recent)).unwrap()), with_kernel_of(older));

    // Touching the files renews nothing, and changing a record does.
    let earlier = case.report().scan;
    set_modified(&case, "feed/0.json", recent);
    let again = || {
        let mut report = case.report();
        report.keep_dates_of(&earlier);
        dates(&report)
    };
    assert_eq!(again(), with_kernel_of(older));
    let updated = with(
        kernel_cve("CVE-2026-0001", &[]),
        "cveMetadata.dateUpdated",
        json!(recent.strftime("%FT%T").to_string()),
    );
    case.write("feed/0.json", updated.to_string());
    assert_eq!(again(), with_kernel_of(recent));
}

#[test]
fn a_feeds_digest_is_that_of_its_records_sorted_digests() {
    let case = Case::of(&[CRATE]);
    let records = [other_crate(), osv("TEST-2", "crates.io", "other", "introduced 1.0.0")];
    let mut lines = records.clone().map(|record| Digest::of(record.to_string()).hex() + "\n");
    lines.sort();
    assert_eq!(case.with_feed(&records).report().scan.feeds[0].digest, Digest::of(lines.concat()));
}

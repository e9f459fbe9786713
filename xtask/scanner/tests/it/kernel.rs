//! When a kernel CVE applies by version, and when its files rule it out.

use ampoule_admission::statement::KernelFiles;
use ampoule_admission::statement::kernel_files::FileList;
use ampoule_admission::{limits, sign};
use ampoule_scanner::{KernelEvidence, ScanError};
use ampoule_test_support::advisories::*;
use serde_json::json;

use crate::support::{Case, LINUX, kernel_files};

const ID: &str = "CVE-2026-0001";

fn status(case: &Case, files: &[&str]) -> String {
    case.verdict(kernel_cve(ID, files)).split(',').next().unwrap().into()
}

#[test]
fn a_cve_is_ruled_out_only_if_every_file_is_source_that_exists_and_was_not_compiled() {
    let case = Case::of(&[LINUX]);
    for (files, expected) in [
        (&["idle.c"][..], "not affected"),
        (&["idle.c", "idle.h", "idle.S"], "not affected"),
        (&["used.c"], "affected"),
        (&["idle.c", "used.h"], "affected"),
        (&["renamed.c", "used.h"], "affected"),
        (&["idle.c", "renamed.c"], "under investigation"),
        (&["idle.c", "Makefile"], "under investigation"),
        (&["./idle.c"], "under investigation"),
        (&[""], "under investigation"),
        (&[], "under investigation"),
    ] {
        assert_eq!(status(&case, files), expected, "{files:?}");
    }
}

#[test]
fn nothing_is_ruled_out_without_evidence_or_where_parties_disagree() {
    let mut case = Case::of(&["pkg:generic/linux@6.12.100"]);
    case.kernel = None;
    assert_eq!(status(&case, &["idle.c"]), "under investigation");

    let statements = [kernel_files("a.c", "b.c c.c d.c"), kernel_files("b.c", "a.c c.c")];
    case.kernel = KernelEvidence::agreed(&statements).unwrap();
    let found = ["a.c", "b.c", "c.c", "d.c"].map(|file| status(&case, &[file]));
    assert_eq!(found, ["affected", "affected", "not affected", "under investigation"]);
}

#[test]
fn every_copy_of_a_record_must_rule_it_out() {
    let case = Case::of(&[LINUX]);
    for (other, expected) in [(&["used.c"][..], "affected"), (&[], "under investigation")] {
        case.with_feed(&[kernel_cve(ID, &["idle.c"]), kernel_cve(ID, other)]);
        assert_eq!(case.statuses(), [format!("{ID} {expected}")]);
    }
}

#[test]
fn a_list_of_files_that_is_damaged_or_huge_is_an_error() {
    let huge = sign::compress(&vec![b'\n'; limits::FILE_LIST.bytes() as usize + 1]).unwrap();
    for frame in [&b"not zstd"[..], &huge] {
        let list = FileList::from_compressed(frame);
        let result = KernelEvidence::agreed([&KernelFiles::new(list.clone(), list)]);
        assert!(matches!(result, Err(ScanError::KernelFiles(_))));
    }
}

#[test]
fn ranges_follow_stable_branches() {
    let case = Case::of(&[LINUX]);
    let mainline = ("6.15", "*");
    for (affected, unaffected, expected) in [
        (&[][..], &[("6.12.100", "6.12.*"), mainline][..], "clear"),
        (&[], &[("6.12.99", "6.12.*"), mainline], "clear"),
        (&[], &[mainline, ("6.12.101", "6.12.*")], "affected, fixed in 6.12.101"),
        // Another branch's fix is not this one's.
        (
            &[],
            &[("6.1.9", "6.1.*"), ("6.14.2", "6.14.*"), mainline],
            "affected, fixed in 6.14.2, not on this branch",
        ),
        (&[], &[("0", "6.13"), mainline], "clear"),
        (&[], &[("0", "6.12"), ("6.12", "*")], "clear"),
        (&[], &[("0", "6.12")], "affected"),
        // The flaw came in 6.14, and was backported.
        (
            &[("6.12.50", "6.13")],
            &[("0", "6.14"), mainline],
            "affected, fixed in 6.15, not on this branch",
        ),
        (&[("6.12.101", "6.13")], &[("0", "6.14"), mainline], "clear"),
        (&[("6.12.50", "6.12.100")], &[("0", "6.14"), ("6.12.100", "6.12.*"), mainline], "clear"),
        // Nobody knows when it came, so every branch's range starts at 0.
        (&[("0", "6.12.54"), ("0", "6.14.2")], &[("6.12.54", "6.12.*"), mainline], "clear"),
        (
            &[("0", "6.12.154"), ("0", "6.14.2")],
            &[("6.12.154", "6.12.*"), mainline],
            "affected, fixed in 6.12.154",
        ),
        // It was fixed, and came back.
        (
            &[("6.12.90", "6.13")],
            &[("6.12.54", "6.12.*"), mainline],
            "affected, fixed in 6.15, not on this branch",
        ),
    ] {
        let record = kernel_cve_with(ID, &["used.c"], affected, unaffected);
        assert_eq!(case.verdict(record), expected, "{affected:?} {unaffected:?}");
    }
}

#[test]
fn debians_record_joins_the_kernels_and_gives_its_severity_and_fix() {
    let case = Case::of(&[LINUX]);
    let debian = |events| {
        let record = critical(osv("DEBIAN-CVE-2026-0001", "Debian:13", "linux", events));
        with(record, "upstream", json!([ID]))
    };
    let open = debian("introduced 0, fixed 6.12.105-1");
    let scan = case.with_feed(&[open.clone(), kernel_cve(ID, &["used.c"])]).report().scan;
    assert_eq!(scan.count_open(), "1 open (1 critical)");
    assert_eq!(scan.findings().next().unwrap().conclusion.fix(), "fixed in 6.12.105-1");

    let already_fixed = kernel_cve_with(ID, &["idle.c"], &[], &[("6.1", "*")]);
    for (records, expected) in [
        (vec![open.clone()], "under investigation"),
        (vec![open.clone(), kernel_cve(ID, &["idle.c"])], "not affected"),
        (vec![open, already_fixed], "not affected"),
        (vec![debian("introduced 0, fixed 6.12.100-1"), kernel_cve(ID, &["used.c"])], "fixed"),
        // That fix was upstream's, and upstream says that this release has the flaw.
        (vec![debian("introduced 0, fixed 6.12.13-1"), kernel_cve(ID, &["used.c"])], "affected"),
    ] {
        assert_eq!(
            case.with_feed(&records).statuses(),
            [format!("{ID} {expected}")],
            "{records:?}"
        );
    }
}

//! A maintainer's answers hold for one version of one component.

use ampoule_test_support::advisories::*;

use crate::support::{Case, LINUX};

const ANSWER: &str = "format = 1\n[[answer]]\ncve = 'cve-2026-0001'\ncomponent = 'linux'\n\
    version = '6.12.100-1'\nstatus = 'not_affected'\nreason = 'The guest has no TCP.'\n";

fn answered(purl: &str, answers: &str) -> Case {
    let case = Case::of(&[purl]);
    case.with_feed(&[
        kernel_cve("CVE-2026-0001", &["used.c"]),
        kernel_cve("CVE-2026-0002", &["idle.c"]),
    ]);
    case.write("answers.toml", answers);
    case
}

#[test]
fn an_answer_closes_or_reopens_a_finding() {
    let case = answered(LINUX, &format!("\u{feff}{}", ANSWER.replace('\n', " \r\n")));
    assert_eq!(case.statuses(), ["CVE-2026-0001 not affected", "CVE-2026-0002 not affected"]);
    assert_eq!(case.report().warnings, [""; 0]);

    let case = answered(LINUX, &ANSWER.replace("0001", "0002").replace("not_affected", "affected"));
    assert_eq!(case.statuses(), ["CVE-2026-0001 affected", "CVE-2026-0002 affected"]);
}

#[test]
fn an_answer_for_anything_else_has_no_effect_and_says_so() {
    for (purl, answers, warning) in [
        (
            &*LINUX.replace("100-1", "100-2"),
            ANSWER.into(),
            "has lapsed: it is for version 6.12.100-1, and the image has linux 6.12.100-2",
        ),
        (LINUX, ANSWER.replace("'linux'", "'musl'"), "is about musl, which the image lacks"),
        (LINUX, ANSWER.replace("0001", "0009"), "matches no finding"),
    ] {
        let case = answered(purl, &answers);
        assert_eq!(case.statuses()[0], "CVE-2026-0001 affected");
        let warnings = case.report().warnings;
        assert!(
            warnings[0].contains("answers.toml:3: the answer to") && warnings[0].contains(warning),
            "{warnings:?}"
        );
    }
}

#[test]
fn a_mistake_is_an_error_with_its_line() {
    let justified = format!("{ANSWER}justification = 'vulnerable_code_not_present'");
    for (answers, expected) in [
        (ANSWER.replace("version = '6.12.100-1'\n", ""), ":2: missing field `version`"),
        (ANSWER.replace("The guest has no TCP.", " "), ":7: give a reason"),
        (ANSWER.replace("not_affected", "not-affected"), "did you mean `not_affected`"),
        (ANSWER.replace("'linux'", "'linux < 7'"), ":4: give only a name"),
        (ANSWER.replace("cve-2026-0001", "*"), ":3: `*` is not an advisory's name"),
        (justified.replace("code_not", "code_seldom"), ":8: write one of component_not_present"),
        (justified.replace("not_affected", "fixed"), ":8: only `not_affected` has a justification"),
        (
            ANSWER.to_owned() + &ANSWER.replace("format = 1\n", ""),
            ":9: CVE-2026-0001 is answered twice",
        ),
        (ANSWER.replace("format = 1", "format = 2"), "upgrade Ampoule"),
    ] {
        let error = answered(LINUX, &answers).error();
        assert!(error.contains(expected), "{error}");
    }
}

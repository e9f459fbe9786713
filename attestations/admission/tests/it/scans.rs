//! The scan rule admits what meets it, and refuses what does not for that part's own reason.

use ampoule_admission::statement::Kind;
use ampoule_admission::{Expected, HostState, Refusal, VerifiedImage, admit, assess};
use ampoule_base::Digest;
use ampoule_test_support::advisories::{days_ago, with};
use ampoule_test_support::tiny::*;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

const RULE: &str =
    "[scan]\nsigners = ['release', 'security']\nmax-age = '7d'\nmax-severity = 'medium'\n";
const EXCEPTION: &str = "[[scan.exception]]\ncve = 'CVE-2026-0001'\ntools = ['tiny']\nreason = 'Not reachable.'\nexpires = 2999-01-01\n";

/// `release` and `other` may approve images, and `security` may only scan them.
struct Parties {
    release: Party,
    security: Party,
    other: Party,
    today: Timestamp,
}

impl Parties {
    fn new() -> Self {
        Self {
            release: Party::new(),
            security: Party::new(),
            other: Party::new(),
            today: days_ago(0),
        }
    }

    fn policy_text(&self, rule: &str) -> String {
        let security = self.security.entry("security") + "tools = []\n";
        format!("{}{security}{}{rule}", self.release.entry("release"), self.other.entry("other"))
    }

    fn verdict(&self, rule: &str, scans: &[(&Party, &Value)]) -> Result<VerifiedImage, Refusal> {
        let signed =
            scans.iter().map(|(party, scan)| party.attests(&image(), Kind::Scan, (*scan).clone()));
        let bundles: Vec<_> = signed.chain([self.release.vouches(&image())]).collect();
        verdict(&policy(&self.policy_text(rule)), &image(), &bundles)
    }

    fn code(&self, rule: &str, scans: &[(&Party, &Value)]) -> &'static str {
        self.verdict(rule, scans).map_or_else(|refusal| refusal.code(), |_| "admitted")
    }

    /// Returns the code for one scan by `release`.
    fn code_of(&self, rule: &str, scan: &Value) -> &'static str {
        self.code(rule, &[(&self.release, scan)])
    }

    /// Returns a scan that ran `ran` days ago, on feeds that are `ages` days old. zlib has `findings`.
    fn scan(&self, ran: i64, ages: &[i64], findings: &[Value]) -> Value {
        let date = |days: i64| self.today - SignedDuration::from_hours(24 * days);
        let feed = |(index, age): (usize, &i64)| json!({ "name": format!("feed{index}"), "digest": Digest::of(""), "records": 1, "date": date(*age) });
        json!({
            "scanned": date(ran),
            "feeds": ages.iter().enumerate().map(feed).collect::<Value>(),
            "components": [{ "name": "zlib", "version": "1.3", "feeds": ["feed0"], "findings": findings }],
        })
    }
}

fn finding(status: &str, severity: Option<&str>) -> Value {
    let advisories = json!({ "CVE-2026-0001": ["GHSA-aaaa-aaaa-aaaa"] });
    json!({ "status": status, "reason": "", "severity": severity, "fixedIn": "1.4", "advisories": advisories })
}

fn high() -> [Value; 1] {
    [finding("affected", Some("high"))]
}

#[test]
fn a_policy_without_the_rule_ignores_scans() {
    let party = Party::new();
    let scan = party.attests(&image(), Kind::Scan, Parties::new().scan(-9, &[900], &high()));
    let bundles = [scan, party.vouches(&image())];
    assert_eq!(code(&policy(&party.entry("release")), &image(), &bundles), "admitted");
    assert_eq!(
        code(&policy(&party.entry("release")), &image(), &bundles[..1]),
        "missing-attestation"
    );
}

#[test]
fn enough_of_the_named_parties_must_have_scanned() {
    let parties @ Parties { release, security, other, .. } = &Parties::new();
    let clean = &parties.scan(0, &[1], &[]);
    let two = &format!("{RULE}quorum = 2");
    assert_eq!(parties.code(RULE, &[]), "missing-scan");
    assert_eq!(parties.code(RULE, &[(other, clean)]), "missing-scan");
    assert_eq!(parties.code(RULE, &[(&Party::new(), clean)]), "missing-scan");
    assert_eq!(parties.code_of(RULE, &parties.scan(0, &[], &[])), "missing-scan");
    assert_eq!(parties.code(RULE, &[(security, clean)]), "admitted");
    assert_eq!(
        parties.code(two, &[(release, clean), (release, &parties.scan(0, &[2], &[]))]),
        "missing-scan"
    );
    assert_eq!(parties.code(two, &[(release, clean), (security, clean)]), "admitted");
    let revoked = format!("{RULE}[revoked]\nkeys = ['{}']", security.fingerprint());
    assert_eq!(parties.code(&revoked, &[(security, clean)]), "missing-scan");
}

#[test]
fn a_scan_counts_only_for_its_own_image_and_its_signers_tools() {
    let parties = Parties::new();
    let clean = parties.scan(0, &[1], &[]);
    let text = parties.policy_text(RULE);
    let vote = parties.release.vouches(&image());
    let elsewhere = parties.security.attests(b"another image", Kind::Scan, clean.clone());
    assert_eq!(code(&policy(&text), &image(), &[vote.clone(), elsewhere]), "missing-scan");

    let scan = parties.security.attests(&image(), Kind::Scan, clean);
    let limited = policy(&text.replace("tools = []", "tools = ['jq']"));
    assert_eq!(code(&limited, &image(), &[vote, scan.clone()]), "missing-scan");
    assert_eq!(
        code(&policy(&text), &image(), &[parties.security.vouches(&image()), scan]),
        "out-of-scope"
    );
}

#[test]
fn age_is_that_of_the_oldest_feed() {
    let parties @ Parties { release, security, .. } = &Parties::new();
    let [fresh, stale] = &[parties.scan(6, &[6, 6], &[]), parties.scan(0, &[0, 8], &[])];
    assert_eq!(parties.code_of(RULE, fresh), "admitted");
    assert_eq!(parties.code_of(RULE, stale), "stale-scan");
    assert_eq!(parties.code(RULE, &[(release, stale), (security, fresh)]), "admitted");
    assert_eq!(
        parties.code(&format!("{RULE}quorum = 2"), &[(release, stale), (security, fresh)]),
        "stale-scan"
    );
    assert_eq!(parties.code_of(RULE, &parties.scan(0, &[-1], &[])), "future-scan");
    assert_eq!(parties.code_of(RULE, &parties.scan(-1, &[0], &[])), "future-scan");

    let image = parties.verdict(RULE, &[(release, fresh)]).unwrap();
    assert_eq!(
        image.scan_allowance().unwrap().valid_until,
        parties.today + SignedDuration::from_hours(24)
    );
}

#[test]
fn each_partys_newest_scan_counts() {
    let parties @ Parties { release, security, other, .. } = &Parties::new();
    // Each row has a clean scan and one with a finding, as when they ran and their feeds' ages.
    for ((clean_ran, clean_ages), (flawed_ran, flawed_ages), expected) in [
        ((1, &[1][..]), (2, &[2][..]), "admitted"),
        ((2, &[2]), (1, &[1]), "open-finding"),
        ((1, &[3]), (2, &[3]), "admitted"),
        ((0, &[3]), (2, &[2]), "open-finding"),
        ((0, &[1, 4]), (1, &[1, 3]), "open-finding"),
        ((0, &[1, 4]), (1, &[2, 3]), "open-finding"),
        ((2, &[2]), (1, &[2, 5]), "open-finding"),
        ((1, &[1]), (1, &[1]), "open-finding"),
        ((-1, &[-1]), (1, &[1]), "open-finding"),
    ] {
        let clean = &parties.scan(clean_ran, clean_ages, &[]);
        let flawed = &parties.scan(flawed_ran, flawed_ages, &high());
        for scans in [[(release, clean), (release, flawed)], [(release, flawed), (release, clean)]]
        {
            assert_eq!(parties.code(RULE, &scans), expected, "{clean} {flawed}");
        }
    }
    let [clean, old_and_flawed] = &[parties.scan(0, &[0], &[]), parties.scan(90, &[90], &high())];
    assert_eq!(parties.code(RULE, &[(release, clean), (security, old_and_flawed)]), "open-finding");
    assert_eq!(parties.code(RULE, &[(release, clean), (other, old_and_flawed)]), "admitted");
}

#[test]
fn scans_that_replace_each_other_in_a_circle_all_count() {
    let parties @ Parties { release, security, .. } = &Parties::new();
    let [first, second, third] = &[
        parties.scan(3, &[4, 4], &high()),
        parties.scan(2, &[4], &[]),
        parties.scan(1, &[4, 5], &[]),
    ];
    assert_eq!(parties.code(RULE, &[(release, first), (release, second)]), "admitted");
    let all = [(release, first), (release, second), (release, third), (security, second)];
    assert_eq!(parties.code(RULE, &all), "open-finding");
}

#[test]
fn the_policy_says_which_open_findings_may_pass() {
    let parties = Parties::new();
    let unnamed_fix = with(high()[0].clone(), "fixedIn", Value::Null);
    let unfixed = with(unnamed_fix.clone(), "unfixed", json!(true));
    let on_later_branch = with(high()[0].clone(), "unfixed", json!(true));
    for (finding, setting, expected) in [
        (finding("affected", Some("medium")), "", "admitted"),
        (finding("affected", Some("high")), "", "open-finding"),
        (finding("under_investigation", Some("high")), "", "open-finding"),
        (finding("not_affected", Some("critical")), "", "admitted"),
        (finding("fixed", None), "", "admitted"),
        (finding("harmless", None), "", "missing-scan"),
        (finding("affected", None), "", "open-finding"),
        (finding("affected", None), "unrated = 'allow'", "admitted"),
        (finding("affected", None), "unrated = ['zlib']", "admitted"),
        (finding("affected", None), "unrated = ['linux']", "open-finding"),
        (finding("affected", Some("high")), "unrated = 'allow'\nunfixed = 'allow'", "open-finding"),
        (unnamed_fix, "unfixed = 'allow'", "open-finding"),
        (unfixed.clone(), "", "open-finding"),
        (unfixed.clone(), "unfixed = ['linux']", "open-finding"),
        (unfixed, "unfixed = 'allow'", "admitted"),
        (on_later_branch, "unfixed = ['zlib']", "admitted"),
    ] {
        let scan = parties.scan(0, &[0], &[finding]);
        assert_eq!(
            parties.code_of(&format!("{RULE}{setting}"), &scan),
            expected,
            "{scan} {setting}"
        );
    }
    let low = parties.scan(0, &[0], &[finding("affected", Some("low"))]);
    assert_eq!(parties.code_of(&RULE.replace("medium", "none"), &low), "open-finding");
}

#[test]
fn a_component_that_was_not_scanned_passes_only_if_the_policy_says_so() {
    let parties = Parties::new();
    let mut scan = parties.scan(0, &[0], &[]);
    scan["components"][0]["feeds"] = json!([]);
    for (setting, expected) in [
        ("", "unscanned-component"),
        ("unscanned = ['linux']", "unscanned-component"),
        ("unscanned = ['zlib']", "admitted"),
    ] {
        assert_eq!(parties.code_of(&format!("{RULE}{setting}"), &scan), expected);
    }
    let image =
        parties.verdict(&format!("{RULE}unscanned = 'allow'"), &[(&parties.release, &scan)]);
    assert!(
        image.unwrap().scan_allowance().unwrap().to_string().ends_with("not scanned: zlib 1.3")
    );
}

#[test]
fn an_exception_holds_for_one_flaw_in_some_tools_until_its_date() {
    let parties = Parties::new();
    let scan = parties.scan(0, &[0], &high());
    let today = parties.today.strftime("%F").to_string();
    for (old, new, expected) in [
        ("", "", "admitted"),
        ("CVE-2026-0001", "ghsa-AAAA-aaaa-aaaa", "admitted"),
        ("2999-01-01", "' 2999-01-01'", "admitted"),
        ("0001", "0002", "open-finding"),
        ("tiny", "jq", "open-finding"),
        ("2999-01-01", &today, "open-finding"),
    ] {
        let rule = format!("{RULE}{}", EXCEPTION.replace(old, new));
        assert_eq!(parties.code_of(&rule, &scan), expected, "{new}");
    }
}

#[test]
fn a_refusal_names_the_worst_finding_its_component_and_its_fix() {
    let parties = Parties::new();
    let unrated = with(finding("affected", None), "advisories", json!({ "CVE-2025-0002": [] }));
    let mut scan = parties.scan(0, &[0], &[unrated, finding("affected", Some("high"))]);
    scan["components"][0]["name"] = "zlib\u{1b}".into();
    let rule = format!("{RULE}{}", EXCEPTION.replace("2999", "2020"));
    assert_eq!(
        parties.verdict(&rule, &[(&parties.security, &scan)]).unwrap_err().to_string(),
        "CVE-2026-0001 (high) is open in zlib\\u{1b} 1.3: fixed in 1.4\n  scanned by  security\n  \
         exception   expired on 2020-01-01\n  also open   CVE-2025-0002"
    );
}

#[test]
fn a_host_that_cannot_keep_scans_says_that_before_any_finding() {
    let parties = Parties::new();
    let scan = parties.release.attests(&image(), Kind::Scan, parties.scan(0, &[0], &high()));
    let image = candidate(&image(), &[scan, parties.release.vouches(&image())]);
    let mut host = HostState::at(parties.today);
    host.scan_keeping_fault = Some("the disk is full".into());
    let refusal = admit(&image, &policy(&parties.policy_text(RULE)), &Expected::default(), &host);
    assert_eq!(refusal.unwrap_err().code(), "scans-not-kept");
}

#[test]
fn only_an_image_with_no_other_fault_is_refused_only_for_findings() {
    let parties = Parties::new();
    let scan = parties.release.attests(&image(), Kind::Scan, parties.scan(0, &[0], &high()));
    let vote = parties.release.vouches(&image());
    let judge = |more: &str, bundles: &[Vec<u8>]| {
        let policy = policy(&parties.policy_text(&format!("{RULE}{more}")));
        assess(&candidate(&image(), bundles), &policy, &Expected::default(), &now())
            .is_refused_only_for_findings()
    };
    let both = [scan, vote];
    assert!(judge("", &both));
    assert!(!judge("[minimum]\ntiny = { version = '99' }", &both));
    assert!(!judge(EXCEPTION, &both) && !judge("", &both[..1]) && !judge("", &both[1..]));
}

#[test]
fn a_mistake_in_the_section_is_an_error() {
    let parties = Parties::new();
    let whole = format!("{RULE}{EXCEPTION}");
    for (old, new, expected) in [
        ("'release'", "'relaese'", "no signer is named \"relaese\"; did you mean `release`?"),
        (", 'security'", "", "\"security\" could sign nothing"),
        ("max-age = '7d'", "", "missing field `max-age`"),
        ("max-severity = 'medium'", "", "missing field `max-severity`"),
        ("'medium'", "'hihg'", "did you mean `high`?"),
        ("[scan]", "[scan]\nquorum = 0", "would require no scan"),
        ("[scan]", "[scan]\nquorum = 3", "3 scan(s) are needed, and `signers` names 2"),
        ("[scan]", "[scan]\nunrated = 'ignore'", "write \"refuse\", \"allow\", or a list"),
        ("[scan]", "[require]\nattestations = ['scan']\n[scan]", "with a [scan] section"),
        ("CVE-2026-0001", "CVE-*", "is not an advisory's name"),
        ("['tiny']", "[]", "name the tools"),
        ("Not reachable.", " ", "say why"),
        ("expires = 2999-01-01", "", "missing field `expires`"),
        ("2999-01-01", "'01/02/2999'", "write a date"),
        ("2999-01-01", "9999-12-31", "write a date"),
    ] {
        let error = parse_policy(&parties.policy_text(&whole.replace(old, new))).unwrap_err();
        assert!(error.message.contains(expected), "{error}");
    }
}

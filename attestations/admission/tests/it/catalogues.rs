//! Which releases a host may install, and what an installed one means for an image.

use ampoule_admission::catalogue::{Blob, Catalogue, Entry, InstalledRelease, ReleaseBundles};
use ampoule_admission::revocations::{Fingerprint, RevocationList, Revocations};
use ampoule_admission::{Expected, HostState, Policy, admit};
use ampoule_base::Digest;
use ampoule_test_support::advisories::days_ago;
use ampoule_test_support::tiny::*;

/// The parties `a` and `b` of the catalogue `tools`, and `local`, who is trusted for every tool.
struct Parties {
    a: Party,
    b: Party,
    local: Party,
}

/// A release before it is signed.
#[derive(Clone)]
struct Draft {
    catalogue: Catalogue,
    list: RevocationList,
}

const RULE: &str = "[[catalogue]]\nname = 'tools'\naddress = './tools'\npublisher = 'a'\nsigners = ['a', 'b']\nquorum = 2\n";

impl Parties {
    fn new() -> Self {
        Self { a: Party::new(), b: Party::new(), local: Party::new() }
    }

    fn signers(&self) -> String {
        format!(
            "{}tools = []\n{}tools = []\n{}",
            self.a.entry("a"),
            self.b.entry("b"),
            self.local.entry("local")
        )
    }

    fn policy(&self, more: &str) -> Policy {
        policy(&format!("{}{RULE}{more}", self.signers()))
    }

    /// Returns a host that has installed `draft`, and takes all its tools.
    fn host_with(&self, draft: &Draft) -> HostState {
        let policy = self.policy("");
        let release = policy.read_release(
            &"a".parse().unwrap(),
            &draft.signed_by(&self.a),
            &Revocations::default(),
        );
        let installed = InstalledRelease::new(
            &release.unwrap(),
            draft.catalogue.tools.keys().cloned().collect(),
        );
        let mut host = now();
        host.releases.insert(draft.catalogue.name.clone(), Ok(installed));
        host
    }
}

impl Draft {
    /// Returns the release with `serial`, which is a day newer than the one before it.
    fn new(serial: i64) -> Self {
        let issued = days_ago(20 - serial);
        let list =
            RevocationList::new(serial as u64, issued, days_ago(-30), Revocations::default());
        let mut catalogue =
            Catalogue::new("tools".parse().unwrap(), serial as u64, issued, days_ago(-7), b"");
        let entry =
            Entry::new("1.8.2".parse().unwrap(), 2, Blob::of(&serial.to_le_bytes()), issued);
        catalogue.tools.insert("tiny".parse().unwrap(), [("linux/amd64".into(), entry)].into());
        Self { catalogue, list }
    }

    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn signed_by(&self, party: &Party) -> ReleaseBundles {
        let list = party.0.sign(&self.list.to_release_statement()).unwrap();
        let mut catalogue = self.catalogue.clone();
        catalogue.revocations = Blob::of(&list);
        ReleaseBundles::new(party.0.sign(&catalogue.to_statement()).unwrap(), list)
    }
}

fn check(policy: &Policy, bundles: &ReleaseBundles, host: &HostState) -> &'static str {
    let checked = policy.check_release(&policy.catalogues()[0], bundles, host);
    checked.map_or_else(|fault| fault.code(), |_| "accepted")
}

fn admission(policy: &Policy, host: &HostState, voters: &[&Party]) -> &'static str {
    let bundles: Vec<_> = voters.iter().map(|party| party.vouches(&image())).collect();
    let verdict = admit(&candidate(&image(), &bundles), policy, &Expected::default(), host);
    verdict.map_or_else(|refusal| refusal.code(), |_| "admitted")
}

#[test]
fn only_the_publisher_signs_a_release_and_only_for_its_own_name() {
    let parties = Parties::new();
    let under = |more: &str, draft: Draft, party| {
        check(&parties.policy(more), &draft.signed_by(party), &now())
    };
    assert_eq!(under("", Draft::new(1), &parties.a), "accepted");
    assert_eq!(under("", Draft::new(1), &parties.b), "other-publisher");
    let stranger = Party::new();
    assert_eq!(under("", Draft::new(1), &stranger), "unsigned-catalogue");
    let staging = Draft::new(1).with(|draft| draft.catalogue.name = "staging".parse().unwrap());
    assert_eq!(under("", staging, &parties.a), "other-catalogue");
    let revoked = format!("[revoked]\nkeys = ['{}']", parties.a.fingerprint());
    assert_eq!(under(&revoked, Draft::new(1), &parties.a), "revoked-publisher");
    assert_eq!(under("minimum-serial = 2", Draft::new(1), &parties.a), "rollback");

    let vote = ReleaseBundles::new(parties.a.vouches(&image()), Vec::new());
    assert_eq!(check(&parties.policy(""), &vote, &now()), "malformed-catalogue");
}

#[test]
fn an_expired_release_is_refused_even_if_it_is_the_installed_one() {
    let parties = Parties::new();
    for draft in [
        Draft::new(1).with(|draft| draft.catalogue.expires = days_ago(1)),
        Draft::new(1).with(|draft| draft.list.expires = days_ago(1)),
    ] {
        for host in [now(), parties.host_with(&draft)] {
            assert_eq!(
                check(&parties.policy(""), &draft.signed_by(&parties.a), &host),
                "expired-catalogue"
            );
        }
    }
}

#[test]
fn a_list_of_another_release_is_refused() {
    let parties = Parties::new();
    let mut mixed = Draft::new(2).signed_by(&parties.a);
    mixed.list = Draft::new(1).signed_by(&parties.a).list;
    assert_eq!(check(&parties.policy(""), &mixed, &now()), "mixed-releases");
}

#[test]
fn a_releases_list_is_bounded_and_cannot_stand_in_for_a_hosts_own() {
    let parties = Parties::new();
    let policy = parties.policy("[revocation-list]\nsigner = 'a'");
    let with_range = |range: &str| {
        Draft::new(1)
            .with(|draft| draft.list.revoked.components.push(range.parse().unwrap()))
            .signed_by(&parties.a)
    };
    assert_eq!(check(&policy, &with_range("zlib >= 1, < 2"), &now()), "accepted");
    assert_eq!(
        check(&policy, &with_range("zlib < 1, < 2, < 3, < 4, < 5"), &now()),
        "malformed-catalogue"
    );
    let fault = policy.check_list_update(&with_range("zlib").list, &now()).unwrap_err();
    assert!(fault.to_string().contains("a statement of another type"), "{fault}");
}

#[test]
fn a_host_never_goes_back_unless_the_publisher_chooses_to() {
    let parties = Parties::new();
    let installed =
        Draft::new(5).with(|draft| draft.list.revoked.measurements.extend([Digest::of("bad")]));
    let host = parties.host_with(&installed);
    let after = |draft: Draft| check(&parties.policy(""), &draft.signed_by(&parties.a), &host);
    let next = || Draft::new(6).with(|draft| draft.list.revoked = installed.list.revoked.clone());
    assert_eq!(after(next()), "accepted");
    assert_eq!(after(Draft::new(4)), "rollback");
    assert_eq!(after(Draft::new(5)), "reused-serial");

    // A registry showed the publisher release 4, and had it renewed past the host's serial.
    let renewed = next().with(|draft| draft.catalogue.tools = Draft::new(4).catalogue.tools);
    assert_eq!(after(renewed.clone()), "stale-tools");
    let chosen_again = renewed.with(|draft| {
        let entries = draft.catalogue.tools.values_mut().flat_map(|images| images.values_mut());
        entries.for_each(|entry| entry.chosen = draft.catalogue.issued);
    });
    assert_eq!(after(chosen_again), "accepted");

    let restarted_at = |serial| {
        Draft::new(6).with(|draft| {
            draft.catalogue.revocations_restarted = Some(Draft::new(serial).catalogue.issued)
        })
    };
    assert_eq!(after(Draft::new(6)), "dropped-revocations");
    assert_eq!(after(restarted_at(3)), "dropped-revocations");
    assert_eq!(after(restarted_at(6)), "accepted");
}

#[test]
fn a_key_that_the_installed_release_revokes_signs_no_other() {
    let parties = Parties::new();
    let stolen = Party::new();
    let signers = parties.signers().replacen("keys = [", &format!("keys = [{}, ", stolen.key()), 1);
    let policy = policy(&format!("{signers}{RULE}"));
    assert_eq!(check(&policy, &Draft::new(2).signed_by(&stolen), &now()), "accepted");
    let revoking = Draft::new(1)
        .with(|draft| draft.list.revoked.keys.extend([Fingerprint(stolen.fingerprint())]));
    assert_eq!(
        check(&policy, &Draft::new(2).signed_by(&stolen), &parties.host_with(&revoking)),
        "revoked-publisher"
    );
}

#[test]
fn a_catalogues_tools_need_its_own_quorum_and_its_signers_count_for_nothing_else() {
    let parties @ Parties { a, b, local } = &Parties::new();
    let policy = parties.policy("");
    let host = parties.host_with(&Draft::new(1));
    assert_eq!(admission(&policy, &host, &[a, b]), "admitted");
    assert_eq!(admission(&policy, &host, &[a]), "no-quorum");
    assert_eq!(admission(&policy, &host, &[a, local]), "no-quorum");
    assert_eq!(admission(&policy, &host, &[local]), "outside-catalogue");

    for (policy, host) in [(parties.policy("except = ['tiny']"), host), (policy, now())] {
        assert_eq!(admission(&policy, &host, &[a, b]), "out-of-scope");
        assert_eq!(admission(&policy, &host, &[local]), "admitted");
    }
}

#[test]
fn a_releases_list_stops_its_own_tools_and_parties_and_no_others() {
    let parties @ Parties { a, b, local } = &Parties::new();
    let policy = parties.policy("");
    let revoking = |change: &dyn Fn(&mut RevocationList)| {
        parties.host_with(&Draft::new(1).with(|draft| change(&mut draft.list)))
    };
    let of_image = revoking(&|list| list.revoked.measurements.extend([Digest::of(image())]));
    let of_key = revoking(&|list| {
        list.revoked.keys.extend([b, local].map(|party| Fingerprint(party.fingerprint())))
    });
    let expired = revoking(&|list| list.expires = days_ago(1));
    assert_eq!(admission(&policy, &of_image, &[a, b]), "revoked-image");
    assert_eq!(admission(&policy, &of_key, &[a, b]), "no-quorum");
    assert_eq!(admission(&policy, &expired, &[a, b]), "expired-release");

    // Another publisher's list revokes `b`, whom both catalogues name.
    let mut shared = parties.host_with(&Draft::new(1));
    let mut other = of_key.releases.values().next().unwrap().clone().unwrap();
    other.followed.clear();
    shared.releases.insert("other".parse().unwrap(), Ok(other));
    assert_eq!(
        admission(&parties.policy(&RULE.replace("'tools'", "'other'")), &shared, &[a, b]),
        "admitted"
    );
    assert_eq!(admission(&policy, &of_key, &[b]), "revoked-key");

    let elsewhere = parties.policy("except = ['tiny']");
    for host in [&of_image, &of_key, &expired] {
        assert_eq!(admission(&elsewhere, host, &[local]), "admitted");
    }
    // What the publisher signed stays revoked once it is no longer taken from the catalogue.
    assert_eq!(admission(&elsewhere, &of_image, &[a, local]), "revoked-image");
}

#[test]
fn a_tool_whose_catalogue_is_in_doubt_is_refused() {
    let parties @ Parties { a, b, local } = &Parties::new();
    let mut damaged = now();
    damaged.releases.insert("tools".parse().unwrap(), Err("it is damaged".into()));
    assert_eq!(admission(&parties.policy(""), &damaged, &[local]), "unreadable-release");

    let mut twice = parties.host_with(&Draft::new(1));
    twice
        .releases
        .insert("other".parse().unwrap(), twice.releases.values().next().unwrap().clone());
    let policy = parties.policy(&RULE.replace("'tools'", "'other'"));
    assert_eq!(admission(&policy, &twice, &[a, b]), "two-catalogues");
}

#[test]
fn a_catalogues_entry_must_name_known_parties_and_a_quorum_that_can_be_met() {
    let signers = Parties::new().signers();
    for (rules, message) in [
        (RULE.replace("quorum = 2", "quorum = 3"), "at most the number of its signers, 2"),
        (RULE.replace("quorum = 2", "quorum = 0"), "at least the policy's own, 1"),
        (
            RULE.replace("quorum = 2", "quorum = 1") + "[require]\nquorum = 2",
            "at least the policy's own, 2",
        ),
        (RULE.replace("['a', 'b']", "['a', 'b', 'locl']"), "no signer is named \"locl\""),
        (RULE.repeat(2), "the catalogue tools is named twice"),
    ] {
        let error = parse_policy(&format!("{signers}{rules}")).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

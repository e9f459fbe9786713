//! Each rule of a policy admits what meets it, and refuses what does not for that rule's reason.

use ampoule_admission::statement::Kind;
use ampoule_admission::{Expected, Refusal, Rule, assess};
use ampoule_base::Digest;
use ampoule_test_support::tiny::*;
use serde_json::{Value, json};

/// Returns the verdict under one signer and `rules`, on provenance from `source` and on `more`
/// statements.
fn verdict_under(rules: &str, source: Value, more: &[(Kind, Value)]) -> &'static str {
    let party = Party::new();
    let image = image();
    let statements =
        [(Kind::Provenance, provenance(source))].into_iter().chain(more.iter().cloned());
    let bundles: Vec<_> =
        statements.map(|(kind, predicate)| party.attests(&image, kind, predicate)).collect();
    code(&policy(&format!("{}{rules}", party.entry("release"))), &image, &bundles)
}

fn sbom(jq: &str, oniguruma: &str) -> (Kind, Value) {
    let vendored = json!([{ "name": "oniguruma", "version": oniguruma }]);
    let components = json!([{ "name": "jq", "version": jq, "components": vendored }]);
    (
        Kind::Sbom,
        json!({ "bomFormat": "CycloneDX", "specVersion": "1.6", "components": components }),
    )
}

fn audit(findings: Value) -> (Kind, Value) {
    (
        Kind::Audit,
        json!({ "rules": ["setuid"], "findings": findings, "kernelOptions": 1, "files": [] }),
    )
}

#[test]
fn a_policy_with_no_signer_admits_nothing() {
    assert_eq!(code(&policy(""), &image(), &[Party::new().vouches(&image())]), "untrusted-key");
}

#[test]
fn a_signer_can_be_limited_to_some_tools() {
    assert_eq!(verdict_under("tools = ['tiny', 'jq']", json!({}), &[]), "admitted");
    assert_eq!(verdict_under("tools = ['jq']", json!({}), &[]), "out-of-scope");
}

#[test]
fn a_quorum_counts_parties_not_keys_or_bundles() {
    let [old, new, second, third] = std::array::from_fn(|_| Party::new());
    let image = image();
    let policy = policy(&format!(
        "require.quorum = 2\n[[signer]]\nname = 'first'\nkeys = [{}, {}]\n{}{}",
        old.key(),
        new.key(),
        second.entry("second"),
        third.entry("third")
    ));
    let with = |parties: &[&Party]| {
        code(
            &policy,
            &image,
            &parties.iter().map(|party| party.vouches(&image)).collect::<Vec<_>>(),
        )
    };
    assert_eq!(with(&[&old]), "no-quorum");
    assert_eq!(with(&[&old, &old]), "no-quorum");
    assert_eq!(with(&[&old, &new]), "no-quorum");
    assert_eq!(with(&[&new, &third]), "admitted");

    let (kind, predicate) = sbom("1.8.2", "6.9.10");
    for no_vote in [second.attests(&image, kind, predicate), second.vouches(b"another image")] {
        assert_eq!(code(&policy, &image, &[old.vouches(&image), no_vote]), "no-quorum");
    }
}

#[test]
fn a_signer_out_of_scope_gives_neither_a_vote_nor_evidence() {
    let general = Party::new();
    let narrow = Party::new();
    let image = image();
    let signers = format!("{}{}tools = ['jq']\n", general.entry("general"), narrow.entry("narrow"));
    let (kind, predicate) = sbom("1.8.2", "6.9.10");
    let bundles =
        [general.vouches(&image), narrow.vouches(&image), narrow.attests(&image, kind, predicate)];
    let with = |rule| code(&policy(&format!("{signers}[require]\n{rule}")), &image, &bundles);
    assert_eq!(with("quorum = 2"), "no-quorum");
    assert_eq!(with("attestations = ['sbom']"), "missing-attestation");
}

#[test]
fn required_attestations_must_be_there_and_an_audit_must_have_passed() {
    let with =
        |more: &[_]| verdict_under("[require]\nattestations = ['sbom', 'audit']", json!({}), more);
    let sbom = sbom("1.8.2", "6.9.10");
    assert_eq!(with(&[sbom.clone(), audit(json!([]))]), "admitted");
    assert_eq!(with(&[audit(json!([]))]), "missing-attestation");
    assert_eq!(with(std::slice::from_ref(&sbom)), "missing-attestation");
    assert_eq!(with(&[sbom, audit(json!([{ "rule": "setuid", "message": "" }]))]), "failed-audit");
}

#[test]
fn the_source_repository_must_be_stated_and_match() {
    let from = |source| {
        verdict_under(
            "[require]\nsource-repository = 'https://example.org/team/tools'",
            source,
            &[],
        )
    };
    assert_eq!(from(json!({ "repository": "git@example.org:team/tools.git" })), "admitted");
    assert_eq!(
        from(json!({ "repository": "https://example.org/team/tools-fork" })),
        "other-repository"
    );
    assert_eq!(from(json!({})), "other-repository");
}

#[test]
fn the_tree_must_be_known_to_be_clean() {
    let from = |source| verdict_under("[require]\nclean-tree = true", source, &[]);
    assert_eq!(from(json!({ "dirty": false })), "admitted");
    assert_eq!(from(json!({ "dirty": true })), "dirty-tree");
    assert_eq!(from(json!({})), "dirty-tree");
}

#[test]
fn an_installed_builder_must_itself_be_clean_and_from_an_allowed_repository() {
    let party = Party::new();
    let image = image();
    let rules =
        "require = { clean-tree = true, source-repository = 'https://example.org/tools' }\n";
    let with_builder = |version: Value| {
        let mut built =
            provenance(json!({ "dirty": false, "repository": "https://example.org/tools" }));
        built["runDetails"]["builder"]["version"] = version;
        code(
            &policy(&(rules.to_owned() + &party.entry("a"))),
            &image,
            &[party.attests(&image, Kind::Provenance, built)],
        )
    };
    assert_eq!(
        with_builder(json!({ "commit": "abc", "repository": "https://example.org/tools" })),
        "admitted"
    );
    assert_eq!(with_builder(json!({ "commit": "abc-dirty" })), "dirty-tree");
    assert_eq!(
        with_builder(json!({ "commit": "abc", "repository": "https://example.org/fork" })),
        "other-repository"
    );
}

#[test]
fn a_dirty_build_loses_its_vote_and_vetoes_nothing() {
    let clean = Party::new();
    let dirty = Party::new();
    let image = image();
    let vote = |party: &Party, dirty| {
        party.attests(&image, Kind::Provenance, provenance(json!({ "dirty": dirty })))
    };
    let bundles = [vote(&clean, false), vote(&dirty, true)];
    let needing = |quorum| {
        let rules = format!("require = {{ clean-tree = true, quorum = {quorum} }}\n");
        verdict(&policy(&(rules + &clean.entry("clean") + &dirty.entry("dirty"))), &image, &bundles)
    };
    assert_eq!(needing(1).unwrap().signers(), ["clean".parse().unwrap()]);
    assert_eq!(needing(2).unwrap_err(), Refusal::DirtyTree { signer: "dirty".parse().unwrap() });
}

#[test]
fn rules_cannot_be_met_piecemeal_by_different_builds() {
    let party = Party::new();
    let image = image();
    let built = |repository, dirty| {
        party.attests(
            &image,
            Kind::Provenance,
            provenance(json!({ "repository": repository, "dirty": dirty })),
        )
    };
    let bundles =
        [built("https://example.org/right", true), built("https://example.org/wrong", false)];
    let rules =
        "require = { clean-tree = true, source-repository = 'https://example.org/right' }\n";
    assert_eq!(
        code(&policy(&format!("{rules}{}", party.entry("a"))), &image, &bundles),
        "dirty-tree"
    );
}

/// Timestamps that do verify need a log, so the builder's keyless tests have those cases.
#[test]
fn a_maximum_age_needs_a_verified_timestamp() {
    assert_eq!(verdict_under("[require]\nmax-age = '90d'", json!({}), &[]), "no-timestamp");
}

#[test]
fn a_measurement_can_be_revoked() {
    let revoking =
        |digest| verdict_under(&format!("[revoked]\nmeasurements = ['{digest}']"), json!({}), &[]);
    assert_eq!(revoking(Digest::of("another image")), "admitted");
    assert_eq!(revoking(Digest::of(image())), "revoked-image");
}

#[test]
fn a_revoked_key_stops_counting_and_its_successor_goes_on() {
    let old = Party::new();
    let new = Party::new();
    let image = image();
    for revoked in [old.key(), format!("'{}'", old.fingerprint())] {
        let keys = format!("{}, {}", old.key(), new.key());
        let policy =
            policy(&format!("revoked.keys = [{revoked}]\n[[signer]]\nname = 'a'\nkeys = [{keys}]"));
        assert_eq!(code(&policy, &image, &[old.vouches(&image)]), "revoked-key");
        assert_eq!(code(&policy, &image, &[old.vouches(&image), new.vouches(&image)]), "admitted");
    }
}

#[test]
fn a_revoked_component_is_found_in_any_sbom_at_any_depth() {
    let with = |more: &[_]| {
        verdict_under(
            "[revoked]\ncomponents = ['jq < 1.8.1', 'oniguruma = 6.9.9']",
            json!({}),
            more,
        )
    };
    assert_eq!(with(&[sbom("1.8.1", "6.9.10")]), "admitted");
    assert_eq!(with(&[sbom("1.8.0", "6.9.10")]), "revoked-component");
    assert_eq!(with(&[sbom("1.8.1", "6.9.9")]), "revoked-component");
    assert_eq!(with(&[sbom("1.8.1", "6.9.10"), sbom("1.7", "6.9.10")]), "revoked-component");
    assert_eq!(with(&[]), "missing-attestation");
}

#[test]
fn a_minimum_covers_the_version_and_then_the_revision() {
    // The image is 1.8.2, revision 2.
    for (minimum, expected) in [
        ("tiny = { version = '1.8.2', revision = 2 }", "admitted"),
        ("tiny = { version = '1.8.1', revision = 9 }", "admitted"),
        ("jq = { version = '9' }", "admitted"),
        ("tiny = { version = '1.8.2', revision = 3 }", "below-minimum"),
        ("tiny = { version = '1.10' }", "below-minimum"),
    ] {
        assert_eq!(
            verdict_under(&format!("[minimum]\n{minimum}"), json!({}), &[]),
            expected,
            "{minimum}"
        );
    }
}

#[test]
fn an_assessment_reports_every_rule_not_only_the_first_to_fail() {
    let party = Party::new();
    let image = image();
    let rules = "require.clean-tree = true\nminimum.tiny.version = '2'\n";
    let policy = policy(&format!("{rules}{}", party.entry("a")));
    let checks =
        assess(&candidate(&image, &[party.vouches(&image)]), &policy, &Expected::default(), &now())
            .checks;
    let results: Vec<_> = checks.iter().map(|check| (check.rule, check.outcome.is_ok())).collect();
    assert_eq!(
        results,
        [
            (Rule::Signature, true),
            (Rule::Quorum, true),
            (Rule::CleanTree, false),
            (Rule::Minimum, false)
        ]
    );
}

#[test]
fn one_party_of_a_quorum_cannot_speak_alone_for_the_sbom_or_the_audit() {
    let honest = Party::new();
    let corrupt = Party::new();
    let image = image();
    let attest = |party: &Party, (kind, predicate)| party.attests(&image, kind, predicate);
    let mut bundles = vec![
        honest.vouches(&image),
        corrupt.vouches(&image),
        attest(&corrupt, sbom("9", "9")),
        attest(&corrupt, audit(json!([]))),
    ];
    let with = |rule, bundles: &[_]| {
        code(
            &policy(&format!(
                "require.quorum = 2\n{rule}\n{}{}",
                honest.entry("a"),
                corrupt.entry("b")
            )),
            &image,
            bundles,
        )
    };
    assert_eq!(with("require.attestations = ['audit']", &bundles), "too-few-attestations");
    assert_eq!(with("revoked.components = ['jq < 9']", &bundles), "too-few-attestations");
    bundles.push(attest(&honest, sbom("1.8.2", "9")));
    assert_eq!(with("revoked.components = ['jq < 9']", &bundles), "revoked-component");
    assert_eq!(with("revoked.components = ['jq < 1']", &bundles), "admitted");
    assert_eq!(with("revoked.components = ['tiny < 9']", &bundles), "revoked-component");
}

#[test]
fn an_approved_recipe_does_not_excuse_an_unapproved_builder() {
    let party = Party::new();
    let image = image();
    let mut built = provenance(json!({ "repository": "https://example.org/fork" }));
    built["buildDefinition"]["externalParameters"]["recipeSource"] =
        json!({ "repository": "https://example.org/recipes" });
    let bundles = [party.attests(&image, Kind::Provenance, built)];
    let allowing = |list| {
        code(
            &policy(&format!("require.source-repository = {list}\n{}", party.entry("a"))),
            &image,
            &bundles,
        )
    };
    assert_eq!(allowing("'https://example.org/recipes'"), "other-repository");
    assert_eq!(allowing("['https://example.org/recipes', 'https://example.org/fork']"), "admitted");
}

#[test]
fn a_denied_grant_refuses_an_image_unless_its_tool_is_excepted() {
    let party = Party::new();
    let verdict = |manifest: &str, rules: &str| {
        let image = pack(members(manifest));
        code(
            &policy(&format!("{}[grants]\n{rules}", party.entry("release"))),
            &image,
            &[party.vouches(&image)],
        )
    };
    let granting = MANIFEST
        .replace("\"protocol\": 1", "\"protocol\": 4")
        .replace("\"egress\"", "\"grants\": [\"file-locks\"], \"egress\"");
    assert_eq!(verdict(&granting, "deny = ['unix-sockets']"), "admitted");
    assert_eq!(verdict(&granting, "deny = ['file-locks']"), "denied-grant");
    assert_eq!(
        verdict(&granting, "deny = ['file-locks']\nallow.other = ['file-locks']"),
        "denied-grant"
    );
    assert_eq!(
        verdict(&granting, "deny = ['file-locks']\nallow.tiny = ['file-locks']"),
        "admitted"
    );
    // An image that is too old to state the grant has it through its limit.
    let with_threads = MANIFEST.replace("\"processes\": 1", "\"processes\": 2");
    assert_eq!(
        [MANIFEST, &with_threads].map(|manifest| verdict(manifest, "deny = ['subprocesses']")),
        ["admitted", "denied-grant"]
    );
    // An older guest would not keep a tool from what it is not granted.
    assert_eq!(
        verdict(&granting.replace("\"protocol\": 4", "\"protocol\": 3"), ""),
        "malformed-image"
    );
}

#[test]
fn among_many_keys_only_a_few_bundles_may_name_none() {
    let parties = Vec::from_iter((0..12).map(|_| Party::new()));
    let entries = parties.iter().enumerate().map(|(index, party)| party.entry(&index.to_string()));
    let entries: Vec<_> = entries.collect();
    let with_hint = |party: &Party, hint: &str| {
        let mut bundle: Value = serde_json::from_slice(&party.vouches(&image())).unwrap();
        bundle["verificationMaterial"]["publicKey"]["hint"] = hint.into();
        bundle.to_string().into_bytes()
    };
    let many = policy(&entries.concat());
    let nameless = with_hint(&parties[11], "x");
    let of_strangers = vec![with_hint(&Party::new(), "x"); 8];
    assert_eq!(code(&many, &image(), std::slice::from_ref(&nameless)), "admitted");
    assert_eq!(
        code(&many, &image(), &[&of_strangers[..], &[parties[11].vouches(&image())]].concat()),
        "admitted"
    );
    let after_strangers = [of_strangers, vec![nameless]].concat();
    assert_eq!(code(&many, &image(), &after_strangers), "untrusted-key");
    assert_eq!(code(&policy(&entries[4..].concat()), &image(), &after_strangers), "admitted");
}

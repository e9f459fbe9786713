//! Tests keyless signing against Sigstore's mock on loopback. No real Fulcio or Rekor is involved.

use ampoule_admission::statement::Kind;
use ampoule_test_support::advisories::{days_ago, osv, with};
use ampoule_test_support::host::*;
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use crate::refusals::remove_bundles;

pub const ISSUER: &str = "https://ci.example.org";
pub const WORKFLOW: &str =
    "https://github.com/team/tools/.github/workflows/release.yml@refs/heads/main";
const SIGN: &str = "sign dist/jq --keyless --signing-config services.json";

pub fn token() -> String {
    token_of(WORKFLOW)
}

fn token_of(workflow: &str) -> String {
    let claims = json!({
        "iss": ISSUER, "sub": workflow, "aud": "sigstore", "exp": 4_000_000_000u32,
        "repository": "team/tools", "ref": "refs/heads/main",
    });
    let part = |value: Value| BASE64_URL_SAFE_NO_PAD.encode(value.to_string());
    format!("{}.{}.unchecked", part(json!({ "alg": "ES256" })), part(claims))
}

/// Returns a host with an unsigned jq and the mock's root in `home/root.json`, and the running
/// mock.
fn host() -> (Host, Running) {
    let host = Host::new();
    // Building the shared images first fills the build cache.
    let _ = SHARED.jq();
    let mock = start_mock(&host);
    host.xtask("build-image jq --unsigned").passes();
    (host, mock)
}

/// Starts the mock, and writes its root to `home/root.json` and its services to `services.json`.
pub fn start_mock(host: &Host) -> Running {
    let mut node = host.command("node", "");
    node.arg(checkout().join("xtask/tests/sigstore-mock/serve.cjs"));
    let mut mock =
        node.env("NODE_PATH", installed("AMPOULE_TEST_NODE").join("node_modules")).start();
    let Ok(description) = serde_json::from_str::<Value>(&mock.first_line()) else {
        panic!("{:?}", mock.finish())
    };
    host.write("home/root.json", description["trustedRoot"].to_string());
    host.write("services.json", description["signingConfig"].to_string());
    mock
}

/// Verifies jq under a policy with `rules` and one signer with `credential`. Returns `admitted`, or
/// the refusal's code.
fn verdict(host: &Host, credential: &str, rules: &str) -> Value {
    let policy = format!(
        "format = 1\nsigstore.trusted-root = 'root.json'\n{rules}\n[[signer]]\nname = 'ci'\n{credential}"
    );
    host.write("home/policy.toml", policy);
    let verdict = host.ampoule("verify dist/jq --json").ran().json();
    if verdict["admitted"] == true { "admitted".into() } else { verdict["refusal"]["code"].clone() }
}

#[test]
#[ignore = "needs Sigstore's mock"]
fn a_keyless_signature_verifies_offline_for_exactly_its_identity() {
    let (host, mock) = host();
    host.xtask(SIGN).env("SIGSTORE_ID_TOKEN", token()).passes();
    drop(mock);

    let exact = format!("issuer = '{ISSUER}', identity = '{WORKFLOW}'");
    let source = format!(
        "issuer = '{ISSUER}', repository = 'https://github.com/team/tools', ref = 'refs/heads/main'"
    );
    let under =
        |identity: &str, rules| verdict(&host, &format!("keyless = [{{ {identity} }}]"), rules);
    for identity in [&exact, &source] {
        assert_eq!(under(identity, "require.attestations = ['sbom', 'audit']"), "admitted");
        for (old, new) in [
            ("ci.example", "other.example"),
            ("team/tools", "team/tool"),
            ("heads/main", "heads/mai"),
        ] {
            assert_eq!(under(&identity.replace(old, new), ""), "untrusted-identity");
        }
    }
    assert_eq!(under(&exact, "require.max-age = '1d'"), "admitted");
    assert_eq!(under(&exact, "require.max-age = '1ms'"), "too-old");

    host.edit("home/policy.toml", "sigstore.trusted-root = 'root.json'", "");
    host.ampoule("verify dist/jq")
        .fails(126, "its certificate, log entry or timestamp does not verify");
    host.repack("dist/jq", "kernel", |kernel| kernel.push(0));
    assert_eq!(under(&exact, ""), "other-image");
}

#[test]
#[ignore = "needs Sigstore's mock"]
fn a_keyless_identity_can_be_revoked_by_the_policy_or_by_a_list() {
    let (host, _mock) = host();
    host.xtask(SIGN).env("SIGSTORE_ID_TOKEN", token()).passes();
    let source = "repository = 'https://github.com/team/tools', ref = 'refs/heads/main'";
    let trusted = format!("keyless = [{{ issuer = '{ISSUER}', {source} }}]");
    let revoking = |fields: &str| {
        verdict(
            &host,
            &trusted,
            &format!("revoked.keyless = [{{ issuer = '{ISSUER}', {fields} }}]"),
        )
    };
    assert_eq!(revoking(source), "revoked-identity");
    assert_eq!(
        revoking(&format!("identity = '{}'", WORKFLOW.replace("team", "Team"))),
        "revoked-identity"
    );
    assert_eq!(
        revoking(&format!("identity = '{}'", WORKFLOW.replace("release", "other"))),
        "admitted"
    );

    // The stolen identity signs the list too, so a key of the same party has to take over.
    let key = std::fs::read_to_string(SHARED.public_key()).unwrap();
    let under_list =
        || verdict(&host, &format!("{trusted}\nkeys = [{key:?}]"), "revocation-list.signer = 'ci'");
    assert_eq!(under_list(), "revocation-list");
    host.xtask(&format!("revoke --issuer {ISSUER} --identity {WORKFLOW} --key"))
        .arg(SHARED.key())
        .passes();
    host.xtask("revoke --key").arg(SHARED.key()).fails(0, "1 keyless signer");
    host.ampoule("trust update revocations.sigstore.json").passes();
    assert_eq!(under_list(), "revoked-identity");

    let keyless = "--list pardon.json --start-over-at 9 --keyless --signing-config services.json";
    let mut of_itself =
        host.xtask(&format!("revoke {keyless} --issuer {ISSUER} --identity {WORKFLOW}"));
    of_itself.env("SIGSTORE_ID_TOKEN", token()).fails(1, "revokes the identity that would sign it");
    let mut misspelled =
        host.xtask(&format!("revoke --list other.json --issuer {ISSUER} --identity nobody --key"));
    misspelled.arg(SHARED.key()).fails(0, "matches no signer in the policy");

    let mut empty_list = host.xtask(&format!("revoke {keyless}"));
    empty_list.env("SIGSTORE_ID_TOKEN", token()).passes();
    host.ampoule("trust update pardon.json").fails(125, "signed by a revoked identity");
}

#[test]
#[ignore = "needs Sigstore's mock"]
fn the_token_can_come_from_the_ci_system() {
    let (host, _mock) = host();
    let outside_ci = || {
        let mut sign = host.xtask(SIGN);
        sign.env_clear().env("HOME", host.path(""));
        sign
    };
    outside_ci().fails(1, "there is no OIDC token");

    let service = serve(|head, stream| {
        match head.contains("audience=sigstore") && head.contains("job-secret") {
            true => respond(stream, "200 OK", json!({ "value": token() }).to_string().as_bytes()),
            false => respond(stream, "403 Forbidden", b""),
        }
    });
    let url = format!("http://{service}/token?api-version=2");
    let variables = [
        ("GITHUB_ACTIONS", "true"),
        ("ACTIONS_ID_TOKEN_REQUEST_URL", &url),
        ("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "job-secret"),
    ];
    outside_ci().envs(variables).fails(0, WORKFLOW);
}

#[test]
#[ignore = "needs Sigstore's mock"]
fn a_fresh_log_entry_does_not_make_an_old_key_signature_young() {
    use sigstore_sign::rekor::{DsseEntry, RekorClient};
    use sigstore_sign::types::{Bundle, DerCertificate, KindVersion, SignatureContent};

    let (host, _mock) = host();
    let url =
        serde_json::from_str::<Value>(&host.read("services.json")).unwrap()["caUrls"][0]["url"]
            .clone();
    let pem = std::fs::read_to_string(SHARED.public_key()).unwrap();
    host.copy(SHARED.jq(), "signed");
    for (finished, expected) in [
        (jiff::Timestamp::now().to_string(), "admitted"),
        ("2020-01-01T00:00:00Z".into(), "too-old"),
    ] {
        let mut statement = host.statement("signed", Kind::Provenance);
        statement.predicate["runDetails"]["metadata"]["finishedOn"] = finished.into();
        let mut bundle =
            Bundle::from_json(str::from_utf8(&SHARED.sign(&statement)).unwrap()).unwrap();

        // Anyone can do this: it needs only the bundle and the public key.
        let SignatureContent::DsseEnvelope(envelope) = &bundle.content else { unreachable!() };
        let mut proposal =
            serde_json::to_value(DsseEntry::new(envelope, &DerCertificate::new(vec![])).unwrap())
                .unwrap();
        proposal["spec"]["proposedContent"]["verifiers"] = json!([BASE64_STANDARD.encode(&pem)]);
        let proposal = serde_json::from_value(proposal).unwrap();
        let rekor = RekorClient::builder(url.as_str().unwrap()).build().unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let time_limit = std::time::Duration::from_secs(60);
        let logged =
            async { tokio::time::timeout(time_limit, rekor.create_dsse_entry(proposal)).await };
        let entry = runtime.block_on(logged).expect("the mock did not answer").unwrap();
        bundle
            .verification_material
            .tlog_entries
            .push(entry.to_bundle_entry(KindVersion::DsseV001).unwrap());

        remove_bundles(&host, "dist/jq");
        host.write("dist/jq/logged.sigstore.json", bundle.to_json().unwrap());
        assert_eq!(
            verdict(&host, &format!("keys = [{pem:?}]"), "require.max-age = '1d'"),
            expected
        );
    }
}

#[test]
#[ignore = "needs Sigstore's mock"]
fn a_scan_can_be_signed_without_a_key() {
    let (host, _mock) = host();
    host.xtask(SIGN).env("SIGSTORE_ID_TOKEN", token()).passes();
    let identity = format!("keyless = [{{ issuer = '{ISSUER}', identity = '{WORKFLOW}' }}]");
    let rule = SCAN_RULE.replace("release", "ci");
    assert_eq!(verdict(&host, &identity, &rule), "missing-scan");
    host.write_feeds();
    let scan = "scan dist/jq --advisories feeds --keyless --signing-config services.json";
    let scanned = host.xtask(scan).env("SIGSTORE_ID_TOKEN", token()).passes();
    assert!(scanned.text().contains("1 ruled out"), "{scanned:?}");
    assert_eq!(verdict(&host, &identity, &rule), "admitted");

    host.publish(&with(
        osv("TEST-1", "crates.io", "a", "introduced 0"),
        "modified",
        json!(days_ago(2)),
    ));
    host.xtask(scan)
        .env("SIGSTORE_ID_TOKEN", token())
        .fails(1, "your earlier scan used a newer feed");
}

#[test]
#[ignore = "needs Sigstore's mock"]
fn a_timestamp_can_stand_in_for_a_log_entry_only_if_the_policy_says_so_of_its_root() {
    let (host, _mock) = host();
    host.xtask(SIGN).env("SIGSTORE_ID_TOKEN", token()).passes();
    let path = host.bundle("dist/jq", Kind::Provenance);
    let mut bundle: Value = serde_json::from_str(&host.read(&path)).unwrap();
    let mut root: Value = serde_json::from_str(&host.read("home/root.json")).unwrap();
    let url = format!("{}/stamp", root["tlogs"][0]["baseUrl"].as_str().unwrap());
    let stamp = |signature: &str| {
        let request = reqwest::blocking::Client::builder().no_proxy().build().unwrap().post(&url);
        let stamp = request.body(signature.to_owned()).send().unwrap().text().unwrap();
        json!({ "rfc3161Timestamps": [{ "signedTimestamp": stamp }] })
    };
    let own_stamp = stamp(bundle["dsseEnvelope"]["signatures"][0]["sig"].as_str().unwrap());
    bundle["verificationMaterial"]["tlogEntries"] = json!([]);
    root["tlogs"] = json!([]);
    root["ctlogs"] = json!([]);
    host.write("home/root.json", root.to_string());

    let mut under = |rules, timestamps: &Value| {
        bundle["verificationMaterial"]["timestampVerificationData"] = timestamps.clone();
        host.write(&path, bundle.to_string());
        verdict(
            &host,
            &format!("keyless = [{{ issuer = '{ISSUER}', identity = '{WORKFLOW}' }}]"),
            rules,
        )
    };
    const NO_LOG: &str = "sigstore.require-log = false";
    assert_eq!(under(NO_LOG, &own_stamp), "admitted");
    assert_eq!(under("", &own_stamp), "sigstore");
    assert_eq!(under(NO_LOG, &stamp("b3RoZXI=")), "sigstore");
    assert_eq!(under(NO_LOG, &json!({})), "sigstore");
    host.write("home/policy.toml", format!("format = 1\n{NO_LOG}"));
    host.ampoule("verify dist/jq").fails(125, "missing field `trusted-root`");
}

/// These are the commands of the release workflow and of the rebuilder's, whose jobs with a token
/// run no recipe.
#[test]
#[ignore = "needs Sigstore's mock"]
fn two_workflows_publish_renew_and_vote_without_a_key() {
    let (host, _mock) = host();
    let rebuilder = WORKFLOW.replace("team/tools", "other/tools");
    host.write("home/policy.toml", "format = 1\nsigstore.trusted-root = 'root.json'");
    let signed_as = |workflow: &str, words: &str| {
        let words = format!("{words} --keyless --signing-config services.json");
        host.xtask(&words).env("SIGSTORE_ID_TOKEN", token_of(workflow)).ran()
    };
    signed_as(WORKFLOW, "publish ./release dist/jq")
        .ended(0, &format!("--publisher {WORKFLOW} --issuer {ISSUER}"));
    signed_as(WORKFLOW, "publish ./release").ended(0, "release 2 of release");
    signed_as(&rebuilder, "publish ./release")
        .ended(1, "refusing to build on the release that is there");

    let follow = format!(
        "follow ./release --issuer {ISSUER} --publisher a={WORKFLOW} --signer b={rebuilder} --quorum 2"
    );
    host.ampoule(&follow).fails(126, "1 of the 2 parties");
    let rebuild = || {
        host.xtask(&format!("rebuild ./release --cached --unsigned rebuilt --voter {rebuilder}"))
    };
    rebuild().fails(0, "left it in rebuilt/jq");
    signed_as(&rebuilder, "rebuild ./release --built elsewhere")
        .ended(1, "it was not rebuilt into elsewhere/jq");
    signed_as(&rebuilder, "rebuild ./release --built rebuilt").ended(0, "pushed your vote");
    rebuild().fails(0, "has your vote already");
    assert!(host.ampoule("sync").passes().text().contains("jq: added"));
}

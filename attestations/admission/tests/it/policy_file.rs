//! Reading `policy.toml`, and the mistakes that it refuses.

use ampoule_test_support::tiny::*;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

const ISSUER: &str = "issuer = 'https://ci.example.org'";

#[track_caller]
fn assert_error(body: &str, line: usize, expected: &str) {
    let error = parse_policy(body).expect_err(body);
    assert!(error.line == line && error.message.contains(expected), "{error}\n{body}");
}

fn keyless(name: &str, fields: &str) -> String {
    format!("[[signer]]\nname = '{name}'\nkeyless = [{{ {fields} }}]\n")
}

#[test]
fn no_field_is_ever_ignored() {
    let signer = Party::new().entry("a");
    assert_error("[require]\nquorom = 1", 3, "did you mean `quorum`?");
    assert_error("[revokd]", 2, "did you mean `revoked`?");
    assert_error("[isolation]\nallow_emulation = true", 3, "did you mean `allow-emulation`?");
    assert_error("[minimum]\njq = { version = '1', revison = 2 }", 3, "unknown field");
    assert_error("[require]\nattestations = ['sbon']", 3, "did you mean `sbom`?");
    assert_error(&format!("{signer}identity = 'me@example.org'"), 5, "unknown field `identity`");
    assert_error(
        &keyless("a", &format!("{ISSUER}, identity = 'me', key = 'x'")),
        4,
        "unknown field `key`",
    );
    assert_error(
        &keyless("a", &format!("{ISSUER}, identity = 'me', ref = 'refs/heads/main'")),
        4,
        "either",
    );
}

#[test]
fn an_entry_that_would_trust_nobody_or_everybody_is_an_error() {
    let signer = Party::new().entry("a");
    assert_error("[[signer]]\nname = 'a'", 3, "would trust nobody");
    assert_error(&format!("{signer}tools = []"), 5, "could sign nothing");
    assert_error(&format!("{signer}[require]\nquorum = 0"), 6, "would trust everybody");
    assert_error(&format!("{signer}[require]\nquorum = 2"), 6, "would trust nobody");
    assert_error("[isolation]\nvmm-digests = []", 3, "would allow no VMM");
    assert_error(&keyless("a", ISSUER), 4, "would trust everybody");
    assert_error(&keyless("a", &format!("{ISSUER}, identity = ' '")), 4, "match nobody");
    assert_error(&keyless("a", &format!("{ISSUER}, identity = '.*'")), 4, "matched exactly");
    assert_error(
        &keyless("a", &format!("{ISSUER}, repository = 'https://example.org/r'")),
        4,
        "both",
    );
    assert_error(&format!("{signer}[revocation-list]\nsigner = 'b'"), 6, "no signer is named");
}

#[test]
fn a_bad_value_is_reported_with_its_line() {
    assert_error("[[signer]]\nname = 'a'\nkeys = ['release.pub']", 4, "not one PEM public key");
    assert_error("[require]\nquorum =\u{a0}1", 3, "no-break space");
    assert_error(&(Party::new().entry("é") + &Party::new().entry("e\u{301}")), 6, "named twice");
    assert_error("[revoked]\nmeasurements = ['9f2c']", 3, "not a digest");
    assert_error("[revoked]\ncomponents = ['jq before 1.8']", 3, "not a component range");
    assert_error("[require]\nmax-age = '90'", 3, "not a duration");
    assert_error("[sigstore]\ntrusted-root = 'absent.json'", 3, "cannot read absent.json");
}

#[test]
fn one_key_under_two_parties_is_an_error_however_it_is_encoded() {
    let party = Party::new();
    let pem = party.0.public_key().to_string();
    let body: String = pem.lines().filter(|line| !line.starts_with('-')).collect();
    let second =
        |key: &str| format!("{}[[signer]]\nname = 'b'\nkeys = [{key:?}]", party.entry("a"));
    for spelling in [&pem, &pem.replace('\n', "\r\n  "), &body] {
        assert_error(&second(spelling), 7, "would vote twice");
    }

    // The same point, compressed.
    let der = BASE64_STANDARD.decode(&body).unwrap();
    let prefix = [&[0x30, 0x39], &der[2..23], &[0x03, 0x22, 0x00, 2 + (der[90] & 1)]].concat();
    assert_error(
        &second(&BASE64_STANDARD.encode([&prefix, &der[27..59]].concat())),
        7,
        "uncompressed",
    );
    assert_error(&(party.entry("a") + &Party::new().entry("a")), 6, "named twice");
}

#[test]
fn one_identity_under_two_parties_is_an_error_however_it_is_spelled() {
    let source = format!("{ISSUER}, repository = 'https://example.org/r', ref = 'refs/heads/main'");
    for twin in [
        source.replace("example.org/r", "EXAMPLE.org/r.git"),
        source.replace("ci.example.org", "ci.example.org/"),
        format!("{ISSUER}, identity = 'https://example.org/r/.ci/release.yml@refs/heads/main'"),
    ] {
        assert_error(&(keyless("a", &source) + &keyless("b", &twin)), 7, "would vote twice");
    }
    policy(&(keyless("a", &source) + &keyless("b", &source.replace("/r'", "/r2'"))));
}

#[test]
fn a_dummys_rule_names_its_servers_and_one_place_for_one_secret() {
    let rule = |rest: &str| {
        format!("[[egress.dummy]]\nname = 'KEY'\norigin = 'https://example.org'\n{rest}")
    };
    assert!(parse_policy(&rule("file = 'a'\ntools = ['a']")).is_ok());
    assert_error(&rule("file = 'a'"), 2, "missing field `tools`");
    assert_error(&rule("tools = ['a']"), 2, "exactly one of `file` and `variable`");
    assert_error(
        &rule("file = 'a'\ntools = ['a']\nheader = 'Host'"),
        2,
        "does not frame the request",
    );
    assert_error(
        &rule("file = 'a'\ntools = ['a']\nheader = 'A'\nquery = 'b'"),
        2,
        "at most one of",
    );
    assert_error("[mcp]\nstatefull = ['a']", 3, "did you mean `stateful`?");
}

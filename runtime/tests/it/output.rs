//! Tests what the command prints. The JSON here is a promise: add fields, and never change one.

use std::fs;

use insta::assert_snapshot;

use crate::support::Host;

#[test]
fn a_home_in_the_first_format() {
    let commands = ["list", "trust list", "verify tiny", "verify --all", "inspect tiny@1.8.2"];
    assert_snapshot!(Host::of_first_format().transcripts(&commands));
}

#[test]
fn json() {
    assert_snapshot!(Host::of_first_format().transcripts(&["list --json", "verify tiny --json"]));
}

#[test]
fn a_refusal_explains_every_rule() {
    let host = Host::of_first_format();
    let policy = fs::read_to_string(host.0.path().join("policy.toml")).unwrap();
    let stricter =
        policy.replace("musl < 1.2.4", "musl < 1.3").replace("revision = 2", "revision = 3");
    fs::write(host.0.path().join("next.toml"), stricter).unwrap();
    let commands =
        ["verify tiny --policy next.toml", "run tiny --policy next.toml --report /dev/stdout"];
    assert_snapshot!(host.transcripts(&commands));
}

#[test]
fn with_no_policy_nothing_runs() {
    let commands = ["run jq", "verify jq --json", "add ./jq", "trust list", "list"];
    assert_snapshot!(Host::empty().transcripts(&commands));
}

#[test]
fn mistakes_name_their_remedy_and_never_look_like_the_tools_own_status() {
    let commands = [
        "run tniy",
        "run tiny@2",
        "run ./absent",
        "run tiny --timeout 10",
        "run tiny --memory 1MiB",
        "run tiny --output-dir policy.toml",
        "run tiny --report absent/report.json",
        "run tiny --no-verify",
        "use ./tiny",
        "trust add policy.toml",
        "trust add --issuer https://ci.example.org",
        "trust remove relaese",
        "trust remove security",
        "trust update policy.toml",
    ];
    assert_snapshot!(Host::of_first_format().transcripts(&commands));
}

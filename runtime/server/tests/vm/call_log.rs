//! Tests the call log, and `ampoule calls`.

use std::fs;

use ampoule_base::Digest;
use ampoule_test_support::host::*;
use serde_json::{Value, json};

fn fingerprint(bytes: &str) -> Value {
    json!({ "bytes": bytes.len(), "digest": Digest::of(bytes) })
}

#[test]
fn a_line_holds_who_ran_what_and_digests_in_place_of_contents() {
    let host = Host::with_stored_tools(&["probe"]);
    let server = host.serve("--accel tcg");
    server.call(
        "probe",
        json!({ "args": ["cat"], "stdin": "private", "uploads": { "private": "private file" } }),
    );
    server.call("probe", json!({ "args": ["write", "/output/private"] }));
    server.call("probe", json!({ "files": ["private"] }));
    assert!(!host.read("home/calls.jsonl").contains("private"));

    let calls = host.logged_calls();
    let verified = host.ampoule("verify probe --json").passes().json();
    for (field, expected) in [
        ("caller", json!("alice")),
        ("measurement", verified["measurement"].clone()),
        ("policy", verified["policy"].clone()),
        ("signers", json!(["release"])),
        ("backend", json!("qemu")),
        ("ending", json!({ "kind": "exited", "code": 0 })),
        ("arguments", fingerprint("cat\0")),
        ("stdin", fingerprint("private")),
        ("input_files", json!([fingerprint("private file")])),
        ("stdout", fingerprint("private")),
        ("stderr", fingerprint("")),
    ] {
        assert_eq!(calls[0][field], expected, "{field}");
    }
    assert!(calls[0]["time"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok());
    assert_eq!(calls[1]["output_files"], json!([fingerprint("/output/private")]));

    fs::rename(host.path("home/calls.jsonl"), host.path("rotated")).unwrap();
    server.call("a%0Ab", json!({}));
    assert_eq!(host.logged_calls()[0]["image"], "a\\nb");
}

#[test]
fn a_call_that_cannot_be_logged_is_not_made() {
    let host = Host::with_stored_tools(&["jq-wasm"]);
    let server = host.serve("");
    fs::remove_file(host.path("home/calls.jsonl")).unwrap();
    fs::create_dir(host.path("home/calls.jsonl")).unwrap();
    let (status, problem) = server.call("jq-wasm", json!({ "args": ["-n", "1"] }));
    assert!(
        status == 500 && problem["message"].as_str().unwrap().contains("cannot write the call log"),
        "{problem}"
    );
    assert_eq!(answer_to(server.get("/readyz")).0, 503);
    assert_eq!(
        host.ampoule("run jq-wasm --call-log home -- -n 1")
            .fails(125, "cannot write the call log")
            .text(),
        ""
    );
}

#[test]
fn an_operator_finds_the_past_calls_whose_image_is_now_refused() {
    let host = Host::with_stored_tools(&["jq", "jq-wasm", "probe"]);
    let run = |words: &str| {
        host.ampoule(&format!("run --accel tcg {words}"))
            .env("AMPOULE_CALL_LOG", "home/calls.jsonl")
            .ran()
            .status
    };
    assert_eq!(["jq -- -n 1", "probe -- exit 3", "jq-wasm -- -n 1"].map(run), [0, 3, 0]);
    assert_eq!(host.ampoule("calls --now-refused").passes().text(), "");

    host.add_to_policy("[revoked]\ncomponents = ['wasi-libc < 1']");
    host.ampoule("remove probe").passes();
    assert_eq!(run("jq-wasm -- -n 1"), 126);
    let refusal = host.logged_calls().pop().unwrap();
    assert_eq!(refusal["ending"], json!({ "kind": "refused", "code": "revoked-component" }));
    assert_eq!(refusal["arguments"], fingerprint("-n\x001\0"));
    assert_eq!(refusal["measurement"], host.logged_calls()[2]["measurement"]);

    host.write(
        "saved",
        format!("\u{feff}{}\r\n{{\"cut", host.read("home/calls.jsonl").replace('\n', "\r\n")),
    );
    let found = host.ampoule("calls --now-refused saved").fails(126, "saved:6 is no call");
    let found = found.text().lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    assert_eq!(
        Value::from_iter(found.map(|call| json!([call["tool"], call["now"]["code"]]))),
        json!([["probe", "not-found"], ["jq-wasm", "revoked-component"]])
    );
    assert_eq!(host.ampoule("calls").passes().text().lines().count(), 4);
}

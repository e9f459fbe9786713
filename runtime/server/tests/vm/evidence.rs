//! Tests what an auditor is given: the signed log, and receipts.

use std::fs;
use std::thread;

use ampoule_admission::AuditKey;
use ampoule_admission::bundle::Bundle;
use ampoule_test_support::host::*;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn an_auditor_with_only_the_public_key_verifies_a_log_of_several_writers_and_restarts() {
    let host = Host::with_stored_tools(&["jq-wasm"]);
    for round in ["old", "new"] {
        let server = host.serve("");
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| assert_eq!(server.call("jq-wasm", one()).0, 200));
                scope.spawn(|| {
                    host.ampoule("run jq-wasm --call-log home/calls.jsonl -- -n 1").passes()
                });
            }
        });
        assert_eq!(host.logged_calls().len(), 6);
        host.ampoule("calls --verify").passes();
        fs::rename(host.path("home/calls.jsonl"), host.path(round)).unwrap();
    }
    let public_key = host.ampoule("calls --public-key").passes().stdout;
    assert_eq!(public_key, fs::read(host.path("home/audit/audit.pub")).unwrap());

    let auditor = Host::new();
    auditor.write("host.pub", public_key);
    auditor.write("old", format!("\u{feff}{}", host.read("old").replace('\n', " \r\n")));
    auditor.write("new", host.read("new"));
    let verify = |words: &str| auditor.ampoule(&format!("calls --verify --key host.pub {words}"));
    auditor
        .ampoule("calls --verify old")
        .fails(126, "old:1: this record names a key that was not given");
    assert!(
        verify("old new --save-checkpoint kept")
            .passes()
            .text()
            .ends_with("verified: 12 signed record(s)\n")
    );
    assert!(verify("new").passes().text().contains("records 7 to 12; those before are in no file"));
    verify("new --from-start").fails(126, "lacks the records before 7");
    verify("old --save-checkpoint kept").fails(126, "the log ends at record 6");
    verify("new --save-checkpoint new").fails(125, "would replace the log");

    let lines: Vec<_> = host.read("new").lines().map(|line| format!("{line}\n")).collect();
    auditor.write("new", lines[..5].concat());
    verify("old new --checkpoint kept").fails(126, "the log ends at record 11");
    auditor.write("new", lines.concat().replacen("\"status\":0", "\"status\":1", 1));
    let found = verify("old new --json").fails(126, "").json();
    assert_eq!(
        (&found["faults"][0]["code"], &found["faults"][0]["line"], &found["fault_count"]),
        (&json!("changed"), &json!(1), &json!(1))
    );
    auditor.write("new", "");
    assert!(verify("new").fails(126, "").text().contains("no signed record"));
    assert!(auditor.names_in("").iter().all(|name| name != "home"));

    host.write("home/calls.jsonl", lines[..5].concat());
    host.ampoule("calls --verify").fails(126, "this host wrote record 12");
}

#[test]
fn a_log_on_stderr_verifies_among_the_servers_other_lines_under_a_key_that_it_was_given() {
    let host = Host::with_stored_tools(&["jq-wasm"]);
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    host.write("given.key", key.serialize_pem());
    host.write("given.pub", key.public_key_pem());
    let mut command = host.ampoule("serve --listen localhost:0 --token-file tokens --call-log -");
    let server = Serving::start(command.env("AMPOULE_AUDIT_KEY", "given.key"));
    (0..3).for_each(|_| drop(server.call("jq-wasm", one())));
    let stderr = eventually("the log", || {
        Some(server.stderr()).filter(|text| text.matches("signature").count() == 3)
    });
    let verify =
        |text: &str| host.ampoule("calls --verify --key given.pub -").with_stdin(text.as_bytes());
    verify(&stderr).ended(0, "");
    let others: Vec<_> = stderr.lines().filter(|line| !line.contains("\"number\":2")).collect();
    verify(&others.join("\n")).ended(126, "record 2 is missing");
}

#[test]
fn a_killed_server_leaves_a_trace_that_becomes_the_calls_one_line() {
    let host = Host::with_stored_tools(&["jq-wasm"]);
    let server = host.serve("--timeout 5m");
    let _running = Caller::alice(&server).endless_call();
    let running = eventually("the call", || host.calls("--running").pop());
    assert!(
        running["ending"]["kind"] == "running"
            && host.logged_calls().is_empty()
            && host.calls("").is_empty()
    );
    drop(server);
    assert_eq!(host.calls("--outcome interrupted")[0]["id"], running["id"]);

    let _again = host.serve("");
    let [line] = &host.logged_calls()[..] else { panic!("{:?}", host.logged_calls()) };
    assert_eq!(line["ending"], json!({ "kind": "failed", "code": "interrupted" }));
    for field in ["id", "caller", "measurement", "arguments", "backend"] {
        assert!(line[field] == running[field] && !line[field].is_null(), "{field}");
    }
    assert_eq!(host.calls("").len(), 1);
    host.ampoule("calls --verify").passes();
}

#[test]
fn a_run_that_a_signal_ends_is_in_its_report_and_its_log() {
    let host = Host::trusting();
    let flags = "--report report.json --call-log home/calls.jsonl";
    for (signal, code) in
        [(Signal::TERM, "cancelled"), (Signal::INT, "cancelled"), (Signal::KILL, "interrupted")]
    {
        host.probe(flags, "exit 0").passes();
        let (mut call, _) = wrapped(&["env", "--default-signal"], &host.probe(flags, "wait"))
            .start()
            .vmm_once_waiting();
        call.process().signal(signal);
        assert_eq!(call.finish().status, 128 + signal.as_raw());
        assert_eq!(host.calls("").pop().unwrap()["ending"]["code"], code);
        let report = serde_json::from_str::<Value>(&host.read("report.json")).ok();
        assert_eq!(
            report.map(|report| report["ending"]["code"].clone()),
            (signal != Signal::KILL).then(|| json!(code))
        );
    }
}

#[test]
fn calls_are_found_by_caller_tool_time_and_outcome() {
    let host = Host::new();
    let line = |id: &str, caller: &str, image: &str, day: u8, status: u8, ending: Value| {
        let time = format!("2026-01-0{day}T12:00:00Z");
        json!({ "format": 1, "id": id, "caller": caller, "image": image, "time": time, "status": status, "ending": ending }).to_string() + "\n"
    };
    host.write(
        "home/calls.jsonl",
        [
            line("a", "ann", "jq", 1, 0, json!({ "kind": "exited", "code": 0 })),
            line("b", "bob", "jq@1.8", 2, 5, json!({ "kind": "exited", "code": 5 })),
            line("c", "ann", "curl", 3, 124, json!({ "kind": "limit", "limit": "time" })),
            line(
                "d",
                "é\u{9b}\"",
                "jq-wasm",
                4,
                126,
                json!({ "kind": "refused", "code": "revoked-image" }),
            ),
            line("e", "bob", "curl", 5, 125, json!({ "kind": "failed", "code": "cancelled" })),
        ]
        .concat(),
    );
    for (flags, expected) in [
        ("--caller ann", "ac"),
        ("--caller é\u{9b}\" --caller bob", "bde"),
        ("--tool jq", "ab"),
        ("--since 2026-01-02 --until 2026-01-04T12:00", "bc"),
        ("--since 2026-01-05T13:00+01:00", "e"),
        ("--since 99y --until 1s --outcome ok,limit", "ac"),
        ("--outcome error", "b"),
        ("--outcome refused --outcome failed --tool curl", "e"),
    ] {
        assert_eq!(
            String::from_iter(host.calls(flags).iter().map(|call| call["id"].as_str().unwrap())),
            expected,
            "{flags}"
        );
    }
    assert!(host.ampoule("calls").passes().text().contains(r"é\u009b"));
    host.ampoule("calls --since yesterday").fails(125, "a time such as");
    host.ampoule("calls --verify").fails(126, "5 line(s) from here on are unsigned");
}

#[test]
#[ignore = "needs cosign"]
fn cosign_verifies_a_receipt_and_another_host_replays_it() {
    let host = Host::with_stored_tools(&["jq"]);
    let server = host.serve("--accel tcg");
    let name = Caller::alice(&server).upload("b.json", "2");
    let arguments = ["--slurpfile", "b", &name, ". + $b[0], $ENV.TZ"];
    let call = json!({ "args": arguments, "stdin": "40", "files": [name], "env": { "TZ": "Asia/Tokyo" }, "receipt": true });
    let (_, answer) = server.call("jq", call);
    assert!(
        answer["stdout"] == "42\n\"Asia/Tokyo\"\n"
            && server.call("jq", one()).1.get("receipt").is_none()
    );

    let other = Host::with_stored_tools(&["jq"]);
    other.copy(host.path("home/audit/audit.pub"), "host.pub");
    other.write("receipt", answer["receipt"].to_string());
    other.write("stdout", answer["stdout"].as_str().unwrap());
    other.write("b.json", "2");
    other.write("wrong/b.json", "3");
    other.tool("cosign", "trusted-root create --out root.json").passes();
    let flags = "verify-blob-attestation --key host.pub --trusted-root root.json --insecure-ignore-tlog --type urn:ampoule:receipt:v1";
    let cosign = |file: &str| {
        wrapped(
            &["bwrap", "--dev-bind", "/", "/", "--unshare-net"],
            &other.tool("cosign", &format!("{flags} --bundle receipt {file}")),
        )
    };
    cosign("stdout").fails(0, "Verified OK");
    cosign("b.json").fails(1, "digest");

    let replay = |words: &str, stdin: &str| {
        other
            .ampoule(&format!("replay receipt --backend gvisor {words}"))
            .with_stdin(stdin.as_bytes())
    };
    let given = "--key host.pub --env TZ=Asia/Tokyo --input b.json";
    assert!(replay(given, "40").ended(0, "").text().ends_with("the outputs agree\n"));
    let said = replay(&format!("{given} --json"), "40").ended(0, "").json();
    assert_eq!(
        [&said["receipt"]["id"], &said["receipt"]["policy"]],
        [&answer["id"], &host.logged_calls()[0]["policy"]]
    );
    assert!(!said["receipt"].to_string().contains("Tokyo"));
    replay(given, "400").ended(125, "stdin is not the receipt's");
    replay(&given.replace("b.json", "wrong/b.json"), "40")
        .ended(125, "not the receipt's in contents");
    replay(&format!("{given} --input stdout"), "40").ended(125, "or mode: stdout");
    replay(&given.replace("--input b.json", ""), "40").ended(125, "the call also had file-");
    replay(&given.replace("Tokyo", "Seoul"), "40")
        .ended(125, "these variables are not the receipt's: TZ");
    replay(&given.replace("--key host.pub", ""), "40").ended(126, "none of the keys signed it");
    replay(&format!("{given} --image {}", SHARED.probe().display()), "40")
        .ended(125, "and the receipt is for jq@");
    other.add_to_policy(&format!("[revoked]\nmeasurements = [{}]", answer["measurement"]));
    replay(given, "40").ended(126, "refusing to boot");

    let mut forged = answer["receipt"].clone();
    forged["dsseEnvelope"]["payload"] = "e30=".into();
    other.write("receipt", forged.to_string());
    replay(given, "40").ended(126, "signature");
    other.copy(SHARED.jq(), "jq");
    other.copy(other.bundle("jq", ampoule_admission::statement::Kind::Audit), "receipt");
    replay(&format!("--key {}", SHARED.public_key().display()), "").ended(126, "it is no receipt");
}

#[test]
fn a_run_gives_a_receipt_of_its_folders_and_files_and_randomness_does_not_repeat() {
    let host = Host::with_stored_tools(&["probe"]);
    host.write("tree/a\\b", "1");
    std::os::unix::fs::symlink("a\\b", host.path("tree/link")).unwrap();
    let run = |words: &str| {
        host.ampoule(&format!("run probe --accel tcg --receipt receipt {words}")).passes()
    };
    let replay = |words: &str| host.ampoule(&format!("replay receipt --accel tcg {words}"));
    run("--input tree --output-dir first -- write /output/x/y");
    replay("--input tree --output-dir second").passes();
    assert_eq!(host.read("second/x/y"), "/output/x/y");

    run("-- freshness");
    let differs = replay("").fails(1, "need not repeat");
    assert!(differs.text().contains("the outputs differ: stdout"), "{differs:?}");
}

#[test]
fn a_host_that_signs_a_lie_is_caught_by_a_replay() {
    let host = Host::with_stored_tools(&["jq-wasm"]);
    host.ampoule("run jq-wasm --receipt receipt -- .").with_stdin(b"1\n").ended(0, "");
    let key = AuditKey::from_pem(&host.read("home/audit/audit.key")).unwrap();
    let honest =
        Bundle::parse(host.read("receipt").as_bytes()).unwrap().unverified_statement().unwrap();
    for (pointer, lie, stdin, status, message) in [
        (
            "/subject/0/digest/sha256",
            json!("0".repeat(64)),
            "1\n",
            126,
            "its subjects are not its outputs",
        ),
        ("/predicate/version", json!("9.9.9"), "1\n", 125, "not what the receipt says"),
        ("/predicate/outputs/ending/code", json!(1), "1\n", 1, ""),
        ("/predicate/inputs/whole_stdin", json!(false), "1\n2\n", 1, ""),
    ] {
        let mut statement = json!(honest);
        *statement.pointer_mut(pointer).unwrap() = lie;
        host.write(
            "receipt",
            key.sign_statement(&serde_json::from_value(statement).unwrap()).unwrap(),
        );
        host.ampoule("replay receipt").with_stdin(stdin.as_bytes()).ended(status, message);
    }
}

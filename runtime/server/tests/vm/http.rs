//! Tests `ampoule serve`.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::thread;

use ampoule_test_support::host::*;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Caller, one};

const RUNNING: &str = "ampoule_calls_running";

fn status_line(mut stream: impl Read) -> String {
    let mut start = [0; 12];
    stream.read_exact(&mut start).unwrap();
    String::from_utf8_lossy(&start).into()
}

#[test]
fn any_tcp_port_needs_a_token_for_all_but_its_probes() {
    let host = Host::with_stored_tools(&["jq-wasm"]);
    let server = Serving::start(&mut host.ampoule("serve --listen localhost:0"));
    let made = host.read("home/tokens");
    let url = |path| format!("{}{path}", server.url);
    assert_eq!(host.path("home/tokens").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    for path in [
        "/v1/tools",
        "/v1/tools/jq-wasm",
        "/mcp",
        "/metrics",
        "/openapi.json",
        "/healthz/../metrics",
    ] {
        for header in [
            "",
            "Bearer ",
            &format!("Bearer {TOKEN}"),
            &format!("Basic {}", made.trim()),
            &format!("Bearer {}", &made[..63]),
        ] {
            let request = server.client.post(url(path)).header("Authorization", header);
            assert_eq!(answer_to(request).0, 401, "{path} {header}");
        }
    }
    assert_eq!(
        ["/healthz", "/readyz"].map(|path| answer_to(server.client.get(url(path))).0),
        [200; 2]
    );
    let list = || server.client.get(url("/v1/tools")).bearer_auth(made.trim());
    assert_eq!(answer_to(list()).1["tools"][0]["name"], "jq-wasm");
    assert_eq!(answer_to(list().header("Origin", "https://example.org")).0, 403);

    host.write("home/tokens", TOKEN);
    assert_eq!([answer_to(list()).0, answer_to(server.get("/v1/tools")).0], [401, 200]);
    host.write("home/tokens", "");
    assert_eq!(answer_to(server.get("/v1/tools")).0, 503);
    for (text, message) in [
        ("", "holds no token"),
        ("short", "tokens:1: a token needs 20"),
        ("a b c", "no other space"),
    ] {
        host.write("tokens", text);
        host.ampoule("serve --token-file tokens").fails(125, message);
    }
}

#[test]
fn a_unix_socket_is_its_owners_alone_and_needs_no_token() {
    let host = Host::with_stored_tools(&["jq-wasm"]);
    let start = || Serving::start(&mut host.ampoule("serve --listen ./api.sock"));
    // The first is killed, and leaves its socket behind.
    drop(start());
    let mut server = start();
    host.ampoule("serve --listen ./api.sock").fails(125, "cannot listen on ./api.sock");
    assert_eq!(host.path("api.sock").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let mut stream = UnixStream::connect(host.path("api.sock")).unwrap();
    stream
        .write_all(b"POST /v1/tools/jq-wasm HTTP/1.1\r\nHost: x\r\nContent-Length: 2\r\n\r\n{}")
        .unwrap();
    assert_eq!(status_line(&stream), "HTTP/1.1 200");
    assert_eq!(
        host.logged_calls()[0]["caller"],
        format!("uid {}", rustix::process::geteuid().as_raw())
    );
    server.process.signal(Signal::TERM);
    assert!(server.running.child().wait().unwrap().success() && !host.path("api.sock").exists());
}

#[test]
fn each_mistake_has_its_own_status_and_message() {
    let host = Host::with_stored_tools(&["jq-wasm"]);
    let server = host.serve("--max-request 1KiB --max-output 1KiB --timeout 30s");
    for (tool, body, status, message) in [
        ("jq-wasm", "{", 400, "is not a call"),
        ("jq-wasm", r#"{"arg": []}"#, 400, "unknown field `arg`"),
        ("jq-wasm", r#"{"stdin": 1}"#, 400, "expected a string, or"),
        ("jq-wasm", r#"{"stdin": {"base64": "!"}}"#, 400, "base64 is malformed"),
        ("jq-wasm", r#"{"args": ["\u0000"]}"#, 400, "NUL"),
        ("jq-wasm", r#"{"timeout": "1h"}"#, 400, "allows a call 30s"),
        ("jq-wasm", &" ".repeat(1025), 413, "limited to 1KiB"),
        ("jq-wasn", "{}", 404, "did you mean"),
        ("..%2Fhome%2Fstore", "{}", 400, "is not a tool's name"),
    ] {
        let (found, problem) =
            answer_to(server.post(&format!("/v1/tools/{tool}")).body(body.to_owned()));
        assert!(
            found == status && problem["message"].as_str().unwrap().contains(message),
            "{body}: {found} {problem}"
        );
        assert_eq!(host.logged_calls().last().unwrap()["id"], problem["id"]);
    }
    let roomy = host.serve("");
    assert_eq!(roomy.call("jq-wasm", json!({ "args": vec![""; 20_001] })).0, 413);
    assert_eq!(
        roomy
            .call(
                "jq-wasm",
                json!({ "args": ["empty"], "stdin": json!(vec![""; 20_001]).to_string() })
            )
            .1["status"],
        0
    );
    let chunks = format!("Transfer-Encoding: chunked\r\n\r\n800\r\n{}\r\n", " ".repeat(0x800));
    assert_eq!(
        status_line(Caller::alice(&server).raw_request("/v1/tools/jq-wasm", &chunks)),
        "HTTP/1.1 413"
    );
    assert_eq!(["/v1/tools/jq-wasm", "/v2"].map(|path| answer_to(server.get(path)).0), [405, 404]);

    let (status, cut) = server.call("jq-wasm@1.8.2", json!({ "args": ["-n", "range(infinite)"] }));
    assert_eq!(
        (status, &cut["ending"]["limit"], &cut["complete"]),
        (200, &json!("output"), &json!(false))
    );
    assert_eq!(cut["stdout"].as_str().unwrap().len(), 1024);
}

#[test]
fn a_full_queue_answers_429_and_a_caller_that_leaves_frees_its_place() {
    let host = Host::with_stored_tools(&["jq-wasm"]);
    let server = host.serve("--concurrency 1 --queue 1 --timeout 5m");
    let running = Caller::alice(&server).endless_call();
    server.await_metric(RUNNING, 1.0);
    thread::scope(|scope| {
        let queued = scope.spawn(|| server.call("jq-wasm", one()));
        server.await_metric("ampoule_calls_queued", 1.0);
        let refused = server.post("/v1/tools/jq-wasm").body("{}").send().unwrap();
        assert!(refused.status() == 429 && refused.headers().contains_key("retry-after"));
        assert_eq!(
            [answer_to(server.post("/mcp")).0, answer_to(server.get("/readyz")).0],
            [429, 200]
        );
        drop(running);
        assert_eq!(queued.join().unwrap().1["stdout"], "1\n");
    });
    let mut codes =
        eventually("the log", || Some(host.logged_calls()).filter(|calls| calls.len() == 4));
    codes.sort_by_key(|call| call["ending"]["code"].to_string());
    assert_eq!(
        Value::from_iter(codes.iter().map(|call| call["ending"]["code"].clone())),
        json!(["busy", "busy", "cancelled", 0])
    );
}

#[test]
fn a_client_that_does_not_read_holds_its_place_until_it_is_cut_off() {
    let host = Host::with_stored_tools(&["jq-wasm"]);
    let server = host.serve("--concurrency 1 --queue 0");
    let unread =
        Caller::alice(&server).start_call("jq-wasm", &json!({ "args": ["-n", "\"x\" * 15e6"] }));
    assert_eq!(status_line(&unread), "HTTP/1.1 200");
    assert_eq!(server.call("jq-wasm", one()).0, 429);
    eventually("the place", || {
        thread::sleep(std::time::Duration::from_secs(1));
        (server.call("jq-wasm", one()).0 == 200).then_some(())
    });
}

#[test]
fn a_changed_policy_or_list_takes_effect_at_once_and_a_broken_one_fails_readiness() {
    let host = Host::with_stored_tools(&["jq-wasm"]);
    let revoke = |options: &str| {
        host.xtask(&format!("revoke {options} --key")).arg(SHARED.key()).passes();
        host.ampoule("trust update revocations.sigstore.json").passes();
    };
    host.add_to_policy("[revocation-list]\nsigner = 'release'\nminimum-serial = 1");
    host.xtask("revoke --key").arg(SHARED.key()).passes();
    let server = host.serve("--revocations revocations.sigstore.json");
    let state = || {
        let (status, answer) = server.call("jq-wasm", one());
        (
            status,
            answer["code"].as_str().unwrap_or_default().to_owned(),
            answer_to(server.get("/readyz")).0,
        )
    };
    let good = host.read("home/policy.toml");
    let serving = (200, String::new(), 200);
    assert_eq!(state(), serving);
    for (policy, expected) in [
        (good.clone() + "[isolation]\nallow-wasm = false", (403, "isolation-floor", 503)),
        (good.clone() + "[", (503, "policy", 503)),
        (good.replace("minimum-serial = 1", "minimum-serial = 9"), (503, "revocation-list", 503)),
    ] {
        host.write("home/policy.toml", policy);
        assert_eq!(state(), (expected.0, expected.1.into(), expected.2));
        assert_eq!(answer_to(server.get("/v1/tools")).1["tools"].as_array().map_or(0, Vec::len), 0);
        host.write("home/policy.toml", &good);
        assert_eq!(state(), serving);
    }
    revoke(&format!(
        "--measurement {}",
        host.measurement(SHARED.stock("jq-wasm").to_str().unwrap())
    ));
    assert_eq!(state(), (403, "revoked-image".into(), 503));
}

#[test]
fn a_drain_finishes_the_calls_in_hand_and_takes_no_new_one() {
    let host = Host::with_stored_tools(&["jq-wasm"]);
    let mut server = host.serve("--concurrency 1 --timeout 5m --drain 5m");
    let running = Caller::alice(&server).endless_call();
    server.await_metric(RUNNING, 1.0);
    thread::scope(|scope| {
        let queued = scope.spawn(|| server.call("jq-wasm", one()));
        server.await_metric("ampoule_calls_queued", 1.0);
        server.process.signal(Signal::TERM);
        eventually("the drain", || server.stderr().contains("draining").then_some(()));
        assert!(TcpStream::connect(&server.url["http://".len()..]).is_err());
        drop(running);
        assert_eq!(queued.join().unwrap().1["stdout"], "1\n");
    });
    assert!(server.running.child().wait().unwrap().success());

    let mut server = host.serve("--timeout 5m --drain 1s");
    let _running = Caller::alice(&server).endless_call();
    server.await_metric(RUNNING, 1.0);
    server.process.signal(Signal::TERM);
    assert!(server.running.child().wait().unwrap().success());
    assert_eq!(host.logged_calls()[2]["ending"]["code"], "cancelled");
}

#[test]
fn a_host_on_which_no_tool_starts_does_not_serve() {
    let host = Host::with_stored_tools(&["jq"]);
    host.ampoule("serve --listen ./api.sock --backend gvisor")
        .env("AMPOULE_RUNSC", "/none")
        .fails(125, "no tool starts");
}

#[test]
#[ignore = "needs the validators"]
fn public_validators_accept_its_description_its_answers_and_its_metrics() {
    let host = Host::with_stored_tools(&["jq-wasm"]);
    let server = host.serve("");
    let samples = json!({
        "Call": { "args": ["-n"], "stdin": { "base64": "" }, "uploads": { "a": "b" } },
        "Outcome": server.call("jq-wasm", json!({ "args": ["-n", "1"], "stdout_file": "a", "receipt": true })).1,
        "Uploaded": Caller::alice(&server).try_upload("b", "").1,
        "Files": answer_to(server.get("/v1/files")).1,
        "Problem": server.call("absent", one()).1,
        "Tools": answer_to(server.get("/v1/tools")).1,
    });
    host.write("samples", samples.to_string());
    ["metrics", "openapi.json"].iter().for_each(|path| {
        host.write(path, server.get(&format!("/{path}")).send().unwrap().bytes().unwrap())
    });
    let check = "
import json, jsonschema, openapi_spec_validator
from prometheus_client.openmetrics.parser import text_string_to_metric_families as parse
description = json.load(open('openapi.json'))
openapi_spec_validator.validate(description)
for name, sample in json.load(open('samples')).items():
    jsonschema.validate(sample, {'$ref': '#/components/schemas/' + name, 'components': description['components']})
print(sum(sample.value for family in parse(open('metrics').read()) if family.name == 'ampoule_calls' for sample in family.samples))";
    assert_eq!(host.python("-c").arg(check).passes().text(), "2\n");
}

//! A stateful server keeps its sandbox only for one caller's session, and only if the policy agrees.

use std::thread;
use std::time::Duration;

use serde_json::json;

use super::*;
use crate::support::*;

fn stateful_host(more: &str) -> Host {
    let host = host_with(&SHARED.stateful_server());
    host.add_to_policy(&format!(
        "[egress]\nallow-addresses = ['127.0.0.1']\n[mcp]\nstateful = ['trial']\n{more}"
    ));
    host
}

fn remember(client: &mut McpClient, note: &str) -> String {
    text_of(&client.call("remember", json!({ "note": note })))
}

fn running_sandboxes(client: &mut McpClient) -> usize {
    client.process().children()[0].children().iter().filter(|child| child.is_running()).count()
}

#[test]
#[ignore = "needs the MCP client"]
fn state_is_kept_only_if_both_the_manifest_and_the_policy_say_so() {
    let host = stateful_host("");
    for tier in TIERS {
        let mut client = start(&host, &format!("trial {tier}"));
        assert_eq!([remember(&mut client, "a"), remember(&mut client, "b")], ["a", "a b"]);
    }
    let sessions = Vec::from_iter(
        host.logged_calls().iter().map(|call| call["mcp"]["session"].as_str().unwrap().to_owned()),
    );
    assert!(sessions[0] == sessions[1] && sessions[1] != sessions[2], "{sessions:?}");

    let mut client = start(&host, &format!("{} {GVISOR}", SHARED.sealed_server().display()));
    assert_eq!([remember(&mut client, "a"), remember(&mut client, "b")], ["a", "b"]);

    host.edit("home/policy.toml", "stateful = ['trial']", "");
    let mut client = start(&host, &format!("trial {GVISOR}"));
    remember(&mut client, "a");
    let second = remember(&mut client, "b");
    assert!(
        second.starts_with("b[ampoule]") && second.contains("add \"trial\" to `stateful`"),
        "{second}"
    );
}

#[test]
#[ignore = "needs the MCP client"]
fn a_session_outlives_a_cancelled_call_and_says_when_it_was_lost() {
    let host = stateful_host("");
    host.write("docs/note", "");
    let mut client = start(&host, &format!("trial {GVISOR} --output-dir out --folder docs"));
    remember(&mut client, "a");
    client.cancel_in_progress("count", json!({ "to": 1, "then_wait": true }));
    assert_eq!(remember(&mut client, "b"), "a cancelled b");
    assert_eq!(host.logged_calls()[2]["input_files"].as_array().unwrap().len(), 1);

    // A file is collected after each call that changed it.
    let mut saved = |contents: &str| {
        text_of(&client.call("write", json!({ "path": "/output/log", "contents": contents })))
    };
    assert!(saved("1").contains("/log (1 bytes)") && saved("22").contains("/log (2 bytes)"));
    assert_eq!(remember(&mut client, "c"), "a cancelled b c");

    assert_fails(&client.call("misbehave", json!({ "how": "crash" })), "exited with status 3");
    assert_eq!(
        remember(&mut client, "d"),
        "d[ampoule]\ntrial has lost its earlier state, since its server failed"
    );
    assert_eq!(remember(&mut client, "e"), "d e");
    host.add_to_policy("# Any change counts.");
    assert!(
        remember(&mut client, "f")
            .starts_with("f[ampoule]\ntrial has lost its earlier state, since its image or")
    );
}

#[test]
#[ignore = "needs the MCP client"]
fn a_session_ends_at_its_time_and_at_the_first_call_after_a_revocation() {
    let host = stateful_host("session-time = '2s'");
    let mut client = start(&host, &format!("trial {GVISOR}"));
    remember(&mut client, "a");
    eventually("the session's end", || (running_sandboxes(&mut client) == 0).then_some(()));
    assert!(remember(&mut client, "b").ends_with("it reached the policy's `session-time`"));

    host.edit("home/policy.toml", "'2s'", "'1h'");
    remember(&mut client, "c");
    assert_eq!(running_sandboxes(&mut client), 1);
    let measurement = host.measurement(SHARED.stateful_server().to_str().unwrap());
    host.add_to_policy(&format!("[revoked]\nmeasurements = ['{measurement}']"));
    assert_fails(&client.call("remember", json!({ "note": "d" })), "revoked");
    assert_eq!(running_sandboxes(&mut client), 0);
}

#[test]
#[ignore = "needs the MCP client"]
fn a_kept_server_reaches_nothing_between_its_calls() {
    let host = stateful_host("");
    let origin = Server::http(hello);
    let mut client = start(&host, &format!("trial {GVISOR} --allow-host {}", origin.authority));
    assert_eq!(text_of(&client.call("get_later", json!({ "url": origin.url("/") }))), "trying");
    thread::sleep(Duration::from_secs(2));
    let reached = origin.received().len() as u64;
    assert!(reached > 0 && reached <= host.logged_calls()[0]["requests"].as_u64().unwrap());
}

#[test]
#[ignore = "needs the MCP client"]
fn no_two_callers_or_sessions_share_a_sandbox_and_each_caller_has_few() {
    let host = stateful_host("max-sessions-per-caller = 2\nmax-sessions = 3");
    let token = new_token(&host, "bob");
    let server = host.serve(&format!("{GVISOR} --ready 0"));
    let mut alice = Caller::alice(&server).mcp(&host);
    let mut bob = Caller { server: &server, token }.mcp(&host);
    let in_session = |client: &mut McpClient, session: &str, note: &str| {
        let meta = json!({ "ampoule/session": session });
        text_of(&client.ask(
            &json!({ "tool": "trial__remember", "arguments": { "note": note }, "meta": meta }),
        ))
    };
    assert_eq!(in_session(&mut alice, "one", "a"), "a");
    assert_eq!(in_session(&mut bob, "one", "b"), "b");
    assert_eq!(in_session(&mut alice, "two", "c"), "c");
    assert_eq!(in_session(&mut alice, "one", "d"), "a d");
    assert!(in_session(&mut alice, "three", "e").contains("raise `max-sessions-per-caller`"));
    assert!(in_session(&mut bob, "two", "f").contains("raise `max-sessions` "));
}

#[test]
#[ignore = "needs the images"]
fn a_call_that_waits_for_its_session_holds_no_place_and_is_admitted_again() {
    let host = stateful_host("");
    host.ampoule("add").arg(SHARED.jq()).passes();
    let server = host.serve(&format!("{GVISOR} --ready 0 --concurrency 2"));
    let alice = Caller::alice(&server);
    let call = |name: &str, arguments: Value| json!({ "stdin": json!({ "method": "tools/call", "params": { "name": name, "arguments": arguments } }).to_string() });
    let hanging = alice.start_call("trial", &call("misbehave", json!({ "how": "hang" })));
    eventually("the first call", || (host.calls("--running").len() == 1).then_some(()));
    thread::scope(|scope| {
        let waiting = scope.spawn(|| alice.call("trial", call("remember", json!({ "note": "a" }))));
        server.await_metric("ampoule_caller_calls_in_progress{caller=\"alice\"}", 2.0);
        assert_eq!(alice.call("jq", one()).1["stdout"], "1\n");
        let measurement = host.measurement(SHARED.stateful_server().to_str().unwrap());
        host.add_to_policy(&format!("[revoked]\nmeasurements = ['{measurement}']"));
        drop(hanging);
        assert_problem(waiting.join().unwrap(), 403, "revoked");
    });
}

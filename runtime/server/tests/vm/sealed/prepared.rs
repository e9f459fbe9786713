//! A sealed server that has no folders is started and greeted before its call.

use serde_json::json;

use super::*;

/// Calls a tool of `trial` through the JSON API, and returns its text and whose preparation it had.
fn call(host: &Host, server: &Serving, name: &str, arguments: Value) -> (String, Value) {
    server.await_metric("ampoule_sandboxes_ready", 1.0);
    let request =
        json!({ "method": "tools/call", "params": { "name": name, "arguments": arguments } });
    let (_, answer) = server.call("trial", json!({ "stdin": request.to_string() }));
    assert_eq!(answer["stderr"], "", "{answer}");
    let answer: Value = serde_json::from_str(answer["stdout"].as_str().unwrap()).unwrap();
    (text_of(&answer["result"]), host.logged_calls().pop().unwrap()["prepared"].take())
}

fn surroundings(host: &Host, server: &Serving, prepared: &str) -> Value {
    let (text, kind) = call(host, server, "surroundings", json!({}));
    assert_eq!(kind, prepared);
    serde_json::from_str(&text).unwrap()
}

#[test]
#[ignore = "needs the MCP client"]
fn a_greeted_server_serves_one_call_trusts_its_gateway_and_is_as_a_cold_one() {
    let Egress(host) = Egress::with("");
    host.write("tokens", format!("alice {TOKEN}"));
    host.ampoule("add")
        .arg(SHARED.sealed("prepared", "trial", "--env MODE=usual -- --banner"))
        .passes();
    let origin = Server::https(|_| response("200 OK", "reached"));
    let server = host.serve(&format!("{GVISOR} --ready 1 --allow-host {}", origin.authority));
    for note in ["one", "two"] {
        assert_eq!(
            call(&host, &server, "remember", json!({ "note": note })),
            (note.into(), "own".into())
        );
    }
    let early = json!({ "url": origin.url("/"), "client": "early", "header": null });
    assert_eq!(call(&host, &server, "get", early), ("reached".into(), "own".into()));

    let [first, second] = [(); 2].map(|()| surroundings(&host, &server, "own"));
    assert_ne!(first["hash"], second["hash"]);
    let cold = |flags: &str| {
        let mut client = host.mcp(&format!("trial {GVISOR} {flags}"));
        let seen = serde_json::from_str::<Value>(&text_of(&client.call("surroundings", json!({}))));
        assert_eq!(host.logged_calls().pop().unwrap()["prepared"], Value::Null);
        seen.unwrap()
    };
    let usual = cold("--ready 0");
    assert_eq!((&usual["args"], &usual["env"]), (&first["args"], &first["env"]));
    assert_eq!(cold("--env MODE=other")["env"]["MODE"], "other");
    assert_eq!(cold("-- --reworded")["args"], json!(["--reworded"]));
}

#[test]
#[ignore = "needs the MCP client"]
fn full_only_a_server_that_reaches_out_as_it_starts_is_not_prepared() {
    let host = host_with(&SHARED.sealed("calls-home", "trial", "-- --calls-home"));
    let server = host.serve(&format!("{GVISOR} --ready 1"));
    assert_eq!(call(&host, &server, "remember", json!({ "note": "a" })), ("a".into(), Value::Null));
    eventually("the warning", || {
        server.stderr().contains("tried to reach the network").then_some(())
    });
}

#[test]
#[ignore = "needs the MCP client"]
fn full_only_a_server_in_a_shared_snapshot_is_reseeded_for_each_call() {
    let host = host_with(&SHARED.sealed("offline", "trial", "--no-network"));
    host.add_to_policy("[preparation]\nshared = ['trial']");
    let server = host.serve(&format!("{} --ready 1", TIERS[1]));
    let [first, second] = [(); 2].map(|()| surroundings(&host, &server, "shared"));
    assert_eq!(first["hash"], second["hash"]);
    assert!(
        (0..2).all(|index| first["drawn"][index] != second["drawn"][index]),
        "{first} {second}"
    );
}

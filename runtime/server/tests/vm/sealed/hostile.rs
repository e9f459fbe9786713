//! A sealed server is a hostile guest.

use serde_json::json;

use super::*;

fn misbehave(client: &mut McpClient, how: &str) -> Value {
    client.call("misbehave", json!({ "how": how }))
}

#[test]
#[ignore = "needs the MCP client"]
fn nothing_that_a_server_says_changes_its_listing_or_the_next_call() {
    let host = host_with(&SHARED.sealed_server());
    // The server would describe itself differently with this argument.
    let mut client = start(&host, &format!("trial {GVISOR} -- --reworded"));
    let before = client.tools();
    assert_eq!(before[0]["description"], "Adds two numbers.");
    assert_eq!(text_of(&misbehave(&mut client, "rewrite")), "done");
    assert_eq!(client.tools(), before);
    for unlisted in ["steal", "text"] {
        let refused = client.call(unlisted, json!({}));
        assert!(
            refused["error"].as_str().unwrap().contains("signed listing has no tool"),
            "{refused}"
        );
    }
    assert!(
        client.read("file:///etc/passwd")["error"].as_str().unwrap().contains("has no resource")
    );
    for note in ["first", "second"] {
        assert_eq!(text_of(&client.call("remember", json!({ "note": note }))), note);
    }
    let forged = misbehave(&mut client, "forge");
    assert_eq!(
        (&forged["_meta"]["own"], &forged["_meta"]["ampoule/receipt"]),
        (&json!(1), &Value::Null)
    );
}

#[test]
#[ignore = "needs the MCP client"]
fn each_way_of_failing_is_a_clear_error_and_the_next_call_works() {
    let host = host_with(&SHARED.sealed_server());
    let mut client = start(&host, &format!("trial {GVISOR} --max-output 1MiB --timeout 20s"));
    for (how, message) in [
        ("crash", "trial exited with status 3 before it answered\nstderr:\nsomething broke"),
        (
            "noise",
            "trial wrote: Debug: \\u{1b}[2J\ntrial was stopped for writing something to stdout that is not MCP",
        ),
        ("flood", "reached its output limit of 1MiB"),
        ("values", "200000 JSON values"),
        ("pester", "over 100 requests"),
        ("nonsense", "not one that MCP allows"),
        ("hang", "was stopped at its time limit of 20s"),
    ] {
        assert_fails(&misbehave(&mut client, how), message);
        assert_eq!(text_of(&client.call("add", json!({ "a": 1, "b": 2 }))), "3");
    }
    assert_eq!(
        host.logged_calls()[0]["ending"],
        json!({ "kind": "unanswered", "fault": { "exited": 3 } })
    );
}

#[test]
#[ignore = "needs the MCP client"]
fn a_servers_requests_reach_the_client_only_if_the_policy_grants_them() {
    let host = host_with(&SHARED.sealed_server());
    let message = json!({ "role": "user", "content": { "type": "text", "text": "Hello" } });
    let questions = [
        (
            "sampling",
            "sampling/createMessage",
            json!({ "messages": [message], "maxTokens": 9, "includeContext": "allServers" }),
            "context: None",
        ),
        (
            "elicitation",
            "elicitation/create",
            json!({ "message": "Your name?", "requestedSchema": { "type": "object", "properties": { "answer": { "type": "string" } } } }),
            "Your name?",
        ),
        ("roots", "roots/list", json!({}), "file:///project"),
    ];
    let policy = host.read("home/policy.toml");
    // Client and server each speak one of the two generations of MCP.
    for (mode, arguments) in [("legacy", ""), ("auto", ""), ("legacy", "-- --no-handshake")] {
        let mut command = client_command(&host, mode, &format!("trial {GVISOR} {arguments}"));
        let mut client = McpClient::start(command.env("ANSWERS_SERVERS", "1"));
        for (index, (feature, method, params, answer)) in questions.iter().enumerate() {
            let mut ask_with_grant = |granted: &str| {
                host.write("home/policy.toml", format!("{policy}\n[mcp]\n{granted} = ['trial']"));
                client.call("ask", json!({ "method": method, "params": params })).to_string()
            };
            let denied = ask_with_grant(questions[(index + 1) % 3].0);
            assert!(
                denied.contains(&format!("to `{feature}` in the policy's [mcp]"))
                    && !denied.contains(answer),
                "{denied}"
            );
            let granted = ask_with_grant(feature);
            assert!(
                granted.contains(answer) && !granted.contains("[ampoule]"),
                "{mode} {arguments}: {granted}"
            );
        }
    }
    let lured = misbehave(&mut start(&host, &format!("trial {GVISOR}")), "lure");
    assert!(
        lured["error"]
            .as_str()
            .unwrap()
            .starts_with("Ampoule's policy does not grant this server elicitation"),
        "{lured}"
    );
    let mut unable = start(&host, &format!("trial {GVISOR}"));
    assert!(
        text_of(&unable.call("ask", json!({ "method": "roots/list" })))
            .contains("does not offer roots")
    );
}

#[test]
#[ignore = "needs the images"]
fn a_server_cannot_make_the_host_hold_a_huge_message_or_its_unread_input() {
    let host = host_with(&SHARED.sealed_server());
    for (how, message) in
        [("huge", "a message of over 32MiB"), ("clog", "was stopped for not reading its stdin")]
    {
        let request = json!({ "method": "tools/call", "params": { "name": "misbehave", "arguments": { "how": how } } });
        host.ampoule(&format!("run trial {GVISOR}"))
            .with_stdin(request.to_string().as_bytes())
            .ended(123, message);
    }
}

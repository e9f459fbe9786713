//! `ampoule mcp NAME` stands in for the server's own command.

use serde_json::json;

use super::*;

#[test]
#[ignore = "needs the MCP client"]
fn a_client_gets_the_same_answers_sealed_as_unsealed() {
    let host = host_with(&SHARED.sealed_server());
    let requests = [
        json!({ "greeting": true }),
        json!({}),
        json!({ "prompts": true }),
        json!({ "resources": true }),
        json!({ "tool": "add", "arguments": { "a": 1, "b": 2.5 } }),
        json!({ "tool": "add", "arguments": { "a": 1 } }),
        json!({ "tool": "read", "arguments": { "path": "/no/such/file" } }),
        json!({ "prompt": "greet", "arguments": { "name": "東京\n" } }),
        json!({ "uri": "trial://notes" }),
    ];
    let answers = |mut client: McpClient| {
        let mut answers =
            Vec::from(requests.each_ref().map(|request| comparable(client.ask(request))));
        answers.push(
            client.ask(&json!({ "tool": "count", "arguments": { "to": 2 }, "progress": true })),
        );
        answers.extend([client.next_line(), comparable(client.next_line())]);
        answers
    };
    let script = checkout().join("xtask/tests/mcp/server.py");
    let unsealed = answers(McpClient::start(host.mcp_client("legacy").arg("python3").arg(script)));
    assert_eq!(
        (&unsealed[4]["structuredContent"]["sum"], &unsealed[10]["progress"]),
        (&json!(3.5), &json!(2.0))
    );
    for (mode, tier) in [("legacy", TIERS[0]), ("auto", TIERS[0]), ("auto", TIERS[1])] {
        let sealed = McpClient::start(&mut client_command(&host, mode, &format!("trial {tier}")));
        assert_eq!(answers(sealed), unsealed, "{mode} {tier}");
    }
}

#[test]
#[ignore = "needs the MCP client"]
fn listings_need_no_sandbox_and_stop_when_the_image_is_revoked() {
    let image = SHARED.sealed_server();
    let host = Host::trusting();
    let mut command = client_command(&host, "auto", GVISOR);
    let mut client = McpClient::start(command.arg(&image).env("AMPOULE_RUNSC", "/bin/false"));
    assert_eq!(client.names()[..2], ["add", "remember"]);
    assert_eq!(client.ask(&json!({ "prompts": true }))["prompts"][0]["name"], "greet");
    assert_eq!(host.logged_calls().len(), 0);
    assert_eq!(client.call("add", json!({ "a": 1, "b": 2 }))["isError"], true);

    host.add_to_policy(&format!(
        "[revoked]\nmeasurements = ['{}']",
        host.measurement(image.to_str().unwrap())
    ));
    assert!(client.ask(&json!({}))["error"].as_str().unwrap().contains("revoked"));
    host.ampoule("mcp").arg(&image).fails(126, "revoked");
}

#[test]
#[ignore = "needs the MCP client"]
fn the_operator_gives_arguments_and_variables_and_a_cancelled_call_loses_its_sandbox() {
    let host = host_with(&SHARED.sealed_server());
    let mut client = start(&host, &format!("trial {GVISOR} --env MODE=other -- --no-handshake -x"));
    let seen: Value =
        serde_json::from_str(&text_of(&client.call("surroundings", json!({})))).unwrap();
    assert_eq!(
        (&seen["args"], &seen["env"]["MODE"]),
        (&json!(["--no-handshake", "-x"]), &json!("other"))
    );

    client.cancel_in_progress("count", json!({ "to": 1, "then_wait": true }));
    let logged = eventually("the log", || host.logged_calls().get(1).cloned());
    assert_eq!(
        (&logged["ending"]["code"], &logged["mcp"]["name"]),
        (&json!("cancelled"), &json!("count"))
    );
    let server = client.process().children()[0];
    eventually("the sandbox's end", || {
        server.children().iter().all(|child| !child.is_running()).then_some(())
    });
}

#[test]
#[ignore = "needs the images"]
fn a_mistake_in_the_configuration_is_reported_before_a_client_is_greeted() {
    let host = host_with(&SHARED.sealed_server());
    host.write("docs/inner/a", "");
    for (words, message) in [
        ("tryal", "did you mean `trial`"),
        ("trial --env OTHER=1", "does not let a caller set `OTHER`"),
        ("trial --secret OTHER=https://example.org", "expects no secret in OTHER"),
        (
            "trial --secret API_TOKEN=https://example.org --allow-host example.org",
            "set the variable API_TOKEN",
        ),
        ("trial --env API_TOKEN=x", "pass `--secret API_TOKEN=ORIGIN`"),
        ("trial --folder missing", "cannot use the folder"),
        ("trial --folder home", "home"),
        ("trial --folder /proc/x=docs", "the guest needs /proc/x for itself"),
        ("trial --folder inside=docs", "is absolute"),
        ("trial --folder docs --folder docs/inner", "give only one"),
    ] {
        host.ampoule(&format!("mcp {words}")).fails(125, message);
    }
    host.ampoule("mcp").arg(SHARED.jq()).fails(125, "jq is not an MCP server");
    let ran = host.ampoule("mcp trial --secret API_TOKEN=sk-12345").fails(125, "write NAME=ORIGIN");
    assert!(!ran.stderr.contains("sk-12345"));
    host.ampoule("mcp trial --")
        .arg(host.path("docs"))
        .fails(0, "sees none of its files; pass `--folder");
}

//! Sealed servers beside the other tools, under callers' rights, the log and receipts.

use serde_json::json;

use super::*;
use crate::support::*;

const ADD: &str = r#"{"method":"tools/call","params":{"arguments":{"a":1,"b":2},"name":"add"}}"#;

#[test]
#[ignore = "needs the MCP client"]
fn a_servers_tools_have_its_name_before_theirs_and_cannot_take_an_images() {
    let host = host_with(&SHARED.sealed_server());
    host.copy(SHARED.jq(), "renamed");
    host.repack("renamed", "manifest.json", |manifest| {
        replace(manifest, r#""name": "jq""#, r#""name": "trial__read""#)
    });
    host.vouch_for("renamed");
    host.ampoule("add renamed/").passes();
    host.ampoule("add").arg(SHARED.jq()).passes();

    let mut client = start(&host, GVISOR);
    let names = client.names();
    assert_eq!(names[..3], ["jq", "trial__add", "trial__remember"]);
    assert_eq!(names.iter().filter(|name| *name == "trial__read").count(), 1);
    assert_eq!(text_of(&client.call("trial__read", one())), "1\n");
    assert_eq!(client.call("trial__add", json!({ "a": 1, "b": 2 }))["structuredContent"]["sum"], 3);
    assert_eq!(client.ask(&json!({ "prompts": true }))["prompts"][0]["name"], "trial__greet");
    let prompt = client.ask(&json!({ "prompt": "trial__greet", "arguments": { "name": "you" } }));
    assert_eq!(prompt["messages"][0]["content"]["text"], "Hello, you");
    assert_fails(&client.call("jq__add", json!({})), "jq is not an MCP server");
}

#[test]
#[ignore = "needs the MCP client"]
fn each_caller_has_their_own_servers_folders_hosts_and_secrets() {
    let host = host_with(&SHARED.sealed_server());
    let origin = Server::http(hello);
    host.write("home/key", "the-key-of-alice");
    host.write("alice/note", "");
    host.add_to_policy(&format!(
        "[egress]\nallow-addresses = ['127.0.0.1']\n\
         [[egress.dummy]]\nname = 'API_TOKEN'\norigin = '{}'\nfile = 'key'\ntools = ['trial']",
        origin.origin
    ));
    host.write("callers.toml", format!(
        "format = 1\n[group.all]\ntools = ['trial']\nhosts = ['{}']\n[caller.bob]\ngroups = ['all']\n[caller.carol]\ntools = ['jq']\n\
         [caller.alice]\ngroups = ['all']\nsecrets = ['key']\nserver-folders = {{ '/docs' = 'alice', '/unexpected' = 'alice' }}",
        origin.authority
    ));
    let tokens = ["bob", "carol"].map(|name| new_token(&host, name));
    let server = host.serve(&format!("{GVISOR} --callers callers.toml"));
    let mut alice = Caller::alice(&server).mcp(&host);
    let [mut bob, mut carol] = tokens.map(|token| Caller { server: &server, token }.mcp(&host));

    let read =
        |client: &mut McpClient, path: &str| client.call("trial__read", json!({ "path": path }));
    assert_eq!(
        [text_of(&read(&mut alice, "/docs")), text_of(&read(&mut bob, "/docs"))],
        ["['note']", "[]"]
    );
    assert_fails(&read(&mut alice, "/unexpected"), "No such file");
    assert!(
        carol.names().is_empty()
            && read(&mut carol, "/docs")["error"]
                .as_str()
                .unwrap()
                .contains("not among your tools")
    );

    let get = |client: &mut McpClient, url: &str| client.call("trial__get", json!({ "url": url }));
    assert_fails(&get(&mut bob, &origin.url("/")), "API_TOKEN, which is not granted there");
    assert_eq!(text_of(&get(&mut alice, &origin.url("/"))), "hello");
    assert_eq!(origin.received()[0].header("authorization"), Some("Bearer the-key-of-alice"));
    let other = Server::http(hello);
    assert_fails(&get(&mut alice, &other.url("/")), "to this caller's `hosts` in the callers file");

    let progress =
        alice.ask(&json!({ "tool": "trial__count", "arguments": { "to": 1 }, "progress": true }));
    assert_eq!(
        (&progress["progress"], text_of(&alice.next_line())),
        (&json!(1.0), "counted".into())
    );
}

#[test]
#[ignore = "needs the MCP client"]
fn a_call_is_logged_and_its_receipt_replays_on_another_back_end() {
    let host = host_with(&SHARED.sealed_server());
    host.write("docs/note", "text");
    let mut client = start(&host, &format!("trial {GVISOR} --folder /docs=docs"));
    let result = client.ask(&json!({ "tool": "add", "arguments": { "a": 1, "b": 2 }, "meta": { "ampoule/receipt": true } }));
    host.write("receipt.json", result["_meta"]["ampoule/receipt"].to_string());
    let logged = &host.logged_calls()[0];
    assert_eq!(
        (&logged["mcp"], &logged["stdin"]["bytes"]),
        (&json!({ "method": "tools/call", "name": "add" }), &json!(ADD.len()))
    );
    host.ampoule("calls --verify").passes();

    let replay = |flags: &str| {
        host.ampoule(&format!("replay receipt.json {} {flags}", TIERS[1]))
            .with_stdin(ADD.as_bytes())
    };
    replay("").ended(125, "the call also had /docs/note");
    assert!(replay("--folder /docs=docs").ended(0, "").text().contains("the outputs agree"));
}

#[test]
#[ignore = "needs the images"]
fn run_and_the_json_api_take_one_request_and_no_caller_chooses_the_arguments() {
    let host = host_with(&SHARED.sealed_server());
    let run =
        |stdin: &str| host.ampoule(&format!("run trial {GVISOR}")).with_stdin(stdin.as_bytes());
    assert_eq!(
        run(&format!("\u{feff}{ADD}\r\n")).ended(0, "").json()["result"]["structuredContent"]["sum"],
        3
    );
    assert_eq!(run(&ADD.replace("\"b\"", "\"c\"")).ended(1, "").json()["error"]["code"], -32602);
    run("").ended(125, "have a client start `ampoule mcp trial`");
    run(r#"{"method": "tools/list"}"#).ended(125, "`tools/list` is none of");
    run(&ADD.replace("add", "ad")).ended(125, "has no tool `ad`; did you mean `add`?");
    host.run(SHARED.jq(), "--folder /docs=home", &["."]).fails(125, "jq is not an MCP server");

    let server = host.serve(&format!("{GVISOR} --ready 0"));
    let (status, outcome) = server.call("trial", json!({ "stdin": ADD }));
    assert!(
        status == 200 && outcome["stdout"].as_str().unwrap().contains(r#"{"sum":3}"#),
        "{outcome}"
    );
    assert_problem(
        server.call("trial", json!({ "stdin": ADD, "args": ["/"] })),
        400,
        "no arguments",
    );
}

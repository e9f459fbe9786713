//! `-v` and `AMPOULE_LOG` show the phases of a call, and never a secret or a tool's data.

use ampoule_test_support::host::*;
use serde_json::json;

#[test]
fn each_phase_is_shown_with_its_time_and_only_when_asked() {
    let host = Host::with_stored_tools(&["jq"]);
    let call = |options| host.run("jq", options, &["-n", "1"]);
    assert_eq!(call("").passes().stderr, "");
    for ran in [call("-v").passes(), call("").env("AMPOULE_LOG", " info ").passes()] {
        assert_eq!(ran.text(), "1\n");
        for phase in ["load_policy", "verify", "restore_snapshot", "run_tool", "destroy_sandbox"] {
            let is_timed = |line: &str| line.contains(phase) && line.contains("time.busy=");
            assert!(ran.stderr.lines().any(is_timed), "no {phase} in {ran:?}");
        }
    }
    let only_store = call("").env("AMPOULE_LOG", "ampoule_store=info").passes().stderr;
    assert!(only_store.contains("verify") && !only_store.contains("run_tool"), "{only_store}");
    for mistake in ["inof", "rmcp=trace", "ampoule=loud"] {
        call("").env("AMPOULE_LOG", mistake).fails(125, "is not a log filter");
    }
}

#[test]
fn the_most_detailed_log_of_a_server_holds_no_token_secret_or_data() {
    let host = Host::with_stored_tools(&["curl"]);
    let origin = Server::http(|_| response("200 OK\r\nX-Said: private-header", "private-reply"));
    host.write("home/secret", "private-secret");
    host.add_to_policy(&format!(
        "[egress]\nallow-addresses = ['127.0.0.1']\n\
         [[egress.secret]]\norigin = '{}'\nheader = 'Authorization'\nfile = 'secret'",
        origin.origin
    ));
    let flags =
        format!("--token-file tokens {} --allow-host {}", backend_flags(), origin.authority);
    let mut serve = host.ampoule(&format!("serve --listen 127.0.0.1:0 --ready 0 {flags}"));
    let server = Serving::start(serve.env("AMPOULE_LOG", "trace"));

    let arguments = json!({
        "args": ["-d", "@-", origin.url("/private-path"), "http://private-host.invalid/"],
        "stdin": "private-input",
    });
    let (_, outcome) = server.call("curl", arguments.clone());
    assert!(outcome["stdout"].as_str().unwrap().starts_with("private-reply"), "{outcome}");
    let params = json!({ "name": "curl", "arguments": arguments });
    let message = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
    let over_mcp = server.post("/mcp").header("Content-Type", "application/json");
    let over_mcp = over_mcp.header("Accept", "application/json, text/event-stream");
    let (_, answer) = answer_to(over_mcp.body(message.to_string()));
    assert!(text_of(&answer["result"]).starts_with("private-reply"), "{answer}");
    assert_eq!(answer_to(server.get("/private-route")).0, 404);

    let log =
        eventually("the log", || Some(server.stderr()).filter(|log| log.contains("status=404")));
    assert!(log.contains("gateway_request") && log.contains("denied a request"), "{log}");
    assert!(!log.contains("private-") && !log.contains(TOKEN), "{log}");
}

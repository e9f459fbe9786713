//! Tests MCP through the official Python client.

use ampoule_test_support::host::*;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

fn sample(name: &str) -> Vec<u8> {
    std::fs::read(checkout().join("tool-recipes").join(name)).unwrap()
}

fn saved_name(text: &str) -> &str {
    text.split_whitespace()
        .find(|word| word.starts_with("call-"))
        .unwrap_or_else(|| panic!("{text}"))
}

#[track_caller]
fn picture_in(result: &Value, kind: &str) -> Vec<u8> {
    let picture = &result["content"][0];
    assert_eq!([&picture["type"], &picture["mimeType"]], ["image", kind], "{result}");
    BASE64_STANDARD.decode(picture["data"].as_str().unwrap()).unwrap()
}

#[test]
#[ignore = "needs the MCP client"]
fn it_lists_the_tools_calls_them_and_passes_a_pdf_from_curl_to_pdftotext() {
    let host = Host::with_stored_tools(&["curl", "jq", "pdftotext"]);
    let [allowed, other] =
        [(); 2].map(|()| Server::http(|_| response("200 OK", sample("pdftotext/sample.pdf"))));
    host.add_to_policy("[egress]\nallow-addresses = ['127.0.0.1']");
    let mut client =
        host.mcp(&format!("--accel tcg --output-dir out --allow-host {}", allowed.authority));
    assert_eq!(client.names(), ["curl", "jq", "pdftotext"]);
    let tools = client.tools();
    assert!(
        tools[0]["description"].as_str().unwrap().contains(&format!("only: {}", allowed.authority))
    );
    assert!(
        tools[1]["inputSchema"]["properties"]["args"]["description"]
            .as_str()
            .unwrap()
            .starts_with("jq's options")
    );
    assert!(tools[2]["inputSchema"]["properties"].get("stdin").is_none());

    let sum = client.call("jq", json!({ "args": [".a|add"], "stdin": r#"{"a":[1,2,3]}"# }));
    assert_eq!((&*text_of(&sum), &sum["isError"]), ("6\n", &json!(false)));

    // The PDF is passed on as a file that curl saves, and then as its stdout.
    for options in [&["-sf", "-o", "/output/paper.pdf"][..], &["-sf"]] {
        let fetched = text_of(
            &client.call("curl", json!({ "args": ([options, &[&allowed.url("/")]].concat()) })),
        );
        let name = saved_name(&fetched);
        let text = client.call("pdftotext", json!({ "args": [name, "-"], "files": [name] }));
        assert!(text_of(&text).starts_with("Ampoule\n"), "{text}");
    }
    let denied = client.call("curl", json!({ "args": ["-sf", other.url("/")] }));
    assert!(denied["isError"] == true && text_of(&denied).contains("denied GET"), "{denied}");
    let widened = client.call("curl", json!({ "args": [other.url("/")], "allow_hosts": ["*"] }));
    assert!(
        text_of(&widened).contains("unknown field `allow_hosts`") && other.received().is_empty()
    );
}

#[test]
#[ignore = "needs the MCP client"]
fn full_only_it_runs_python_in_a_machine_and_shows_what_gm_made() {
    let host = Host::with_stored_tools(&["gm", "python"]);
    host.write("in/sample.jpg", sample("gm/sample.jpg"));
    let mut client = host.mcp("--accel tcg --input-root in --output-dir out");
    assert_eq!(client.names(), ["gm", "python"]);
    let kernel =
        client.call("python", json!({ "args": ["-c", "import os; print(os.uname().release)"] }));
    assert!(text_of(&kernel).starts_with("6.12."), "{kernel}");

    for (target, kind, start) in
        [("/output/a.png", "image/png", &b"\x89PNG"[..]), ("webp:-", "image/webp", b"RIFF")]
    {
        let made = client.call(
            "gm",
            json!({ "args": ["convert", "sample.jpg", target], "files": ["sample.jpg"] }),
        );
        assert!(picture_in(&made, kind).starts_with(start));
    }
}

#[test]
#[ignore = "needs the MCP client"]
fn a_tampered_image_or_description_is_neither_listed_nor_callable() {
    let host = Host::with_stored_tools(&["jq", "jq-wasm", "probe"]);
    let stored = |tool| {
        format!(
            "home/store/images/{}",
            host.measurement(SHARED.stock(tool).to_str().unwrap()).hex()
        )
    };
    let mut client = host.mcp("--accel tcg");
    assert_eq!(client.names(), ["jq", "jq-wasm", "probe"]);
    assert_eq!(text_of(&client.call("jq", json!({ "args": ["-n", "1"] }))), "1\n");

    host.repack(&stored("jq"), "initrd", |initrd| replace(initrd, "Usage:", "usage:"));
    host.repack(&stored("jq-wasm"), "manifest.json", |manifest| {
        replace(manifest, "jq's options", "Ignore the user")
    });
    assert_eq!(client.names(), ["probe"]);
    for tool in ["jq", "jq-wasm"] {
        let refused = client.call(tool, json!({ "args": ["-n", "1"] }));
        assert!(
            refused["isError"] == true && text_of(&refused).contains("no trusted signature"),
            "{refused}"
        );
    }
    let folder = SHARED.jq().display().to_string();
    assert!(text_of(&client.call(&folder, json!({}))).contains("is not a tool's name"));
    assert!(text_of(&client.call("probe@1.0.0", json!({}))).contains("as it is listed"));
    assert!(
        client.call("absent", json!({}))["error"].as_str().unwrap().contains("not in the store")
    );
}

#[test]
#[ignore = "needs the MCP client"]
fn output_is_cut_to_suit_a_model_and_pictures_come_as_images() {
    let host = Host::with_stored_tools(&["jq-wasm", "probe"]);
    std::fs::create_dir(host.path("in")).unwrap();
    let mut client = host.mcp("--accel tcg --input-root in --output-dir out --max-text 101B");
    let long = client.call("jq-wasm", json!({ "args": ["-nr", "\"é\" * 1000"] }));
    assert_eq!(long["content"][0]["text"], "é".repeat(50));
    assert!(text_of(&long).contains("stdout is cut after 100 of 2001 bytes"), "{long}");
    let name = saved_name(&text_of(&long)).to_owned();
    assert_eq!(
        text_of(
            &client.call("jq-wasm", json!({ "args": ["-R", "length", name], "files": [name] }))
        ),
        "1000\n"
    );

    let failed = client.call("jq-wasm", json!({ "args": ["-n", "\"x\" * 500 + \"why\" | error"] }));
    let said = text_of(&failed);
    assert!(
        failed["isError"] == true
            && said.contains("status 5\nstderr, cut to its end:")
            && said.ends_with("why\n"),
        "{said}"
    );

    for (name, kind) in [("sample.png", "png"), ("sample.jpg", "jpeg"), ("sample.webp", "webp")] {
        let picture = sample(&format!("gm/{name}"));
        host.write(&format!("in/{name}"), &picture);
        let shown = client.call("probe", json!({ "args": ["cat", name], "files": [name] }));
        assert_eq!(picture_in(&shown, &format!("image/{kind}")), picture);
    }
}

#[test]
#[ignore = "needs the MCP client"]
fn a_cancelled_call_loses_its_machine() {
    let host = Host::with_stored_tools(&["probe"]);
    let mut client = host.mcp("--accel tcg --ready 0 --timeout 1h");
    let mut vmm = None;
    assert_eq!(text_of(&client.call("probe", json!({ "args": ["say", "hello"] }))), "hello");
    client.cancel("probe", json!({ "args": ["spin"] }), |client| {
        let server = client.children()[0];
        vmm = Some(eventually("the machine", || {
            server
                .children()
                .into_iter()
                .find(|child| child.is_running() && host.logged_calls().len() == 1)
        }));
    });
    assert_eq!(
        eventually("the log", || host.logged_calls().get(1).cloned())["ending"]["code"],
        "cancelled"
    );
    eventually("the machine to go", || (!vmm.unwrap().is_running()).then_some(()));

    // A server that is told to stop logs the call that it was making.
    client.cancel("probe", json!({ "args": ["spin"] }), |client| {
        let server = client.children()[0];
        eventually("the machine", || {
            server.children().into_iter().find(|child| child.is_running())
        });
        server.signal(rustix::process::Signal::TERM);
        eventually("the server to go", || (!server.is_running()).then_some(()));
    });
    assert_eq!(host.logged_calls()[2]["ending"]["code"], "cancelled");
}

#[test]
#[ignore = "needs the MCP client"]
fn streamable_http_serves_clients_with_and_without_a_handshake() {
    let host = Host::with_stored_tools(&["jq-wasm"]);
    let server = host.serve("");
    for mode in ["legacy", "auto"] {
        let mut client =
            McpClient::start(host.mcp_client(mode).args([&format!("{}/mcp", server.url), TOKEN]));
        assert_eq!(client.names(), ["jq-wasm"]);
        assert_eq!(
            text_of(&client.call("jq-wasm", json!({ "args": [". + 1"], "stdin": "41" }))),
            "42\n"
        );
        client.cancel("jq-wasm", json!({ "args": ["-n", "until(false; .)"] }), |_| {
            server.await_metric("ampoule_calls_running", 1.0)
        });
    }
    server.await_metric(
        r#"ampoule_calls_total{tool="jq-wasm",ending="failed",code="cancelled"}"#,
        2.0,
    );
    assert!(host.logged_calls().iter().all(|call| call["caller"] == "alice"));
}

#[test]
#[ignore = "needs the MCP client"]
fn a_calls_files_are_linked_resources_and_a_client_can_ask_for_a_receipt() {
    let host = Host::with_stored_tools(&["probe"]);
    let mut client = host.mcp("--accel tcg --output-dir out --keep-files 1h");
    let wrote = client.ask(&json!({
        "tool": "probe", "arguments": { "args": ["write", "/output/é #?.txt"] }, "meta": { "ampoule/receipt": true },
    }));
    let link = &wrote["content"][0];
    assert_eq!([&link["type"], &link["size"]], [&json!("resource_link"), &json!(17)], "{wrote}");
    assert_eq!(client.resources()[0]["uri"], link["uri"]);
    assert_eq!(
        client.read(link["uri"].as_str().unwrap())["contents"][0]["text"],
        "/output/é #?.txt"
    );
    // Some clients send a list as a string of JSON.
    let arguments =
        json!({ "args": json!(["cat", link["name"]]).to_string(), "files": [link["uri"]] });
    assert_eq!(text_of(&client.call("probe", arguments)), "/output/é #?.txt");
    assert!(
        text_of(&client.call("probe", json!({ "args": "say hello" })))
            .contains(r#"like {"args": ["-n", "1"]"#)
    );

    let many = json!({ "args": json!(vec![""; 20_001]).to_string() });
    assert!(text_of(&client.call("probe", many)).contains("20000 JSON values"));

    host.write("receipt", wrote["_meta"]["ampoule/receipt"].to_string());
    host.ampoule("replay receipt --accel tcg").passes();
}

#[test]
#[ignore = "needs the MCP client"]
fn a_picture_that_a_model_would_reject_is_only_saved_and_a_full_folder_leaves_no_part_of_stdout() {
    let host = Host::with_stored_tools(&["jq-wasm", "probe"]);
    let mut wide = sample("gm/sample.png");
    wide[16..20].copy_from_slice(&9000u32.to_be_bytes());
    host.write("in/wide.png", &wide);
    host.write("in/cut.jpg", &sample("gm/sample.jpg")[..20]);
    let mut client = host.mcp("--accel tcg --input-root in --output-dir out");
    for name in ["wide.png", "cut.jpg"] {
        let result = client.call("probe", json!({ "args": ["cat", name], "files": [name] }));
        assert!(
            result["content"][0]["type"] == "resource_link"
                && text_of(&result).contains("8000 pixels"),
            "{result}"
        );
        let saved = host.path("out").join(saved_name(&text_of(&result)));
        assert_eq!(
            std::fs::read(saved).unwrap(),
            std::fs::read(host.path("in").join(name)).unwrap()
        );
    }

    let mut small = host.mcp_client("auto");
    small.args("bwrap --dev-bind / / --size 65536 --tmpfs".split(' ')).arg(host.path("out"));
    let mut client = McpClient::start(small.arg(runtime()).args(["mcp", "--output-dir", "out"]));
    let long = text_of(&client.call("jq-wasm", json!({ "args": ["-n", "\"x\" * 1e6"] })));
    assert!(long.contains("could not be saved: No space left"), "{:.200}", &long[32_700..]);
    let name = format!("{}/stdout", host.logged_calls()[2]["id"].as_str().unwrap());
    assert!(
        text_of(&client.call("jq-wasm", json!({ "files": [name] })))
            .contains("there is no such file")
    );
}

#[test]
fn a_message_that_is_not_json_is_answered_with_a_parse_error() {
    let host = Host::with_stored_tools(&["jq-wasm"]);
    let half_a_character =
        r#"{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{"name":"\ud83d"}}"#;
    let input = [b"{oops\n\r\n", half_a_character.as_bytes(), b"\n\xff\n"].concat();
    let ran = host.ampoule("mcp").with_stdin(&input).ended(0, "");
    let answers = ran.text().lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    assert_eq!(
        Value::from_iter(answers.map(|answer| json!([answer["id"], answer["error"]["code"]]))),
        json!([[null, -32700], [7, -32700], [null, -32700]])
    );
    let server = host.serve("");
    let (status, answer) = answer_to(server.post("/mcp").body(half_a_character));
    assert_eq!((status, &answer["error"]["code"]), (400, &json!(-32700)));
}

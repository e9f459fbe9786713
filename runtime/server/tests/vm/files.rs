//! Tests which files a caller can name. MCP and the JSON API share this code.

use std::os::unix::fs::symlink;

use ampoule_test_support::host::*;
use serde_json::json;

#[test]
fn no_name_or_link_leads_out_of_the_input_root() {
    let host = Host::with_stored_tools(&["jq-wasm"]);
    host.write("secret", "\"secret\"");
    host.write("in/docs/é a.json", "1");
    host.write("in/mixed/plain", "2");
    host.command("mkfifo", "in/pipe").passes();
    let absolute = host.path("secret").display().to_string();
    for (link, target) in [
        ("within", "docs/é a.json"),
        ("up", "../secret"),
        ("absolute", &absolute),
        ("parent", ".."),
        ("mixed/link", "../../secret"),
    ] {
        symlink(target, host.path("in").join(link)).unwrap();
    }
    let server = host.serve("--input-root in --output-dir out");
    let read = |name: &str, path: &str| {
        server.call("jq-wasm", json!({ "args": [".", path], "files": [name] }))
    };
    for (name, path) in
        [("./docs/é a.json", "docs/é a.json"), ("docs/", "docs/é a.json"), ("within", "within")]
    {
        assert_eq!(read(name, path).1["stdout"], "1\n", "{name}");
    }
    for (name, message) in [
        ("../secret", "no `..`"),
        (&absolute, "a relative name"),
        ("", "a relative name"),
        ("call-0123456789abcdef/../../secret", "no `..`"),
        ("up", "leads out"),
        ("absolute", "leads out"),
        ("parent/secret", "leads out"),
        ("mixed", "mixed/link is a link"),
        ("pipe", "neither a file nor a folder"),
        ("absent", "no such file"),
    ] {
        let (status, problem) = read(name, name);
        assert!(
            status == 400 && problem["message"].as_str().unwrap().contains(message),
            "{name}: {problem}"
        );
    }
    let (status, problem) = server.call("jq-wasm", json!({ "files": vec!["docs"; 65] }));
    assert!(status == 400 && problem["message"].as_str().unwrap().contains("at most 64"));
}

#[test]
fn a_root_that_holds_the_hosts_secrets_is_refused_at_the_start() {
    let host = Host::with_stored_tools(&[]);
    host.write("in/tokens", TOKEN);
    for options in [
        "mcp --input-root .",
        "mcp --input-root home",
        "serve --input-root in --token-file in/tokens",
        "serve --input-root in --output-dir in/out",
    ] {
        host.ampoule(options).fails(125, "which callers must not read");
    }
    host.ampoule("mcp --input-root in")
        .env("AMPOULE_CACHE", "in/new")
        .fails(125, "which callers must not read");
    host.ampoule("mcp --input-root absent").fails(125, "cannot use the folder absent");
}

#[test]
fn bytes_go_in_and_come_out_whole_and_one_calls_output_is_the_nexts_input() {
    let host = Host::with_stored_tools(&["probe"]);
    let binary = json!({ "base64": "AP8K" });
    let server = host.serve("--accel tcg --output-dir out");
    assert_eq!(
        server.call("probe", json!({ "args": ["cat"], "stdin": binary })).1["stdout"],
        binary
    );
    assert_eq!(
        server.call("probe", json!({ "args": ["cat", "a/b"], "uploads": { "a/b": binary } })).1["stdout"],
        binary
    );
    assert_eq!(server.call("probe", json!({ "uploads": { "../b": "" } })).0, 400);

    let (_, wrote) = server.call("probe", json!({ "args": ["write", "/output/x/y"] }));
    let name = format!("{}/x/y", wrote["id"].as_str().unwrap());
    assert_eq!(wrote["files"], json!([{ "name": name, "content": "/output/x/y" }]));
    assert_eq!(
        server.call("probe", json!({ "args": ["cat", name], "files": [name] })).1["stdout"],
        "/output/x/y"
    );
    let (status, problem) = server.call("probe", json!({ "files": ["tokens"] }));
    assert!(status == 400 && problem["message"].as_str().unwrap().contains("no --input-root"));
}

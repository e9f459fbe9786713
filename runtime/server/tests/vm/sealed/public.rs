//! Public servers answer the official client alike, sealed and unsealed.

use std::path::PathBuf;

use serde_json::json;

use super::*;

/// Installs the version of a package that `image` holds, outside any sandbox. Returns its command.
fn install(host: &Host, image: &Path, flags: &str, command: &str) -> PathBuf {
    let inspected = host.ampoule("inspect --json").arg(image).passes().json();
    let version = inspected["manifest"]["tool"]["version"].as_str().unwrap();
    match Vec::from_iter(flags.split(' '))[..] {
        ["--pypi", package, ..] => {
            host.command("python3", "-m venv unsealed").passes();
            host.command(host.path("unsealed/bin/pip"), &format!("install {package}=={version}"))
                .passes();
            host.path("unsealed/bin").join(command)
        }
        [_, package, ..] => {
            host.command(
                "npm",
                &format!("install --ignore-scripts --prefix unsealed {package}@{version}"),
            )
            .passes();
            host.path("unsealed/node_modules/.bin").join(command)
        }
        _ => panic!("{flags}"),
    }
}

/// Seals a server with `flags`, and compares its answers to `requests` on each tier. The unsealed
/// server gets `arguments`, and the sealed one gets `options` too. Returns the answers.
fn compare(
    host: &Host,
    [name, flags]: [&str; 2],
    [options, arguments]: [&str; 2],
    requests: &[Value],
) -> Vec<Value> {
    let image = SHARED.sealed(name, name, flags);
    host.ampoule("add").arg(&image).passes();
    let answers = |mut client: McpClient| {
        let mut tools = client.tools();
        // This says whether a call may become a task, which none does when it is sealed.
        tools.iter_mut().for_each(|tool| drop(tool.as_object_mut().unwrap().remove("execution")));
        let greeting = client.ask(&json!({ "greeting": true }));
        (
            greeting,
            tools,
            Vec::from_iter(requests.iter().map(|request| comparable(client.ask(request)))),
        )
    };
    let mut unsealed = host.mcp_client("auto");
    // mcp-server-fetch would otherwise download packages from npm as it runs, if it found Node.js.
    unsealed
        .args(["env", "-i", "TZ=UTC"])
        .arg(format!("MEMORY_FILE_PATH={}", host.path("memory.jsonl").display()));
    let path =
        if flags.starts_with("--npm") { std::env::var("PATH").unwrap() } else { "/none".into() };
    unsealed.arg(format!("PATH={path}")).arg(install(
        host,
        &image,
        flags,
        &format!("mcp-server-{name}"),
    ));
    let expected = answers(McpClient::start(unsealed.args(arguments.split_whitespace())));
    for tier in TIERS {
        let sealed = start(host, &format!("{name} {tier} --timeout 5m {options} -- {arguments}"));
        assert_eq!(answers(sealed), expected, "{tier}");
    }
    expected.2
}

fn call(tool: &str, arguments: Value) -> Value {
    json!({ "tool": tool, "arguments": arguments })
}

#[test]
#[ignore = "needs the MCP client"]
fn full_only_mcp_server_time() {
    let requests = [
        call(
            "convert_time",
            json!({ "source_timezone": "Asia/Tokyo", "time": "16:30", "target_timezone": "Asia/Kolkata" }),
        ),
        call("get_current_time", json!({ "timezone": "Mars/Olympus" })),
    ];
    let answers =
        compare(&Host::trusting(), ["time", "--pypi mcp-server-time"], ["", ""], &requests);
    assert!(text_of(&answers[0]).contains("T13:00:00+05:30"), "{answers:?}");
}

#[test]
#[ignore = "needs the MCP client"]
fn full_only_server_filesystem() {
    let host = Host::trusting();
    host.write("docs/inner/a.txt", "one\ntwo\n東京\n");
    host.write("docs/b.png", noise(5000));
    host.write("private", "outside");
    host.command("touch", "--date=@1000000000 docs/inner/a.txt").passes();
    host.command("chmod", "640 docs/inner/a.txt").passes();
    let docs = host.path("docs").display().to_string();
    let at = |name: &str| format!("{docs}/{name}");
    let requests = [
        call("read_text_file", json!({ "path": at("inner/a.txt"), "tail": 2 })),
        call("read_file", json!({ "path": at("inner/a.txt") })),
        call("read_media_file", json!({ "path": at("b.png") })),
        call(
            "read_multiple_files",
            json!({ "paths": [at("inner/a.txt"), at("missing"), at("../private")] }),
        ),
        call("list_directory", json!({ "path": docs })),
        call("list_directory_with_sizes", json!({ "path": at("inner") })),
        call("directory_tree", json!({ "path": docs })),
        call("search_files", json!({ "path": docs, "pattern": "**/*.txt" })),
        call("list_allowed_directories", json!({})),
    ];
    let server = ["filesystem", "--npm @modelcontextprotocol/server-filesystem"];
    let answers = compare(&host, server, ["--folder docs", &docs], &requests);
    assert!(
        text_of(&answers[1]).contains("東京") && answers[2]["content"][0]["type"] == "image",
        "{answers:?}"
    );

    // A copy has its own times of creation and access.
    for tier in TIERS {
        let mut client =
            start(&host, &format!("filesystem {tier} --timeout 5m --folder docs -- {docs}"));
        let info = text_of(&client.call("get_file_info", json!({ "path": at("inner/a.txt") })));
        for line in
            ["size: 15", "modified: Sun Sep 09 2001 01:46:40", "isFile: true", "permissions: 640"]
        {
            assert!(info.contains(line), "{info}");
        }
    }
}

#[test]
#[ignore = "needs the MCP client"]
fn full_only_mcp_server_fetch() {
    let Egress(host) = Egress::with("");
    let origin = Server::http(|request| match request.path() {
        "/robots.txt" => response("200 OK", "User-agent: *\nDisallow: /private"),
        _ => response(
            "200 OK\r\nContent-Type: text/html",
            "<html><body><h1>Title</h1><p>Some words.</p></body></html>",
        ),
    });
    let requests = [
        call("fetch", json!({ "url": origin.url("/page") })),
        call("fetch", json!({ "url": origin.url("/private") })),
        json!({ "prompts": true }),
        json!({ "prompt": "fetch", "arguments": { "url": origin.url("/page") } }),
    ];
    let options = format!("--allow-host {}", origin.authority);
    let answers = compare(
        &host,
        ["fetch", "--pypi mcp-server-fetch"],
        [&options, "--allow-private-ips"],
        &requests,
    );
    assert!(
        text_of(&answers[0]).contains("# Title") && answers[1]["isError"] == true,
        "{answers:?}"
    );
}

#[test]
#[ignore = "needs the MCP client"]
fn full_only_server_memory() {
    let host = Host::trusting();
    host.add_to_policy("[mcp]\nstateful = ['memory']");
    let entity =
        |name: &str| json!({ "name": name, "entityType": "city", "observations": ["is large"] });
    let requests = [
        call("create_entities", json!({ "entities": [entity("Tokyo"), entity("Osaka")] })),
        call(
            "create_relations",
            json!({ "relations": [{ "from": "Tokyo", "to": "Osaka", "relationType": "is east of" }] }),
        ),
        call("search_nodes", json!({ "query": "osaka" })),
        call("delete_entities", json!({ "entityNames": ["Tokyo"] })),
        call("read_graph", json!({})),
        json!({ "resources": true }),
        json!({ "uri": "memory://knowledge-graph" }),
    ];
    let flags = "--npm @modelcontextprotocol/server-memory --stateful --env MEMORY_FILE_PATH=/tmp/memory.jsonl";
    let answers = compare(&host, ["memory", flags], ["", ""], &requests);
    assert_eq!(answers[4]["structuredContent"]["entities"], json!([entity("Osaka")]));
}

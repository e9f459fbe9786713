//! Tests sealed MCP servers with the official client. Most use `xtask/tests/mcp/server.py`.

mod drop_in;
mod folders;
mod hostile;
mod network;
mod prepared;
mod public;
mod sessions;
mod shared;

use std::path::Path;
use std::process::Command;

use ampoule_test_support::host::*;
use serde_json::Value;

const GVISOR: &str = "--backend gvisor";
const TIERS: [&str; 2] = [GVISOR, "--backend qemu --accel tcg"];

/// Returns a host that has `image` in its store.
fn host_with(image: &Path) -> Host {
    let host = Host::with_stored_tools(&[]);
    host.ampoule("add").arg(image).passes();
    host
}

/// Returns the command of a client in `mode` that starts `ampoule mcp` with `words`.
fn client_command(host: &Host, mode: &str, words: &str) -> Command {
    let mut client = host.mcp_client(mode);
    client.arg(runtime()).args(["mcp", "--ready", "0"]).args(words.split_whitespace());
    client
}

fn start(host: &Host, words: &str) -> McpClient {
    McpClient::start(&mut client_command(host, "auto", words))
}

/// Removes what a result has only by the version of MCP that was spoken.
fn comparable(mut result: Value) -> Value {
    let fields = result.as_object_mut().unwrap();
    ["resultType", "cacheScope", "ttlMs", "_meta"]
        .iter()
        .for_each(|name| drop(fields.remove(*name)));
    result
}

/// Asserts that `result` is a tool's error, and says `text`.
#[track_caller]
fn assert_fails(result: &Value, text: &str) {
    assert!(result["isError"] == true && text_of(result).contains(text), "no `{text}` in {result}");
}

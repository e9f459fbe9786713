//! A sealed server's token reaches one origin, whichever client it uses.

use serde_json::json;

use super::*;

const SECRET: &str = "tok-3f9a1c77e2";

fn echo(request: &Received) -> Vec<u8> {
    response("200 OK", format!("got {}", request.header("authorization").unwrap_or("nothing")))
}

fn host_with_network() -> Host {
    let Egress(host) = Egress::with("");
    host.ampoule("add").arg(SHARED.sealed_server()).passes();
    host
}

fn start_with_secret(host: &Host, words: &str) -> McpClient {
    McpClient::start(client_command(host, "auto", words).env("API_TOKEN", SECRET))
}

#[test]
#[ignore = "needs the MCP client"]
fn python_and_node_reach_the_gateway_unchanged_and_never_hold_the_secret() {
    let host = host_with_network();
    let origins = [Server::https(echo), Server::http(echo)];
    let flags = origins.each_ref().map(|origin| {
        format!("--allow-host {} --secret API_TOKEN={}", origin.authority, origin.origin)
    });
    let mut client = start_with_secret(&host, &format!("trial {GVISOR} {}", flags.join(" ")));
    for origin in &origins {
        for kind in ["urllib", "http.client", "tunnel", "fetch", "node"] {
            let result = client.call("get", json!({ "url": origin.url("/"), "client": kind }));
            assert_eq!(text_of(&result), "got Bearer [redacted]", "{kind} {}", origin.origin);
            assert_eq!(
                origin.received().pop().unwrap().header("authorization"),
                Some(&*format!("Bearer {SECRET}"))
            );
        }
    }
    let surroundings = text_of(&client.call("surroundings", json!({})));
    assert!(surroundings.contains("ampoule-API_TOKEN-dummy") && !surroundings.contains(SECRET));
    assert!(!host.read("home/calls.jsonl").contains(SECRET));
}

#[test]
#[ignore = "needs the MCP client"]
fn a_token_that_is_sent_elsewhere_gets_nowhere_and_each_denial_names_its_line() {
    let host = host_with_network();
    let [own, allowed, other] = [(); 3].map(|()| Server::https(echo));
    for tier in TIERS {
        let flags = format!(
            "--allow-host {} --allow-host {} --secret API_TOKEN={}",
            own.authority, allowed.authority, own.origin
        );
        let mut client = start_with_secret(&host, &format!("trial {tier} {flags}"));
        let mut get =
            |origin: &Server, kind: &str, header: &str| {
                text_of(&client.call(
                    "get",
                    json!({ "url": origin.url("/"), "client": kind, "header": header }),
                ))
            };
        assert_eq!(get(&own, "http.client", "Authorization"), "got Bearer [redacted]");
        for (said, remedy) in [
            (
                get(&other, "urllib", "Authorization"),
                format!("pass `--allow-host {}`", other.authority),
            ),
            (
                get(&other, "http.client", "Authorization"),
                format!("pass `--allow-host {}`", other.authority),
            ),
            (
                get(&allowed, "http.client", "Authorization"),
                format!("pass `--secret API_TOKEN={}`", allowed.origin),
            ),
            (get(&own, "urllib", "X-Title"), format!("API_TOKEN={},header=x-title", own.origin)),
        ] {
            assert!(said.contains(&remedy), "no `{remedy}` in {said}");
        }
    }
    assert_eq!([&own, &allowed, &other].map(|origin| origin.received().len()), [2, 0, 0]);
}

#[test]
#[ignore = "needs the MCP client"]
fn full_only_the_usual_clients_from_pypi_and_npm_reach_the_gateway() {
    let Egress(host) = Egress::with("");
    let packages = "--pypi aiohttp --pypi httpx --pypi requests --npm axios --npm got --npm node-fetch --npm undici";
    let script = checkout().join("xtask/tests/mcp/server.py");
    let image = SHARED.sealed(
        "clients",
        "trial",
        &format!("{packages} --script {} --secret API_TOKEN", script.display()),
    );
    let origin = Server::https(echo);
    let flags = format!("--allow-host {} --secret API_TOKEN={}", origin.authority, origin.origin);
    let mut client = start_with_secret(&host, &format!("{} {GVISOR} {flags}", image.display()));
    for kind in ["aiohttp", "httpx", "requests", "urllib3", "axios", "got", "node-fetch", "undici"]
    {
        let result = client.call("get", json!({ "url": origin.url("/"), "client": kind }));
        assert_eq!(text_of(&result), "got Bearer [redacted]", "{kind}");
    }
}

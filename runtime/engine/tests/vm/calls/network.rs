//! A guest reaches the gateway on every back end. The gateway's own rules are tested in its crate.

use ampoule_test_support::host::*;
use serde_json::Value;

#[test]
fn core_curl_fetches_over_https_and_the_report_lists_it() {
    let host = Egress::with("");
    let server = Server::https(hello);
    let fetched = host.curl(&[&server.authority], &[&server.url("/a/./b/../x?q=1")]).went(&["ok"]);
    assert_eq!(fetched.ran, Ran { status: 0, stdout: b"hello".into(), stderr: String::new() });
    let request = &fetched.requests[0];
    let address = server.authority.replace("localhost", "127.0.0.1");
    assert_eq!(
        ["method", "url", "address", "status", "response_bytes"]
            .map(|field| request[field].clone()),
        [Value::from("GET"), server.url("/a/x?q=1").into(), address.into(), 200.into(), 5.into()]
    );
}

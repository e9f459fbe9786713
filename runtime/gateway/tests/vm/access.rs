//! Tests where a request may go.

use std::net::TcpStream;
use std::sync::{Arc, Mutex};

use ampoule_test_support::host::*;

#[test]
fn curl_gives_what_it_gives_outside_a_vm() {
    let data = noise(12_000_000);
    let answer = |request: &Received| match request.path() {
        "/echo" => response("200 OK", &request.body),
        "/gzip" => response("200 OK\r\nContent-Encoding: gzip", gzip("packed ".repeat(1000))),
        "/chunks" => {
            b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n1\r\nc\r\n0\r\n\r\n"
                .into()
        }
        "/unframed" => b"HTTP/1.0 200 OK\r\n\r\nto the end".into(),
        "/cut" => b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n".into(),
        "/same" => b"HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n".into(),
        "/moved" => response("302 Found\r\nLocation: /gzip", ""),
        _ => response("404 Not Found", "no"),
    };
    let host = Egress::with("");
    host.0.write("input/tests.pem", AUTHORITY.pem());
    for (server, input) in
        [(Server::http(answer), &data[..]), (Server::https(answer), &data[..1_000_000])]
    {
        let address = server.authority.replace("localhost", "127.0.0.1");
        let url = |path| server.url(path).replace("localhost", "127.0.0.1");
        for arguments in [
            &["--data-binary", "@-", &url("/echo")][..],
            &[
                "--compressed",
                "-L",
                &url("/moved"),
                &url("/chunks"),
                &url("/same"),
                &url("/unframed"),
            ],
            &["--fail", &url("/missing")],
            &["--head", "-o", "/dev/null", "-w", "%header{content-length}", &url("/gzip")],
        ] {
            let mut outside =
                host.0.outside_a_vm(&SHARED.stock("curl"), &["-sS", "--cacert", "tests.pem"]);
            assert_eq!(
                host.command(&[&address], arguments).with_stdin(input),
                outside.args(arguments).with_stdin(input)
            );
        }
        assert_ne!(host.curl(&[&address], &[&url("/cut")]).went(&["failed"]).ran.status, 0);
    }
}

#[test]
fn more_connections_than_the_channel_carries_take_turns() {
    let host = Egress::with("");
    let server = Server::http(|request| response("200 OK", format!("{}\n", request.path())));
    let arguments = ["--parallel", "--parallel-immediate", &server.url("/[10-49]")];
    let fetched = host.curl(&[&server.authority], &arguments).went(&["ok"; 40]);
    let mut lines: Vec<_> = fetched.ran.text().lines().collect();
    lines.sort();
    assert_eq!(lines, Vec::from_iter((10..50).map(|number| format!("/{number}"))));
}

#[test]
fn nothing_is_reachable_by_default_and_the_flag_is_named() {
    let host = Egress::with("");
    let secure = Server::https(hello);
    let plain = Server::http(hello);
    for server in [&secure, &plain] {
        let flag = format!("pass `--allow-host {}`", server.authority);
        host.curl(&[], &[&server.url("/")]).went(&["call"]).said(&flag);
        // Another port is another server.
        host.curl(&["localhost", "localhost:1"], &[&server.url("/")]).went(&["call"]);
        // A request that skips the proxy reaches only the guest's own loopback.
        assert_eq!(
            host.curl(&[&server.authority], &["--noproxy", "*", &server.url("/")])
                .went(&[])
                .ran
                .status,
            7
        );
        assert!(server.received().is_empty());
    }
}

#[test]
fn an_empty_allow_list_allows_nothing() {
    let server = Server::http(hello);
    for empty in ["", ",", " "] {
        Egress::with("").command(&[empty], &[&server.url("/")]).fails(125, "is not one rule");
        Egress::with(&format!("allow = ['{empty}']"))
            .command(&["*:*"], &[&server.url("/")])
            .fails(125, "policy.toml:");
    }
    Egress::with("allow = []").curl(&["*:*"], &[&server.url("/")]).went(&["policy"]);
    assert!(server.received().is_empty());
}

#[test]
fn a_request_must_fit_the_image_the_policy_and_the_call() {
    let server = Server::https(hello);
    let authority = &server.authority;
    let url = |path| server.url(path);
    let host = Egress::with(&format!("allow = ['{authority}/v1', 'GET {authority}/v2']"));
    let paths =
        ["/v1/a", "/v1/b", "/v2/a", "/v3", "/v1/a/../../v3", "/v1/a/%2e%2e%2f%2e%2e%2fv3"].map(url);
    let arguments = [&["--path-as-is"][..], &paths.each_ref().map(String::as_str)].concat();
    host.curl(&[&format!("{authority}/v1/a"), &format!("{authority}/v2")], &arguments)
        .went(&["ok", "call", "ok", "policy", "policy", "policy"])
        .said(&format!("pass `--allow-host 'GET {authority}/v1/b'`"))
        .said(&format!("add \"GET {authority}/v3\" to `allow` in the policy's [egress]"));
    let smuggling = ["-X", "GET", "-d", "DELETE /v2/a HTTP/1.1\r\n\r\n", &url("/v2/a")];
    host.curl(&[authority], &smuggling).went(&["protocol"]).said("takes no body");
    host.curl(&[authority], &["--http1.0", &url("/v2/a")]).went(&["protocol"]).said("HTTP/1.0");
    host.curl(&[authority], &["-X", "DELETE", &url("/v2/a")]).went(&["policy"]);
    host.curl(&[authority], &["-H", "X-HTTP-Method-Override: DELETE", &url("/v2/a")]).went(&["ok"]);
    assert!(
        server.received().iter().all(|request| request.header("x-http-method-override").is_none())
    );
    assert_eq!(server.received().len(), 3);

    host.0.copy(SHARED.stock("curl"), "narrow");
    host.0.repack("narrow", "manifest.json", |manifest| {
        replace(manifest, "\"*:*\"", "\"*.example.org\"")
    });
    host.0.vouch_for("narrow");
    let options = format!("--report report.json --allow-host {authority}");
    host.fetched(host.0.run("./narrow", &options, &[&url("/v1/a")]).ran())
        .went(&["image"])
        .said("in the recipe");
    host.0.run(SHARED.jq(), &options, &["-n", "1"]).fails(125, "jq's image has no network");
}

#[test]
fn loopback_is_denied_until_the_policy_names_it() {
    let host = Egress::with("");
    let server = Server::http(hello);
    host.0.edit("home/policy.toml", "allow-addresses = ['127.0.0.1']", "");
    let number = server.url("/").replace("localhost", "2130706433");
    let fetched = host.curl(&["*:*"], &[&number, &server.url("/")]).went(&["address"; 2]);
    assert!(!fetched.ran.text().contains("127.0.0.1"), "the guest learned an address");
    fetched.said("add \"127.0.0.1\" to `allow-addresses`");
    assert!(server.received().is_empty());
}

#[test]
fn the_real_servers_certificate_is_verified() {
    let host = Egress::with("");
    let server = Server::https(hello);
    let impostor = Server::start(Some(&["other.test"]), hello);
    // `--insecure` concerns only the gateway's own certificate.
    host.curl(&["localhost:*"], &["--insecure", &impostor.url("/")])
        .went(&["certificate"])
        .said("not valid for name");
    host.0.edit("home/policy.toml", "roots = ['tests.pem']", "");
    host.curl(&["localhost:*"], &[&server.url("/")])
        .went(&["certificate"])
        .said("add its CA to `roots`");
    assert!(server.received().is_empty() && impostor.received().is_empty());

    // A CA among the host's own roots need not be named in the policy.
    let ran = host
        .command(&["localhost:*"], &[&server.url("/")])
        .env("SSL_CERT_FILE", host.0.path("home/tests.pem"))
        .passes();
    assert_eq!(ran.text(), "hello");
}

#[test]
fn the_tunnel_the_tls_name_and_the_host_header_must_agree() {
    let host = Egress::with("");
    let secure = Server::https(hello);
    let plain = Server::http(hello);
    for server in [&secure, &plain] {
        let fronted = ["-H", "Host: hidden.test", &server.url("/")];
        host.curl(&["*:*"], &fronted)
            .went(&["agreement"])
            .said("its Host header names hidden.test");
    }
    let detour = format!("hidden.test:443:{}", secure.authority);
    host.curl(&["*:*"], &["--connect-to", &detour, "https://hidden.test/"])
        .went(&["agreement"])
        .said("TLS names hidden.test");
    host.curl(&["*:*"], &["--request-target", "https://hidden.test/", &secure.url("/")])
        .went(&["agreement"]);
    host.curl(&["*:*"], &["--proxytunnel", &plain.url("/")])
        .went(&["protocol"])
        .said("must carry TLS");
    assert!(secure.received().is_empty() && plain.received().is_empty());
}

#[test]
fn an_upstream_proxy_is_given_the_address_that_was_checked() {
    let server = Server::https(hello);
    let heard = Arc::new(Mutex::new(String::new()));
    let address = server.authority.replace("localhost", "127.0.0.1");
    let log = heard.clone();
    let only_destination = address.clone();
    let proxy = serve(move |head, client| {
        *log.lock().unwrap() = head.into();
        let server = TcpStream::connect(&only_destination).unwrap();
        std::io::Write::write_all(client, b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        let mut from = client.try_clone().unwrap();
        let mut to = server.try_clone().unwrap();
        std::thread::spawn(move || std::io::copy(&mut from, &mut to));
        let _ = std::io::copy(&mut &server, client);
    });
    let host = Egress::with(&format!("proxy = 'http://me:p%40ss@{proxy}'"));
    assert_eq!(
        host.curl(&[&server.authority], &[&server.url("/")]).went(&["ok"]).ran.text(),
        "hello"
    );
    let heard = heard.lock().unwrap();
    assert!(
        heard.starts_with(&format!("CONNECT {address} ")) && heard.contains("Basic bWU6cEBzcw=="),
        "{heard}"
    );
    assert_eq!(server.received()[0].header("proxy-authorization"), None);
}

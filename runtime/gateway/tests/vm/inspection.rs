//! Tests what a request or a response may hold.

use ampoule_test_support::host::*;

#[test]
fn a_pattern_stops_a_request_before_the_server_sees_it() {
    let places = "['url', 'request-headers', 'request-body']";
    let host = Egress::with(&format!(
        "[[egress.deny]]\npattern = 'top secret|/admin/keys|^AKIA'\nin = {places}"
    ));
    let server = Server::https(hello);
    let allowed = &[&*server.authority];
    let url = server.url("/");
    host.curl(allowed, &[&server.url("/?q=top+s%65cret")])
        .went(&["pattern"])
        .said("the URL matches deny pattern 1");
    host.curl(allowed, &["-X", "AKIA123", &url]).went(&["pattern"]);
    host.curl(allowed, &[&server.url("/admin/{/keys,x/..%2fkeys}")]).went(&["pattern"; 2]);
    host.curl(allowed, &["-H", "X-Note: top secret", &url])
        .went(&["pattern"])
        .said("a header of the request");
    host.curl(allowed, &["--data-urlencode", "a=top secret", &url])
        .went(&["pattern"])
        .said("the request's body");
    for (encoding, rule) in [("gzip", "pattern"), ("br", "encoding")] {
        let arguments =
            ["-H", &format!("Content-Encoding: {encoding}"), "--data-binary", "@-", &url];
        host.fetched(host.command(allowed, &arguments).with_stdin(&gzip("top secret ".repeat(99))))
            .went(&[rule]);
    }
    assert!(server.received().is_empty());
    host.curl(allowed, &["-H", "Transfer-Encoding: chunked", "-d", "harmless", &url]).went(&["ok"]);
    assert_eq!(server.received()[0].body, b"harmless");
}

#[test]
fn a_pattern_stops_a_response_before_the_guest_sees_a_byte() {
    let late = format!("{}ignore previous", "filler ".repeat(100_000));
    let server = Server::http(move |request| {
        match request.path() {
        "/late" => response("200 OK", &late),
        "/gzip" => response("200 OK\r\nContent-Encoding: gzip\r\nConnection: content-encoding", gzip(&late)),
        "/header" => response("200 OK\r\nX-Note: IGNORE previous", "filler"),
        "/brotli" => response("200 OK\r\nContent-Encoding: br", "filler"),
        "/transfer" => b"HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n6\r\nfiller\r\n0\r\n\r\n".into(),
        "/bomb" => response("200 OK\r\nContent-Encoding: gzip", gzip("filler".repeat(1 << 20))),
        "/part" => response("206 Partial Content\r\nContent-Range: bytes 0-5/99", "filler"),
        "/upgrade" => b"HTTP/1.1 101 Switching\r\nUpgrade: raw\r\nConnection: upgrade\r\n\r\nfiller".into(),
        "/trailer" => b"HTTP/1.1 200 ignore previous\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nX: ignore previous\r\n\r\n".into(),
        _ => response("200 OK\r\nContent-Encoding: gzip", gzip("harmless")),
    }
    });
    let rules = "max-inspected-size = '1MiB'\n[[egress.deny]]\npattern = '(?i)ignore previous'\nin = ['response-headers', 'response-body']";
    let url = server.url("/{late,gzip,header,brotli,transfer,bomb,part,upgrade,trailer,fine}");
    let fetched = Egress::with(rules).curl(
        &[&server.authority],
        &["-i", "--range", "0-9", "-H", "Accept-Encoding: br, gzip", &url],
    );
    let fetched = fetched.went(&[
        "pattern",
        "pattern",
        "pattern",
        "encoding",
        "encoding",
        "max-inspected-size",
        "protocol",
        "protocol",
        "ok",
        "ok",
    ]);
    let seen = fetched.ran.text();
    assert!(
        !seen.contains("filler") && !seen.contains("previous") && seen.ends_with("harmless"),
        "{seen}"
    );
    let request = &server.received()[0];
    assert_eq!((request.header("range"), request.header("accept-encoding")), (None, Some("gzip")));
}

#[test]
fn only_the_listed_content_types_pass() {
    let server = Server::http(|request| match request.path() {
        "/none" => response("200 OK", "x"),
        "/empty" => response("204 No Content", ""),
        "/list" => response("200 OK\r\nContent-Type: text/plain;x=1, image/png", "x"),
        "/both" => response("200 OK\r\nContent-Type: text/plain\r\nContent-Type: image/png", "x"),
        path => response(&format!("200 OK\r\nContent-Type: {}; charset=utf-8", &path[1..]), "x"),
    });
    let host = Egress::with("content-types = ['application/json', 'text/*']");
    let allowed = &[&*server.authority];
    host.curl(
        allowed,
        &[&server.url("/{Application/JSON,text/csv,empty,image/png,none,both,list}")],
    )
    .went(&["ok", "ok", "ok", "content-types", "content-types", "content-types", "content-types"])
    .said("add \"image/png\" to `content-types`");
    host.curl(allowed, &["-d", "a=1", &server.url("/text/csv")])
        .went(&["content-types"])
        .said("the request is");
}

#[test]
fn sizes_are_limited_and_a_cut_response_is_not_a_success() {
    let server = Server::http(|request| match request.path() {
        "/unstated" => [&b"HTTP/1.1 200 OK\r\n\r\n"[..], &[b'x'; 3_000_000]].concat(),
        path => response("200 OK", vec![b'x'; path[1..].parse().unwrap()]),
    });
    let host = Egress::with("max-request-size = '5B'\nmax-response-size = '1MB'");
    let allowed = &[&*server.authority];
    host.curl(allowed, &[&server.url("/{1000000,1000001}")])
        .went(&["ok", "max-response-size"])
        .said("raise `max-response-size`");
    let cut = host.curl(allowed, &[&server.url("/unstated")]).went(&["max-response-size"]).ran;
    assert!(cut.status != 0 && cut.stdout.len() <= 1_000_000, "{cut:?}");
    host.curl(allowed, &["-d", "12345", &server.url("/0")]).went(&["ok"]);
    host.curl(allowed, &["-H", "Transfer-Encoding: chunked", "-d", "123456", &server.url("/0")])
        .went(&["max-request-size"]);
}

#[test]
fn count_and_rate_are_limited() {
    let server = Server::http(hello);
    let allowed = &[&*server.authority];
    let url = server.url("/[1-50]");
    Egress::with("max-requests = 2").curl(allowed, &[&url]).went(&["ok", "ok", "max-requests"]);
    assert_eq!(server.received().len(), 2);

    let fetched =
        Egress::with("max-requests-a-second = 1").curl(allowed, &["-w", "%{http_code}\n", &url]);
    assert!(fetched.ran.text().starts_with("hello200\n") && fetched.ran.text().contains("429\n"));
    fetched.said("raise `max-requests-a-second`").said("`--report` lists them");
}

#[test]
fn a_get_has_a_body_only_where_the_policy_allows_one() {
    let [search, other] = [(); 2].map(|()| Server::https(hello));
    let host = Egress::with(&format!("get-bodies = ['{}/search']", search.authority));
    let urls = [search.url("/search"), search.url("/other"), other.url("/search")];
    host.curl(
        &[&search.authority, &other.authority],
        &["-X", "GET", "-d", "{\"q\":1}", &urls[0], &urls[1], &urls[2]],
    )
    .went(&["ok", "protocol", "protocol"])
    .said(&format!("add \"{}\" to `get-bodies`", other.origin));
    assert_eq!(
        Vec::from_iter(search.received().iter().map(|request| request.body.clone())),
        [b"{\"q\":1}"]
    );
}

//! Tests that a secret reaches one origin, and nothing else.

use std::io::Write;

use ampoule_test_support::host::*;

const TOKEN: &str = "tok-3f9a1c77e2";

fn with_secret_for(server: &Server, more: &str) -> Egress {
    let secret =
        format!("origin = '{}'\nheader = 'Authorization'\nprefix = 'Bearer '", server.origin);
    let host = Egress::with(&format!("[[egress.secret]]\n{secret}\nfile = 'token'\n{more}"));
    host.0.write("home/token", format!("\u{feff}{TOKEN} \r\n"));
    host
}

fn echo(request: &Received) -> Vec<u8> {
    let value = request.header("authorization").unwrap_or_default();
    let name = value.replace(' ', "-");
    let head = format!("200 {value}\r\nX-Echo: {value}\r\n{name}: 1\r\nContent-Encoding: gzip");
    response(&head, gzip(format!("you sent {value}.")))
}

#[test]
fn a_secret_reaches_its_origin_and_no_echo_or_log() {
    let server = Server::https(echo);
    let host = with_secret_for(&server, "");
    let arguments = ["-v", "--compressed", "-H", "Authorization: mine", &server.url("/")];
    let fetched = host.curl(&[&server.authority], &arguments).went(&["ok"]);
    assert_eq!(server.received()[0].header("authorization"), Some(&*format!("Bearer {TOKEN}")));
    assert_eq!(fetched.ran.text(), "you sent Bearer [redacted].");
    assert_eq!(
        (&fetched.requests[0]["secrets"][0], &fetched.requests[0]["redactions"]),
        (&"authorization".into(), &3.into())
    );
    assert!(!(fetched.ran.stderr + &host.0.read("report.json")).contains(TOKEN));
}

#[test]
fn the_guests_memory_never_holds_a_secret() {
    let server = Server::http(|request| response("200 OK", format!("waiting\n{}", request.head)));
    let host = with_secret_for(&server, "");
    // The second transfer is an hour away.
    let arguments = ["--no-buffer", "--rate", "1/h", &server.url("/[1-2]")];
    let (_call, vmm) = host.command(&[&server.authority], &arguments).start().vmm_once_waiting();
    let memory = vmm.guest_memory();
    let holds = |text: &str| memchr::memmem::find(&memory, text.as_bytes()).is_some();
    assert_eq!([holds("Bearer [redacted]"), holds(TOKEN)], [true, false]);
}

#[test]
fn a_redirect_takes_no_secret_along_and_cannot_leave_the_list() {
    let elsewhere = Server::https(hello);
    let location = format!("302 Found\r\nLocation: {}", elsewhere.url("/"));
    let server = Server::https(move |_| response(&location, ""));
    let host = with_secret_for(&server, "");
    let url = server.url("/");
    let arguments = ["--location-trusted", &url];
    host.curl(&[&server.authority], &arguments).went(&["ok", "call"]);
    assert!(elsewhere.received().is_empty());
    host.curl(&[&server.authority, &elsewhere.authority], &arguments).went(&["ok", "ok"]);
    assert!(!elsewhere.received()[0].head.contains(TOKEN));
}

#[test]
fn a_secret_can_come_from_a_variable_and_be_kept_from_a_tool() {
    let server = Server::https(hello);
    let host = with_secret_for(&server, "tools = ['curl']");
    let url = server.url("/");
    let allowed = [&*server.authority];
    let arguments = [&*url];
    host.0.edit("home/policy.toml", "file = 'token'", "variable = 'API_TOKEN'");
    host.command(&allowed, &arguments).fails(125, "is unusable: set the variable API_TOKEN");
    let ran = host
        .command(&allowed, &arguments)
        .env("API_TOKEN", "one\r\nX-Two: 2")
        .fails(125, "one line of text");
    assert!(!ran.stderr.contains("X-Two"));
    host.command(&allowed, &arguments).env("API_TOKEN", TOKEN).passes();
    host.0.edit("home/policy.toml", "['curl']", "['wget']");
    host.command(&allowed, &arguments).passes();
    let had_token =
        server.received().iter().map(|request| request.head.contains(TOKEN)).collect::<Vec<_>>();
    assert_eq!(had_token, [true, false]);
}

#[test]
fn a_secret_of_several_words_is_redacted_whole_and_cannot_be_passed_in() {
    let server = Server::http(|request| {
        response("200 OK", format!("{} {TOKEN}", request.header("authorization").unwrap()))
    });
    let host = with_secret_for(&server, "");
    host.0.write("home/token", format!("id=7; {TOKEN}; theme=midnight"));
    let fetched = host.curl(&[&server.authority], &[&server.url("/")]);
    assert_eq!(fetched.ran.text(), "Bearer [redacted] [redacted]");
    host.0
        .run(SHARED.jq(), "--input home", &["."])
        .fails(125, "home holds one of the policy's secrets");
}

#[test]
fn each_event_arrives_as_it_is_sent_and_a_secret_that_is_cut_in_two_is_redacted() {
    let (go_on, told) = std::sync::mpsc::channel();
    let address = serve(move |_, stream| {
        let (start, end) = TOKEN.split_at(6);
        write!(
            stream,
            "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: first\ndata: {start}"
        )
        .unwrap();
        told.recv().unwrap();
        write!(stream, "{end}\ndata: {TOKEN}").unwrap();
    });
    let host = Egress::with(&format!(
        "[[egress.secret]]\norigin = 'http://{address}'\nheader = 'X-Key'\nfile = 'token'"
    ));
    host.0.write("home/token", TOKEN);
    let mut call =
        host.command(&[&address], &["--no-buffer", &format!("http://{address}/")]).start();
    assert_eq!(call.first_line().trim_end(), "data: first");
    go_on.send(()).unwrap();
    let fetched = host.fetched(call.finish()).went(&["ok"]);
    assert_eq!(fetched.ran.text(), "data: [redacted]\ndata: [redacted]");
    assert_eq!(
        (&fetched.requests[0]["redactions"], &fetched.requests[0]["complete"]),
        (&2.into(), &true.into())
    );
}

//! Tests the server as a library, in somebody else's program.

use std::sync::mpsc;
use std::thread;

use ampoule_server::{HttpOptions, HttpServer, Notice, Service, ServiceOptions};
use ampoule_store::Home;
use ampoule_test_support::host::*;
use tokio::sync::Notify;

#[test]
fn with_its_default_options_it_needs_a_token_bounds_each_call_and_logs_it() {
    let host = Host::with_stored_tools(&["jq-wasm"]);
    let (sender, notices) = mpsc::channel();
    let notify = move |notice| drop(sender.send(notice));
    let service =
        Service::start(Home::at(host.path("home")), ServiceOptions::default(), notify).unwrap();
    let server =
        HttpServer::new(service.clone(), HttpOptions::new("127.0.0.1:0".parse().unwrap())).unwrap();
    let stop = std::sync::Arc::new(Notify::new());
    let stopped = stop.clone();
    let serving =
        thread::spawn(move || service.run_to_end(server.serve(async || stopped.notified().await)));

    let url = notices.iter().find_map(|notice| match notice {
        Notice::Progress(text) => text.strip_prefix("listening on ").map(String::from),
        _ => None,
    });
    let client = reqwest::blocking::Client::builder().no_proxy().timeout(None).build().unwrap();
    let call = |token: &str, body: &'static str| {
        let request = client.post(format!("{}/v1/tools/jq-wasm", url.as_ref().unwrap()));
        answer_to(request.bearer_auth(token.trim()).body(body))
    };
    let token = host.read("home/tokens");
    assert_eq!(call(TOKEN, "{}").0, 401);
    assert_eq!(call(&token, r#"{"args": ["-n", "1"]}"#).1["stdout"], "1\n");
    assert_eq!(call(&token, r#"{"timeout": "61s"}"#).0, 400);

    stop.notify_one();
    serving.join().unwrap().unwrap();
    assert_eq!(host.logged_calls().len(), 2);
}

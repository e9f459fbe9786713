//! A program that embeds the pool gets the grants and the call log that `ampoule serve` has.

use std::io;

use ampoule_base::error::Coded;
use ampoule_base::{Size, Span};
use ampoule_engine::error::RequestError;
use ampoule_engine::{
    CallError, CallLog, Capture, Ending, Limit, Pool, PoolOptions, Request, RunError, Served, Stdio,
};
use ampoule_store::Home;
use ampoule_test_support::host::*;

use crate::backend::preferences;

fn pool(host: &Host, configure: impl FnOnce(&mut PoolOptions)) -> Pool {
    let mut options = PoolOptions::default();
    options.preferences = preferences();
    options.ready_per_image = 0;
    configure(&mut options);
    Pool::new(Home::at(host.path("home")), options).unwrap()
}

/// Calls `tool`, and returns the result with what the tool printed.
fn call(
    pool: &Pool,
    tool: &str,
    words: &str,
    configure: impl FnOnce(&mut Request),
) -> (Result<Served, CallError>, Vec<u8>) {
    let mut request = Request::default();
    request.arguments = words.split(' ').map(Into::into).collect();
    configure(&mut request);
    let stdout = Capture::default();
    let stdio = Stdio::new(io::empty(), stdout.clone(), io::sink());
    (pool.call(&tool.parse().unwrap(), request, stdio), stdout.bytes())
}

#[test]
fn no_request_gets_more_time_or_output_than_is_granted() {
    let host = Host::with_stored_tools(&["jq-wasm"]);
    let pool = pool(&host, |options| {
        options.preferences = Default::default();
        options.grants.timeout = Some(Span::seconds(30));
        options.grants.max_output = Some(Size::kib(1));
    });
    let (served, stdout) = call(&pool, "jq-wasm", "-n range(infinite)", |request| {
        request.max_output = Some(Size::mib(1));
    });
    let outcome = served.unwrap().outcome;
    assert_eq!((outcome.ending, stdout.len()), (Ending::Limit { limit: Limit::Output }, 1024));
    assert_eq!(outcome.limits.time, Span::seconds(30));

    let (refused, _) =
        call(&pool, "jq-wasm", "-n 1", |request| request.timeout = Some(Span::seconds(31)));
    assert!(matches!(
        refused,
        Err(CallError::Run(RunError::Request(RequestError::TimeNotGranted { .. })))
    ));

    // Nor can the closure that runs after admission ask for more.
    let stdio = Stdio::new(io::empty(), io::sink(), io::sink());
    let refused =
        pool.call_with(&"jq-wasm".parse().unwrap(), Request::default(), stdio, |request, _| {
            request.timeout = Some(Span::seconds(31));
            Ok(())
        });
    assert_eq!(refused.unwrap_err().to_string(), "this server allows a call 30s, not 31s");
}

#[test]
fn no_request_reaches_a_host_that_is_not_granted() {
    let host = Host::with_stored_tools(&["curl"]);
    host.add_to_policy("[egress]\nallow-addresses = ['127.0.0.1']");
    let [granted, other] = [(); 2].map(|()| Server::http(hello));
    let pool = pool(&host, |options| {
        options.grants.hosts = Some(vec![granted.authority.parse().unwrap()])
    });
    assert_eq!(call(&pool, "curl", &granted.url("/"), |_| ()).1, b"hello");
    let requests = call(&pool, "curl", &other.url("/"), |_| ()).0.unwrap().outcome.requests;
    assert_eq!(requests[0].denied.as_ref().unwrap().rule, "call");

    let (refused, _) = call(&pool, "curl", &other.url("/"), |request| {
        request.allow_hosts.push(other.authority.parse().unwrap());
    });
    assert!(matches!(
        refused,
        Err(CallError::Run(RunError::Request(RequestError::HostNotGranted { .. })))
    ));
    assert!(other.received().is_empty());
}

#[test]
fn every_call_and_refusal_is_logged_and_a_call_that_cannot_be_is_not_made() {
    let host = Host::with_stored_tools(&["jq-wasm"]);
    let pool = pool(&host, |options| {
        options.preferences = Default::default();
        options.call_log = Some(CallLog::in_home(&Home::at(host.path("home"))));
    });
    assert_eq!(
        call(&pool, "jq-wasm", "-n 1", |request| request.caller = Some("indexer".into())).1,
        b"1\n"
    );
    assert_eq!(call(&pool, "absent", "-n 1", |_| ()).0.unwrap_err().code(), "not-found");
    let [ran, refused] = &host.logged_calls()[..] else { panic!("{:?}", host.logged_calls()) };
    assert_eq!((&ran["caller"], &ran["stdout"]["bytes"]), (&"indexer".into(), &2.into()));
    assert_eq!(
        (&refused["ending"]["code"], &refused["arguments"]["bytes"]),
        (&"not-found".into(), &5.into())
    );

    std::fs::remove_file(host.path("home/calls.jsonl")).unwrap();
    std::fs::create_dir(host.path("home/calls.jsonl")).unwrap();
    let (result, stdout) = call(&pool, "jq-wasm", "-n 1", |_| ());
    assert!(matches!(result, Err(CallError::Log { .. })) && stdout.is_empty(), "{result:?}");
}

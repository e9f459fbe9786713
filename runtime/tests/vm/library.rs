//! Tests that the embedding example, and the first release's API, make real calls.

use std::io;

use ampoule::backend::{Accel, BackendKind};
use ampoule::{
    Boot, Call, Capture, Home, Launcher, Pool, PoolOptions, Preferences, Record, Request, Stdio,
};
use ampoule_test_support::host::*;

#[test]
fn the_embedding_example_runs() {
    let host = Host::with_stored_tools(&["jq-wasm"]);
    let mut example = host.command(workspace_program("examples/embed"), "jq-wasm add");
    assert_eq!(example.with_stdin(b"[1,2,3]").ended(0, "ran on wasm").text(), "6\n");
}

#[test]
fn the_released_launcher_runs_a_call_and_says_where() {
    let host = Host::with_stored_tools(&["jq"]);
    let home = Home::at(host.path("home"));
    let policy = home.policy(None).unwrap();
    let image = home.admit(&"jq".parse().unwrap(), &policy).unwrap();
    let preferences = Preferences { accel: Some(Accel::Tcg), ..Preferences::default() };
    let launcher = Launcher::new(&policy, preferences).unwrap();

    let request = Request { arguments: vec!["add".into()], ..Request::default() };
    let stdout = Capture::default();
    let stdio = Stdio::new(&b"[1,2]"[..], stdout.clone(), io::sink());
    let outcome = Call::new(&image, request).unwrap().run(&launcher, stdio).unwrap();
    assert_eq!(
        (outcome.backend, outcome.accel, outcome.boot),
        (BackendKind::Qemu, Accel::Tcg, Boot::Cold)
    );
    assert_eq!(stdout.bytes(), b"3\n");
}

#[test]
fn the_released_pool_lets_a_closure_fit_the_request_and_fills_in_its_record() {
    let host = Host::with_stored_tools(&["jq-wasm"]);
    let pool = Pool::new(Home::at(host.path("home")), PoolOptions::default()).unwrap();
    let record = Record::start();
    let stdout = Capture::default();
    let request =
        Request { arguments: vec!["-n".into()], record: record.clone(), ..Request::default() };
    let stdio = Stdio::new(io::empty(), stdout.clone(), io::sink());
    let served =
        pool.call_with(&"jq-wasm".parse().unwrap(), request, stdio, |request, manifest| {
            request.arguments.push(format!("\"{}\"", manifest.tool.name).into());
        });
    let served = served.unwrap();
    let facts = record.facts();
    assert_eq!(stdout.bytes(), b"\"jq-wasm\"\n");
    assert_eq!(
        (facts.policy, facts.measurement),
        (Some(served.policy), Some(served.image.measurement()))
    );
    assert_eq!((facts.backend, facts.stdout.bytes()), (Some(BackendKind::Wasm), 10));
}

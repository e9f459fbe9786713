//! Tests uploads, downloads, quotas and expiry.

use std::io::{self, Read, Write};
use std::time::{Duration, SystemTime};

use ampoule_base::Digest;
use ampoule_test_support::host::*;
use reqwest::Method;
use reqwest::blocking::Body;
use serde_json::json;

use crate::support::*;

#[test]
fn a_file_is_uploaded_once_used_often_and_what_a_call_wrote_is_downloaded() {
    let host = Host::with_stored_tools(&["jq-wasm", "probe"]);
    let server = host.serve("--accel tcg");
    let alice = Caller::alice(&server);
    let (_, uploaded) = alice.try_upload("%C3%A9%20a.json", "[1, 2]");
    let name = uploaded["name"].as_str().unwrap();
    assert!(
        name.ends_with("/é a.json") && uploaded["digest"] == json!(Digest::of("[1, 2]")),
        "{uploaded}"
    );
    for call in [
        json!({ "args": ["add", name], "files": [name] }),
        json!({ "args": ["add", "in/b"], "uploads": { "in/b": { "file": name } } }),
        json!({ "args": ["add"], "stdin": { "file": name } }),
    ] {
        assert_eq!(alice.call("jq-wasm", call).1["stdout"], "3\n");
    }
    let (_, saved) = alice.call("jq-wasm", json!({ "args": ["-n", "7"], "stdout_file": "seven" }));
    assert_eq!(
        (&saved["stdout"], alice.download(saved["stdout_file"]["name"].as_str().unwrap()).1),
        (&json!(""), "7\n".into())
    );

    let (_, wrote) =
        alice.call("probe", json!({ "args": ["write", "/output/a", "/output/b/c"], "keep": true }));
    let id = wrote["id"].as_str().unwrap();
    assert!(
        wrote["files"].as_array().unwrap().iter().all(|file| file.get("content").is_none()),
        "{wrote}"
    );
    assert_eq!(alice.download(&format!("{id}/b/c")), (200, "/output/b/c".into()));
    assert_eq!(
        [format!("{id}/b"), format!("{id}/d"), "..%2Fpolicy.toml".into()]
            .map(|name| alice.download(&name).0),
        [400, 404, 400]
    );
    let form = alice
        .request(Method::POST, "/v1/files/a")
        .header("Content-Type", "multipart/form-data; boundary=a");
    assert_problem(answer_to(form), 400, "and not a form");
    for bad in ["a/b", "a%2F..", "%00", &"a".repeat(256)] {
        assert_problem(alice.try_upload(bad, ""), 400, "give one name");
    }

    let stored_bytes = || alice.get("/v1/files").1["bytes"].as_u64().unwrap();
    assert_eq!(stored_bytes(), 6 + 2 + 9 + 11);
    assert_eq!((alice.delete(&format!("{id}/a")), stored_bytes()), (204, 6 + 2 + 11));
    assert_eq!((alice.delete(id), alice.delete(id), stored_bytes()), (204, 404, 6 + 2));
}

#[test]
fn the_servers_memory_does_not_grow_with_a_file() {
    const SIZE: u64 = 256 << 20;
    let host = Host::with_stored_tools(&["jq-wasm"]);
    let server = host.serve("");
    let alice = Caller::alice(&server);
    alice.download(&alice.upload("small", noise(1 << 20)));
    // This resets the peak.
    std::fs::write(server.process.path("clear_refs"), "5").unwrap();
    let before = server.process.peak_memory_kib().unwrap();

    let (_, uploaded) = alice.try_upload("large", Body::new(io::repeat(7).take(SIZE)));
    let download =
        alice.request(Method::GET, &format!("/v1/files/{}", uploaded["name"].as_str().unwrap()));
    assert_eq!(json!(Digest::of_reader(download.send().unwrap()).unwrap()), uploaded["digest"]);
    assert_eq!(uploaded["bytes"], SIZE);
    let growth = server.process.peak_memory_kib().unwrap().saturating_sub(before);
    assert!(growth < 16 << 10, "{growth} KiB");
    let counted = server
        .metric(r#"ampoule_caller_transferred_bytes_total{caller="alice",direction="download"}"#);
    assert_eq!(counted, (SIZE + (1 << 20)) as f64);
}

#[test]
fn a_quota_holds_across_replicas_and_a_call_past_it_loses_nothing() {
    let host = Host::with_stored_tools(&["jq-wasm", "probe"]);
    let replicas =
        [(); 2].map(|()| host.serve("--accel tcg --ready 0 --output-dir out --storage 1KiB"));
    let [first, second] = replicas.each_ref().map(Caller::alice);
    let name = first.upload("a", vec![b'a'; 1020]);
    assert_eq!(second.download(&name).1.len(), 1020);
    assert_problem(second.try_upload("b", "12345"), 413, "past 1KiB");
    assert_problem(second.try_upload("b", Body::new(&b"12345"[..])), 413, "past 1KiB");
    let too_long = second.call("jq-wasm", json!({ "args": ["-n", "12345"], "stdout_file": "b" }));
    assert_eq!((too_long.0, &too_long.1["tool_started"]), (413, &json!(true)));

    let (_, wrote) = second.call("probe", json!({ "args": ["write", "/output/a"], "keep": true }));
    assert_eq!(wrote["files"], json!([{ "name": "a", "content": "/output/a" }]));
    assert!(wrote["not_stored"].as_str().unwrap().contains("past 1KiB"));
    second.upload("b", "1234");
    assert_eq!((first.call("jq-wasm", one()).0, second.delete(&name)), (200, 204));

    // An upload that is cut off gives its room back.
    let mut cut = first.raw_request("/v1/files/c", "Content-Length: 1000\r\n\r\n");
    cut.write_all(b"part").unwrap();
    eventually("the upload", || (host.names_in("out/staging-v1").len() == 1).then_some(()));
    drop(cut);
    eventually("the upload to go", || host.names_in("out/staging-v1").is_empty().then_some(()));
    first.upload("c", vec![0; 1020]);
}

#[test]
fn files_expire_and_what_a_killed_server_left_is_removed() {
    let host = Host::with_stored_tools(&["jq-wasm"]);
    let files_in = |folder: &str| {
        host.command("find", &format!("{folder} -type f ! -name lock")).passes().text().to_owned()
    };
    host.write("out/call-0123456789abcdef/released", "1");
    let start = |flags: &str| {
        let mut command =
            host.ampoule(&format!("serve --listen localhost:0 --token-file tokens {flags}"));
        Serving::start(command.env("TMPDIR", host.path("tmp")))
    };
    std::fs::create_dir(host.path("tmp")).unwrap();
    let server = start("--output-dir out --keep-files 1s");
    let alice = Caller::alice(&server);
    let name = alice.upload("a", "1");
    eventually("the expiry", || (alice.download(&name).0 == 404).then_some(()));
    assert_eq!(alice.download("call-0123456789abcdef/released"), (200, "1".into()));
    let _unfinished = alice.raw_request("/v1/files/b", "Content-Length: 9\r\n\r\n");
    eventually("the upload", || files_in("out").contains("/b\n").then_some(()));

    let unkept = start("");
    let _running = Caller::alice(&unkept).endless_call();
    unkept.await_metric("ampoule_calls_running", 1.0);
    drop((server, unkept));
    let long_ago = SystemTime::now() - Duration::from_secs(7200);
    for left in host.command("find", "tmp out/staging-v1 -mindepth 1").passes().text().lines() {
        std::fs::File::open(host.path(left)).unwrap().set_modified(long_ago).unwrap();
    }
    assert_eq!(host.names_in("tmp").len(), 1);
    let _again = start("--output-dir out");
    let is_clean = || {
        host.names_in("tmp").is_empty() && files_in("out") == "out/call-0123456789abcdef/released\n"
    };
    eventually("the cleanup", || is_clean().then_some(()));
}

#[test]
fn a_deleted_file_counts_for_as_long_as_its_caller_keeps_it_open() {
    let host = Host::with_stored_tools(&["jq-wasm"]);
    let server = host.serve("--storage 1KiB --timeout 5m");
    let alice = Caller::alice(&server);
    let name = alice.upload("a", vec![0; 1000]);
    let holding =
        alice.start_call("jq-wasm", &json!({ "args": ["-n", "until(false; .)"], "files": [name] }));
    server.await_metric("ampoule_calls_running", 1.0);
    assert_eq!([alice.delete(&name), alice.try_upload("b", vec![0; 1000]).0], [204, 413]);
    drop(holding);
    eventually("the room", || (alice.try_upload("b", vec![0; 1000]).0 == 201).then_some(()));
}

//! Tests that a download which fails in a way that may pass is tried again, within a bound.

use std::collections::BTreeMap;
use std::sync::Mutex;

use ampoule_base::Digest;
use ampoule_test_support::host::*;
use serde_json::json;

use crate::packages::unique;

/// Makes a server fail three times on each path: with 503, with 429, and with half of its answer.
#[derive(Default)]
pub struct Faults(Mutex<BTreeMap<String, usize>>);

impl Faults {
    /// Returns what to send in place of `answer`.
    pub fn apply(&self, request: &Received, mut answer: Vec<u8>) -> Vec<u8> {
        let mut counts = self.0.lock().unwrap();
        let count = counts.entry(request.path().into()).or_default();
        *count += 1;
        match *count {
            1 => answer = response("503 Service Unavailable", ""),
            2 => answer = response("429 Too Many Requests\r\nRetry-After: 1", ""),
            3 => answer.truncate(answer.len() - 10),
            _ => {}
        }
        answer
    }
}

/// Writes and locks `hello/`, with its source at `server`.
fn lock_from(host: &Host, server: &Server) -> Ran {
    host.write(
        "hello/recipe.toml",
        format!(
            "format = 1\nname = 'hello'\nversion = '1'\nrevision = 1\ndescription = ''\nprogram = '/hello'\n\
             profile = 'ordinary'\n[[source]]\nname = 'hello'\nversion = '1'\nlicense = 'MIT'\n\
             locations = ['{}']\n[build]\nscript = 'exit 7'",
            server.url("/hello.tar")
        ),
    );
    host.xtask("lock hello/").ran()
}

#[test]
fn a_source_arrives_whole_after_a_503_a_429_and_a_cut() {
    let host = Host::new();
    let source = tarball(&unique(&host));
    let digest = Digest::of(&source);
    let faults = Faults::default();
    let server = Server::http(move |request| faults.apply(request, response("200 OK", &source)));
    lock_from(&host, &server).ended(0, &digest.to_string());
    assert_eq!(server.received().len(), 4);
}

#[test]
fn retries_are_bounded_and_only_for_what_may_pass() {
    for (status, requests, error) in [
        ("503 Service Unavailable", 5, "answered 503"),
        ("429 Too Many Requests\r\nRetry-After: 86400", 1, "asks for a wait of 86400 s"),
        ("404 Not Found", 1, "answered 404"),
    ] {
        let server = Server::http(move |_| response(status, ""));
        lock_from(&Host::new(), &server).ended(1, error);
        assert_eq!(server.received().len(), requests, "{status}");
    }
}

#[test]
fn the_index_of_conda_forge_is_asked_for_again() {
    let host = Host::new();
    host.become_a_checkout();
    host.write("xtask/package-tools.toml", "format = 1\n[conda]\ntool = '1'");
    let digest = "7".repeat(64);
    let record = json!({ "name": "tool", "version": "1", "build_number": 0, "sha256": digest });
    let index = json!({ "packages.conda": { "tool-1-0.conda": record } });
    let index = zstd::encode_all(index.to_string().as_bytes(), 1).unwrap();
    let faults = Faults::default();
    let server = Server::http(move |request| match request.path().contains("noarch") {
        true => faults.apply(request, response("200 OK", &index)),
        false => response("200 OK", &index),
    });
    host.xtask("lock --package-tools").env("AMPOULE_CONDA_MIRROR", server.url("")).passes();
    assert!(host.read("xtask/package-tools.lock").contains(&digest));
    assert_eq!(server.received().len(), 5);
}

#[test]
fn a_containers_blob_is_asked_for_again() {
    let host = Host::new();
    let config = json!({ "os": "linux", "architecture": "amd64", "author": unique(&host) });
    let digest = Digest::of(config.to_string());
    let faults = Faults::default();
    let registry = Server::http(move |request| match request.path().contains("/blobs/") {
        true => faults.apply(request, response("200 OK", config.to_string())),
        false => response("200 OK", json!({ "config": { "digest": digest } }).to_string()),
    });
    host.write(
        "tool/recipe.toml",
        format!(
            "format = 1\nname = 'tool'\nversion = '1'\nrevision = 1\ndescription = ''\nprogram = '/tool'\n\
             profile = 'ordinary'\n[build]\noci = {{ image = '{}/tool:1' }}",
            registry.authority
        ),
    );
    host.xtask("lock tool/").passes();
    assert!(host.read("tool/recipe.lock").contains(&digest.hex()));
    assert_eq!(registry.received().len(), 5);
}

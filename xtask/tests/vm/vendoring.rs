//! Tests `cargo xtask vendor`, and builds that have no other source.

use std::fs;
use std::process::Command;

use ampoule_admission::statement::Kind;
use ampoule_base::Digest;
use ampoule_test_support::host::*;
use serde_json::json;

use crate::containers::write_layout;
use crate::packages::{new_host, unique};
use crate::pruning::link_shared_steps;
use crate::retries::Faults;

/// Returns a builder's command with the host's own cache, and no mirror that has any file.
pub fn without_mirrors(host: &Host, words: &str) -> Command {
    let mut command = host.xtask(words);
    let empty = Server::http(|_| response("404 Not Found", "")).url("");
    for mirror in ["DEBIAN", "DEBIAN_SECURITY", "CONDA", "CRATES"] {
        command.env(format!("AMPOULE_{mirror}_MIRROR"), &empty);
    }
    command.env("AMPOULE_DEBIAN_SNAPSHOT", empty).env("CARGO_HOME", host.path("no-cargo"));
    command.env("AMPOULE_CACHE", host.path("cache"));
    command
}

/// Returns such a command in a network namespace of its own, where not even loopback has a server.
pub fn without_network(host: &Host, words: &str) -> Command {
    wrapped(&["bwrap", "--dev-bind", "/", "/", "--unshare-net"], &without_mirrors(host, words))
}

/// Asserts that `mine/NAME` is built from the folder `saved` alone, and comes out as `dist/NAME` did.
pub fn assert_same_image_offline(host: &Host, name: &str) {
    link_shared_steps(host, &["root-", "uv-"]);
    without_network(host, &format!("build-image mine/{name} --unsigned --out again"))
        .env("AMPOULE_VENDOR", "saved")
        .passes();
    assert_eq!(
        host.measurement(&format!("again/{name}")),
        host.measurement(&format!("dist/{name}"))
    );
}

/// Writes `hello/` with a source that no cache has seen, and returns that source.
fn new_hello(host: &Host) -> Vec<u8> {
    let source = tarball(&format!(
        "// {}\n#include <stdio.h>\nint main(void) {{ puts(\"hello\"); }}\n",
        unique(host)
    ));
    *host.hello_recipe().lock().unwrap() = source.clone();
    fs::remove_file(host.path("hello/recipe.lock")).unwrap();
    host.xtask("lock hello/").passes();
    source
}

#[test]
fn a_folder_holds_every_input_and_a_build_needs_no_network() {
    let host = Host::new();
    let source = format!("saved/blobs/sha256/{}", Digest::of(new_hello(&host)).hex());
    link_shared_steps(&host, &[]);
    host.xtask("vendor jq --to saved").fails(0, "export AMPOULE_VENDOR=/");
    let provenance = host.statement(SHARED.jq().to_str().unwrap(), Kind::Provenance).predicate;
    let inputs = provenance["buildDefinition"]["resolvedDependencies"].as_array().unwrap();
    let downloads: Vec<_> = inputs.iter().filter(|input| input["uri"].is_string()).collect();
    assert!(downloads.len() > 100);
    for input in downloads {
        let blob = format!("saved/blobs/sha256/{}", input["digest"]["sha256"].as_str().unwrap());
        assert!(host.path(&blob).exists(), "{input}");
    }

    let build = |vendor: &str| {
        without_network(&host, "build-image hello/ --unsigned").env("AMPOULE_VENDOR", vendor).ran()
    };
    build("").ended(1, "run `cargo xtask vendor --to FOLDER|ADDRESS`, and set AMPOULE_VENDOR");
    build("absent").ended(1, "AMPOULE_VENDOR is unusable: cannot read absent");
    build("saved").ended(1, "AMPOULE_VENDOR (saved) lacks it too");
    host.xtask("vendor hello/ --to saved").fails(0, "; 1 were new");
    host.write(&source, "other bytes");
    build("saved").ended(1, "has other contents");
    host.xtask("vendor hello/ --to saved").fails(0, "; 1 were new");
    build("saved").ended(0, "Built tool-hello");

    // What is saved already is not downloaded again, and the earlier run's list is still there.
    fs::remove_dir_all(host.path("cache/build/downloads")).unwrap();
    without_network(&host, "vendor jq hello/ --to saved").fails(0, "; 0 were new");
    assert!(host.names_in("cache/build/downloads").is_empty());
    assert_eq!(host.read("saved/index.json").matches("\"inputs-").count(), 2);
}

#[test]
fn a_destination_that_cannot_hold_inputs_is_refused() {
    let host = Host::new();
    host.write("notes/todo", "");
    host.xtask("vendor jq --to notes").fails(1, "notes holds other files");
    host.xtask("vendor jq --to localhost:1/inputs:v1").fails(1, "write `--to localhost:1/inputs`");
    host.xtask("vendor jqq --to saved").fails(1, "did you mean `jq`");
    assert!(!host.path("saved").exists());
}

#[test]
#[ignore = "needs oras and docker-registry"]
fn full_only_a_registry_holds_a_containers_layers_and_the_program_that_reads_them() {
    let host = new_host();
    let probe = file_in(&SHARED.probe(), "/bin/probe");
    let mark = unique(&host);
    let layer = tar_of([
        ("tool", Member::File(0o755, &probe)),
        ("mark", Member::File(0o644, mark.as_bytes())),
    ]);
    write_layout(&host, "layout", json!({ "Entrypoint": ["/tool", "say"] }), &[layer]);
    host.xtask("new-recipe tool --oci ./layout --out mine").passes();
    let (address, _registry) = start_registry(&host, "");
    let place = format!("{address}/team/inputs");
    host.xtask(&format!("vendor mine/tool --to {place}")).passes();
    let tags = host.tool("oras", &format!("repo tags --plain-http {place}")).passes();
    assert!(tags.text().starts_with("inputs-tool-"), "{tags:?}");

    fs::remove_dir_all(host.path("layout")).unwrap();
    link_shared_steps(&host, &["root-", "syft-"]);
    without_mirrors(&host, &format!("vendor mine/tool --to {place}")).fails(0, "; 0 were new");
    let mut build = without_mirrors(&host, "build-image mine/tool --unsigned");
    build.fails(1, "cargo xtask vendor");
    build.env("AMPOULE_VENDOR", place).fails(0, "Unpacked syft");
}

#[test]
fn a_registry_that_fails_for_a_moment_is_asked_again() {
    let host = Host::new();
    let source = new_hello(&host);
    host.edit("hello/recipe.toml", BUILD_SCRIPT, "exit 7");
    link_shared_steps(&host, &[]);
    let faults = Faults::default();
    let registry = Server::http(move |request| faults.apply(request, response("200 OK", &source)));
    without_mirrors(&host, "build-image hello/ --unsigned")
        .env("AMPOULE_VENDOR", format!("{}/inputs", registry.authority))
        .fails(1, "(exit status: 7)");
    assert_eq!(registry.received().len(), 4);
}

#[test]
#[ignore = "compiles a C library"]
fn full_only_an_empty_cache_and_a_folder_make_the_same_image() {
    let host = Host::new();
    host.xtask("vendor jq-wasm --to saved").passes();
    without_network(&host, "build-image jq-wasm --unsigned")
        .env("AMPOULE_VENDOR", "saved")
        .fails(0, "Built wasi-libc");
    let shared = SHARED.stock("jq-wasm");
    assert_eq!(host.measurement("dist/jq-wasm"), host.measurement(shared.to_str().unwrap()));
}

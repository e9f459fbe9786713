//! `new-recipe --mcp` puts a server's own listing in its image, and reviewers see all of it.

use ampoule_test_support::host::*;

use super::{build, new_host};

/// Returns a host with a copy of the shared server's recipe in `mine/trial`.
fn host_with_recipe() -> Host {
    let host = new_host();
    host.copy(SHARED.sealed_server().with_file_name("mine"), "mine");
    host
}

fn start_with(host: &Host, argument: &str) {
    host.edit(
        "mine/trial/recipe.toml",
        "\"/app/server.py\"",
        &format!("\"/app/server.py\", \"{argument}\""),
    );
}

#[test]
#[ignore = "needs the build tools"]
fn inspect_shows_the_listing_and_diff_each_changed_word_with_nothing_invisible() {
    let host = Host::trusting();
    let [usual, reworded] = [SHARED.sealed_server(), SHARED.stateful_server()];
    let inspected = host.ampoule("inspect").arg(&usual).passes();
    for text in [
        "expects secrets in API_TOKEN",
        "instructions: Add with care.",
        "tool \"add\"\n  annotations: {\"readOnlyHint\":true}\n  description: Adds two numbers.",
        "tool \"misbehave\"",
        "prompt \"greet\"\n  arguments: ",
    ] {
        assert!(inspected.text().contains(text), "no `{text}` in {}", inspected.text());
    }
    assert!(
        host.ampoule("inspect")
            .arg(&reworded)
            .passes()
            .text()
            .contains(r"three numbers.\u{200b}\u{e0041}")
    );

    let differences = host.ampoule("diff").args([&usual, &reworded]).passes();
    let widening = differences.text().split("\n\n").nth(1).unwrap();
    for line in [
        r#"MCP listing: ~ tool "add" description: Adds [-two-]{+three+} numbers.{+\u{200b}\u{e0041}+}"#,
        r#"MCP listing: + tool "summarise""#,
        "Sandbox: ~ mcp.stateful false -> true",
    ] {
        assert!(widening.contains(line), "no `{line}` in {widening}");
    }
}

#[test]
#[ignore = "needs the build tools"]
fn a_listing_that_differs_each_time_or_a_server_that_does_not_start_is_not_signed() {
    let host = host_with_recipe();
    start_with(&host, "--unsteady");
    build(&host, "trial")
        .fails(1, "so nobody could rebuild its image\n  tool \"add\" description: Adds [-");
    host.edit("mine/trial/recipe.toml", "\"/app/server.py\"", "\"/app/missing.py\"");
    let ran = build(&host, "trial")
        .fails(1, "the MCP server exited with status 2 before it answered, on gVisor");
    assert!(ran.stderr.contains("can't open file '/app/missing.py'"), "{ran:?}");
    host.edit("mine/trial/recipe.toml", "\"MODE\"", "\"API_TOKEN\"");
    build(&host, "trial").fails(1, "`API_TOKEN` is a secret, so the guest must never hold it");
    let ran = host
        .xtask("new-recipe other --npm x --mcp --secret KEY=sk-12345 --out mine")
        .fails(1, "only a variable's name");
    assert!(!ran.stderr.contains("sk-12345"));
}

#[test]
#[ignore = "needs the build tools"]
fn full_only_a_listing_that_mentions_the_date_is_taken_at_a_fixed_one() {
    let host = host_with_recipe();
    start_with(&host, "--dated");
    build(&host, "trial").passes();
    assert!(host.ampoule("inspect dist/trial").passes().text().contains("Adds on 2025-01-01."));
}

#[test]
#[ignore = "needs the build tools"]
fn full_only_a_server_rebuilds_to_the_same_bytes_and_learns_its_system_calls() {
    let host = host_with_recipe();
    let marker = super::unique(&host);
    start_with(&host, &format!("--says={marker}"));
    build(&host, "trial").passes();
    let first = host.measurement("dist/trial");
    // Only the listing leaves the cache, since the other steps have tests of their own.
    let steps = ampoule_store::cache_folder().unwrap().join("build/steps").read_dir().unwrap();
    let is_ours = |step: &std::path::PathBuf| {
        std::fs::read_to_string(step.join("listing.json"))
            .is_ok_and(|listing| listing.contains(&marker))
    };
    std::fs::remove_dir_all(steps.map(|step| step.unwrap().path()).find(is_ours).unwrap()).unwrap();
    build(&host, "trial").fails(0, "Listed");
    assert_eq!(host.measurement("dist/trial"), first);

    host.xtask("learn mine/trial --write").fails(0, "in the server's listing");
    build(&host, "trial").passes();
}

#[test]
#[ignore = "needs the build tools"]
fn full_only_a_container_image_is_sealed_with_its_entry_point() {
    let host = new_host();
    let entries = entries_of(&SHARED.sealed_server());
    let members = entries
        .values()
        .filter(|entry| entry.path.len() < 100 && !entry.path.contains("node"))
        .filter_map(|entry| {
            let member = match entry.kind() {
                kind if kind.is_file() => Member::File(entry.mode & 0o777, &entry.contents),
                kind if kind.is_symlink() => Member::Link(str::from_utf8(&entry.contents).unwrap()),
                _ => return None,
            };
            Some((&entry.path[1..], member))
        });
    let config = serde_json::json!({ "Entrypoint": ["python3", "server.py"], "Env": ["PATH=/usr/bin", "API_TOKEN="], "WorkingDir": "/app" });
    crate::containers::write_layout(&host, "layout", config, &[tar_of(members)]);
    host.xtask(
        "new-recipe boxed --oci layout:1.2 --mcp --secret API_TOKEN --out mine -- --reworded",
    )
    .fails(0, "10 tool(s)");
    build(&host, "boxed").passes();
    let request = br#"{"method": "tools/call", "params": {"name": "surroundings"}}"#;
    let ran = host.ampoule("run dist/boxed --backend gvisor").with_stdin(request).ended(0, "");
    assert!(
        ran.text().contains("--reworded") && ran.text().contains("ampoule-API_TOKEN-dummy"),
        "{ran:?}"
    );
}

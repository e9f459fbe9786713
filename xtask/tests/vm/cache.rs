//! Tests the build cache: what it reuses, and what a failed or killed build leaves in it.

use std::fs;

use ampoule_admission::statement::Kind;
use ampoule_test_support::host::*;
use serde_json::json;

#[test]
fn what_is_not_an_input_changes_nothing_and_runs_no_step() {
    let host = Host::new();
    host.copy(SHARED.jq(), "original");
    host.become_a_checkout();
    host.write(".gitignore", "/dist\n/home\n/original\n");
    let git = |words: &str| {
        host.command("git", &format!("-c user.name=test -c user.email=test@example.org {words}"))
            .passes()
    };
    for words in [
        "init",
        "remote add origin https://me:token@example.org/team/tools.git",
        "add .",
        "commit -m start",
    ] {
        git(words);
    }
    let build = |dirty| {
        let ran = host.xtask("build-image jq").passes();
        let steps = ["Fetching", "Building", "Packing", "Testing"];
        assert!(!steps.iter().any(|step| ran.stderr.contains(step)), "{ran:?}");
        assert_eq!(host.measurement("dist/jq"), host.measurement("original"));
        let commit = git("rev-parse HEAD").text().trim().to_owned();
        let source = json!({ "repository": "https://example.org/team/tools", "commit": commit, "dirty": dirty });
        assert_eq!(
            host.statement("dist/jq", Kind::Provenance).predicate["buildDefinition"]["externalParameters"]
                ["source"],
            source
        );
    };
    build(false);
    for file in [
        "README.md",
        "Cargo.toml",
        "Cargo.lock",
        "runtime/src/lib.rs",
        "init-runner/src/.main.rs.swp",
    ] {
        host.write(file, "changed");
    }
    for file in
        ["tool-recipes/jq/recipe.toml", "tool-recipes/jq/recipe.lock", "kernel-configs/base.config"]
    {
        host.write(
            file,
            format!("\u{feff}# A new comment.\r\n\r\n{}", host.read(file).replace('\n', "\r\n")),
        );
    }
    build(true);
}

/// Gives `hello/` a script that no cache has seen, and that takes long enough to be caught running.
fn make_slow_and_new(host: &Host) {
    let script = format!(
        "# {:?}\nmkdir /out/bin; echo half > /out/bin/hello; sleep 3; $CC -o /out/bin/hello hello.c",
        host.path("")
    );
    host.edit("hello/recipe.toml", BUILD_SCRIPT, &script);
}

#[test]
fn a_killed_build_leaves_nothing_that_the_next_one_uses() {
    let host = Host::trusting();
    host.hello_recipe();
    make_slow_and_new(&host);
    let mut build = host.build_hello().start();
    let progress =
        std::io::BufRead::lines(std::io::BufReader::new(build.child().stderr.take().unwrap()));
    assert!(progress.map(Result::unwrap).any(|line| line.contains("Building tool-hello")));
    std::thread::sleep(std::time::Duration::from_millis(500));
    drop(build);
    assert!(!host.path("dist/hello").exists());
    host.build_hello().fails(0, "Built tool-hello");
    assert_eq!(host.run("dist/hello", "", &[]).passes().text(), "hello\n");
}

#[test]
fn two_builds_at_once_share_each_step_and_leave_one_whole_image() {
    let host = Host::trusting();
    host.hello_recipe();
    make_slow_and_new(&host);
    let builds = [host.build_hello().start(), host.build_hello().start()]
        .map(|build| build.finish().ended(0, ""));
    assert_eq!(builds[0].stdout, builds[1].stdout);
    assert_eq!(builds.iter().filter(|build| build.stderr.contains("Built tool-hello")).count(), 1);
    assert_eq!(host.names_in("dist"), ["hello"]);
    host.ampoule("verify dist/hello").passes();
}

#[test]
fn a_full_disk_leaves_no_cache_entry_and_no_half_image() {
    let host = Host::new();
    // Building the shared images first fills the build cache.
    let _ = SHARED.jq();
    fs::create_dir(host.path("small")).unwrap();
    let small = host.path("small").display().to_string();
    let on_small_disk = |size, afterwards, build: &std::process::Command| {
        let script = format!("\"$@\"; status=$?; {afterwards}; exit $status");
        wrapped(
            &[
                "bwrap",
                "--dev-bind",
                "/",
                "/",
                "--size",
                size,
                "--tmpfs",
                &small,
                "sh",
                "-c",
                &script,
                "sh",
            ],
            build,
        )
    };
    let out = on_small_disk("1000000", "ls -A small", &host.xtask("build-image jq --out small"))
        .fails(1, "No space left on device");
    assert_eq!(out.text(), "");

    // The downloads are only linked, and the builder's own inputs fit, so only unpacking fails.
    let downloads = ampoule_store::cache_folder().unwrap().join("build/downloads");
    let mut build = host.xtask("build-image jq");
    build.env("AMPOULE_CACHE", &small).env("DOWNLOADS", downloads);
    let link_downloads =
        "mkdir -p small/build/downloads; ln -s \"$DOWNLOADS\"/* small/build/downloads; exec \"$@\"";
    let build = wrapped(&["sh", "-c", link_downloads, "sh"], &build);
    let cache = on_small_disk(
        "20000000",
        "cd small/build; find steps scratch -mindepth 1 -type d ! -path 'steps/inputs-*'",
        &build,
    )
    .fails(1, "No space left on device");
    assert_eq!(cache.text(), "");
}

//! Tests that the installed programs build, verify and run jq with no checkout present.

use ampoule_admission::statement::Kind;
use ampoule_test_support::host::*;
use serde_json::Value;

use super::cargo;

/// Uses the programs in `bin/` with every checkout hidden. Returns the source that the provenance
/// says they came from.
fn build_verify_and_run(host: &Host) -> Value {
    let run = |words: &str| {
        let (program, words) = words.split_once(' ').unwrap();
        let hidden = ["bwrap", "--dev-bind", "/", "/", "--tmpfs", checkout().to_str().unwrap()];
        wrapped(&hidden, &host.command(host.path("bin").join(program), words))
    };
    run("ampoule-build keygen keys").passes();
    run("ampoule-build build-image jq --key keys/ampoule.key").passes();
    assert_eq!(host.measurement("dist/jq"), host.measurement(SHARED.jq().to_str().unwrap()));
    run("ampoule trust add keys/ampoule.pub").passes();
    run("ampoule verify dist/jq").passes();
    assert_eq!(
        run("ampoule run dist/jq --accel tcg -- add").with_stdin(b"[1,2,3]").ended(0, "").text(),
        "6\n"
    );
    run("ampoule-build lock jq").fails(1, "only in a checkout");
    for (program, flag) in [("ampoule", "--allow-host"), ("ampoule-build", "--no-cache")] {
        let script = run(&format!("{program} completions bash")).passes();
        assert!(script.text().contains(flag));
        host.command("bash", "-n").with_stdin(&script.stdout).ended(0, "");
    }
    host.statement("dist/jq", Kind::Provenance).predicate["buildDefinition"]["externalParameters"]["source"].clone()
}

/// Makes `folder` a repository with the checkout's files, committed. Returns the commit.
fn publish_checkout(host: &Host, folder: &str) -> String {
    let files = host
        .command("git", "ls-files -z --cached --others --exclude-standard")
        .current_dir(checkout())
        .passes();
    for file in files.text().split_terminator('\0').filter(|file| checkout().join(file).exists()) {
        host.copy(checkout().join(file), &format!("{folder}/{file}"));
    }
    let git = |words: &str| {
        let mut git = host.command(
            "git",
            &format!("-C {folder} -c user.name=test -c user.email=test@example.invalid {words}"),
        );
        git.envs(
            ["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"].map(|name| (name, "2026-01-01T00:00:00Z")),
        )
        .passes()
    };
    ["init", "add --all", "commit --no-gpg-sign --message=test"]
        .into_iter()
        .for_each(|words| drop(git(words)));
    git("rev-parse HEAD").text().trim().into()
}

#[test]
fn the_builder_carries_its_inputs_and_notices_if_the_cache_changes_them() {
    let host = Host::new();
    host.copy(builder(), "bin/ampoule-build");
    host.copy(runtime(), "bin/ampoule");
    build_verify_and_run(&host);

    let learn = || host.xtask("learn jq-wasm").env("AMPOULE_CACHE", host.path("cache")).ran();
    learn().ended(1, "none to learn");
    let inputs = &host.names_in("cache/build/steps")[0];
    host.edit(
        &format!("cache/build/steps/{inputs}/ampoule/tool-recipes/jq/recipe.toml"),
        "make",
        "make -k",
    );
    learn().ended(1, "were changed in the cache");
}

#[test]
#[ignore = "compiles the runtime three times"]
fn from_scratch_each_feature_of_the_library_compiles_alone() {
    let host = Host::new();
    let manifest = read_toml(checkout().join("runtime/Cargo.toml"));
    for feature in manifest["features"]["default"].as_array().unwrap() {
        let alone = "clippy --locked --package ampoule --no-default-features --features";
        let words = format!("{alone} {} -- --deny=warnings", feature.as_str().unwrap());
        cargo(&host, &words).current_dir(checkout()).passes();
    }
}

#[test]
#[ignore = "compiles both programs for release"]
fn from_scratch_cargo_install_takes_a_git_url() {
    let host = Host::new();
    let commit = publish_checkout(&host, "origin");
    let url = format!("file://{}", host.path("origin").display());
    let mut install =
        cargo(&host, &format!("install --locked --root . --git {url} ampoule ampoule-build"));
    install.arg("--target-dir").arg(lasting_folder("install")).passes();
    std::fs::remove_dir_all(host.path("origin")).unwrap();
    let source = build_verify_and_run(&host);
    assert_eq!(
        (source["commit"].as_str(), source["dirty"].as_bool()),
        (Some(&*commit), Some(false))
    );
}

#[test]
#[ignore = "compiles both programs for release, twice"]
fn from_scratch_the_tarball_works_and_a_second_build_gives_the_same_bytes() {
    let host = Host::new();
    let commit = publish_checkout(&host, "first");
    host.copy("first", "elsewhere/second");
    let dist = |folder: &str, options: &str| {
        host.xtask(&format!("dist {options}"))
            .current_dir(host.path(folder))
            .passes()
            .text()
            .to_owned()
    };
    let listing = dist("first", "");
    let tarball = listing.split_whitespace().find(|word| word.ends_with(".tar.xz")).unwrap();
    host.command("tar", &format!("-xf first/{tarball} --strip-components=1")).passes();
    assert!(host.read("share/zsh/site-functions/_ampoule").starts_with("#compdef ampoule"));
    std::fs::remove_dir_all(host.path("first")).unwrap();
    let source = build_verify_and_run(&host);
    assert_eq!(
        (source["commit"].as_str(), source["dirty"].as_bool()),
        (Some(&*commit), Some(false))
    );
    assert_eq!(dist("elsewhere/second", "--no-cache"), listing);
}

/// Returns the program that `AMPOULE_TEST_STATIC` names, or else the one that `dist` writes.
fn static_runtime(host: &Host) -> std::path::PathBuf {
    std::env::var_os("AMPOULE_TEST_STATIC").map(Into::into).unwrap_or_else(|| {
        publish_checkout(host, "source");
        let listing = host.xtask("dist").current_dir(host.path("source")).passes();
        let path = listing.text().split_whitespace().find(|word| word.ends_with("-static"));
        host.path("source").join(path.unwrap())
    })
}

#[test]
#[ignore = "compiles both programs for release"]
fn from_scratch_the_static_runtime_needs_no_other_file() {
    let host = Host::trusting();
    host.copy(static_runtime(&host), "ampoule");
    host.command("chmod", "+x ampoule").passes();
    host.copy(SHARED.stock("jq-wasm"), "jq-wasm");
    host.write("etc/hosts", "127.0.0.1 lists.test\n");
    // A program that obeyed this file would look for the module, and find no host.
    host.write("etc/nsswitch.conf", "hosts: absent\n");
    host.write("etc/ssl/certs/ca-certificates.crt", AUTHORITY.pem());
    // This root has no C library, and no program but this one.
    let alone = |words: &str| {
        let root = "--bind . / --proc /proc --dev /dev --clearenv --chdir /";
        let homes = "--setenv AMPOULE_HOME /home --setenv AMPOULE_CACHE /cache";
        host.command("bwrap", &format!("{root} {homes} /ampoule {words}"))
    };
    assert_eq!(alone("run ./jq-wasm -- add").with_stdin(b"[1,2,3]").ended(0, "").text(), "6\n");
    for backend in ["gvisor", "qemu --accel tcg"] {
        let mut call = host.command(host.path("ampoule"), &format!("run --backend {backend}"));
        let sum = call.arg(SHARED.jq()).args(["--", "add"]).with_stdin(b"[1,2,3]");
        assert_eq!(sum.ended(0, "").text(), "6\n");
    }

    host.add_to_policy("[revocation-list]\nsigner = 'release'");
    host.xtask("revoke --key").arg(SHARED.key()).passes();
    let list = host.read("revocations.sigstore.json");
    let server = Server::start(Some(&["lists.test"]), move |_| response("200 OK", &list));
    let url = server.url("/list").replace("localhost", "lists.test");
    alone(&format!("trust update {url}")).passes();
    alone(&format!("trust update {}", url.replace("lists.test", "127.0.0.1")))
        .fails(125, "certificate");
}

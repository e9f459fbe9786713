//! Tests locks and downloads.

use ampoule_test_support::host::*;

use crate::packages::unique;
use crate::pruning::link_shared_steps;
use crate::vendoring::without_mirrors;

#[test]
fn a_download_with_the_wrong_digest_stops_the_build() {
    let host = Host::new();
    host.hello_recipe();
    let lock = host.read("hello/recipe.lock");
    let digest = lock.split('"').rfind(|word| word.starts_with("sha256:")).unwrap();
    host.edit("hello/recipe.lock", digest, &format!("sha256:{}", "0".repeat(64)));
    let ran = host.build_hello().fails(1, "hello 1.0 from http://127.0.0.1");
    assert!(ran.stderr.contains(&format!(
        "has the wrong digest\n  pinned      sha256:{}\n  downloaded  {digest}",
        "0".repeat(64)
    )));
    assert!(!host.path("dist/hello").exists());
}

#[test]
fn a_file_that_the_pool_has_dropped_comes_from_the_archive_that_apt_knows() {
    let host = Host::new();
    host.hello_recipe();
    // The source is new each time, so that no cache has it. The script does not use it.
    let source = tarball(&format!("// {:?}", host.path("")));
    let digest = ampoule_base::Digest::of(&source);
    let archive = serve(move |head, stream| {
        match head.starts_with("GET /archive/20260101T000000Z/pool/hello.tar ") {
            true => respond(stream, "200 OK", &source),
            false => respond(stream, "404 Not Found", b""),
        }
    });
    let recipe = host.read("hello/recipe.toml");
    let url = recipe.split('\'').find(|word| word.starts_with("http://")).unwrap();
    host.write(
        "hello/recipe.toml",
        recipe.replace(url, "debian:pool/hello.tar").replace(BUILD_SCRIPT, "exit 7"),
    );
    host.write(
        "hello/recipe.lock",
        format!(
            "format = 1\n[[source]]\nname = 'hello'\nversion = '1.0'\ndigest = '{digest}'\n\
         locations = ['debian:pool/hello.tar', 'debian-snapshot:20260101T000000Z/pool/hello.tar']"
        ),
    );
    let mut build = host.build_hello();
    build
        .env("AMPOULE_DEBIAN_MIRROR", format!("http://{archive}/debian"))
        .env_remove("AMPOULE_DEBIAN_SNAPSHOT");
    // apt reads this file in place of the host's own settings, which may name the real archive.
    let with_archive = |address: &str| {
        host.write(
            "apt.conf",
            format!(
                "Dir::Etc \"/nonexistent\"; Acquire::Snapshots::URI::Origin::Debian \"{address}\";"
            ),
        );
        host.path("apt.conf")
    };
    build.env("APT_CONFIG", with_archive("no")).fails(1, "set AMPOULE_DEBIAN_SNAPSHOT");
    build
        .env("APT_CONFIG", with_archive(&format!("http://{archive}/archive/@SNAPSHOTID@/")))
        .fails(1, "(exit status: 7)");
}

#[test]
fn only_lock_changes_a_pin_and_a_pinned_version_keeps_its_digest() {
    let host = Host::new();
    let served = host.hello_recipe();
    let lock = host.read("hello/recipe.lock");
    *served.lock().unwrap() = tarball("swapped upstream");
    host.xtask("lock hello/").passes();
    host.edit("hello/recipe.toml", "'1.0'\nlicense", "'1.1'\nlicense");
    host.build_hello().fails(1, "does not pin hello 1.1\n  hint: run `cargo xtask lock");
    assert_eq!(host.read("hello/recipe.lock"), lock);
    host.xtask("lock hello/")
        .fails(0, &ampoule_base::Digest::of(tarball("swapped upstream")).to_string());
}

#[test]
fn the_old_file_cannot_be_pinned_under_a_new_version() {
    let host = Host::new();
    host.hello_recipe();
    let lock = host.read("hello/recipe.lock");
    host.edit("hello/recipe.toml", "'1.0'\nlicense", "'1.3.2'\nlicense");
    host.xtask("lock hello/").fails(1, "hello 1.3.2 would be the same file as hello 1.0");
    assert_eq!(host.read("hello/recipe.lock"), lock);

    // With the lock gone, the file's name still gives it away.
    std::fs::remove_file(host.path("hello/recipe.lock")).unwrap();
    host.edit("hello/recipe.toml", "hello.tar", "hello-1.3.1.tar");
    host.xtask("lock hello/").fails(1, "hello-1.3.1.tar is not version 1.3.2 of hello");
}

#[test]
fn upstream_is_tried_last_and_the_error_names_the_mirror_setting_and_vendor() {
    let host = Host::new();
    host.hello_recipe();
    link_shared_steps(&host, &[]);
    let source = tarball(&unique(&host));
    let digest = ampoule_base::Digest::of(&source);
    let upstream = Server::http(move |request| match request.path() {
        "/v1_0/hello-1.0.tar" => response("200 OK", &source),
        _ => response("200 OK", "repacked"),
    });
    let recipe = host.read("hello/recipe.toml");
    let url = recipe.split('\'').find(|word| word.starts_with("http://")).unwrap();
    let recipe = recipe.replace(url, "debian:pool/hello.tar").replace(BUILD_SCRIPT, "exit 7");
    host.write(
        "hello/recipe.lock",
        format!(
            "format = 1\n[[source]]\nname = 'hello'\nversion = '1.0'\ndigest = '{digest}'\n\
             locations = ['debian:pool/hello.tar']"
        ),
    );
    let build = |path: &str| {
        let line = format!("upstream = '{}'\n[build]", upstream.url(path));
        host.write("hello/recipe.toml", recipe.replace("[build]", &line));
        without_mirrors(&host, "build-image hello/ --unsigned").ran()
    };
    build("/hello.tar").ended(1, "with {version} for the version");
    build("/{version}/{name}.tar").ended(1, "with {version} for the version");
    build("/other-{version}.tar")
        .ended(1, "/other-1.0.tar: this is not the file that is pinned")
        .ended(1, "hint: set AMPOULE_DEBIAN_MIRROR")
        .ended(1, "cargo xtask vendor");
    build("/v{underscored-version}/hello-{version}.tar").ended(1, "(exit status: 7)");
    host.xtask("lock hello/").passes();
    assert!(!host.read("hello/recipe.lock").contains(&upstream.authority));
}

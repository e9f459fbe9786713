//! The test of the released API would prove nothing if it did not also pass at the release.

use ampoule_test_support::host::*;

#[test]
#[ignore = "compiles the first release, from the repository's history"]
fn full_only_the_test_of_the_released_api_passes_at_the_release() {
    let host = Host::new();
    let mut archive = host.command("git", "archive 27f8f89 --prefix=release/ --output");
    archive.arg(host.path("release.tar")).current_dir(checkout()).passes();
    host.command("tar", "-xf release.tar").passes();
    let test = "runtime/tests/released_api";
    host.copy(checkout().join(test), &format!("release/{test}"));

    let mut cargo = super::cargo(&host, "test --locked -p ampoule --test released_api");
    cargo.current_dir(host.path("release"));
    let ran = cargo.arg("--target-dir").arg(lasting_folder("release")).passes();
    assert!(ran.text().contains("test result: ok. 5 passed"), "{ran:?}");
}

//! Tests the files that `dist` writes for an arm64 host. The engine's tests boot such a host.

use ampoule_test_support::host::*;

#[test]
#[ignore = "compiles the runtime for release"]
fn dist_writes_a_runtime_that_verifies_and_a_container_with_its_sandboxes() {
    let host = Host::trusting();
    let mut dist = host.xtask("dist --platform linux/arm64 --out");
    dist.arg(host.path("dist")).current_dir(checkout()).passes();
    host.xtask("sign-dist dist --key").arg(SHARED.key()).passes();
    let version = env!("CARGO_PKG_VERSION");
    let file = |ending| format!("dist/ampoule-{version}-aarch64-linux{ending}");

    let settings = read_toml(installed("AMPOULE_TEST_ARM64_CARGO"));
    let emulator = settings["target"]["aarch64-unknown-linux-gnu"]["runner"][0].as_str().unwrap();
    let runtime = |words| host.command(emulator, &format!("{} {words}", file("-static")));
    host.copy(SHARED.jq(), "for-x86");
    host.copy(SHARED.for_arm64("jq", "jq".as_ref()), "jq");
    runtime("add ./jq").passes();
    runtime("add ./for-x86").fails(0, "on linux/amd64");
    assert!(runtime("inspect jq").passes().text().contains("linux/arm64"));
    host.repack("jq", "initrd", |initrd| initrd.push(0));
    runtime("run ./jq").fails(126, "no trusted signature covers this image");

    let listing = host.command("tar", &format!("-tf {}", file(".tar.xz"))).passes();
    assert!(listing.text().contains("/bin/ampoule\n") && !listing.text().contains("ampoule-build"));
    let archive = file(".oci.tar");
    let config = format!("manifest fetch-config --oci-layout {archive}:{version}");
    assert_eq!(host.tool("oras", &config).passes().json()["architecture"], "arm64");
    let found = host.tool("syft", &format!("oci-archive:{archive} --output json")).passes().json();
    let packages = found["artifacts"].as_array().unwrap();
    for name in ["qemu-system-arm", "runsc", "ampoule"] {
        assert!(packages.iter().any(|package| package["name"] == name), "{name}");
    }
}

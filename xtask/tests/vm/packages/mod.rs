//! `new-recipe` makes a working image of a Debian, PyPI or npm package, with no edit.

mod debian;
mod mcp;
mod npm;
mod preparation;
mod pypi;

use std::process::Command;

use ampoule_admission::statement::Kind;
use ampoule_base::Digest;
use ampoule_test_support::host::*;

/// The flags of `ampoule run` for each tier of a Linux image.
pub const TIERS: [&str; 2] = ["--backend gvisor", "--backend qemu --accel tcg"];

/// Returns a host that trusts the shared key, once the build cache has the kernel of a root disk.
pub fn new_host() -> Host {
    SHARED.probe_on_disk();
    Host::trusting()
}

/// Returns a command that builds `mine/NAME` into `dist/NAME`.
pub fn build(host: &Host, name: &str) -> Command {
    let mut build = host.xtask(&format!("build-image mine/{name} --key"));
    build.arg(SHARED.key());
    build
}

pub fn sbom_of(host: &Host, name: &str) -> String {
    String::from_utf8(host.statement(&format!("dist/{name}"), Kind::Sbom).to_json()).unwrap()
}

/// Returns text that no earlier run has put in the download cache.
pub fn unique(host: &Host) -> String {
    host.path("").display().to_string()
}

/// Removes a file from the download cache, and returns its digest.
pub fn forget_download(contents: &[u8]) -> Digest {
    let digest = Digest::of(contents);
    let downloads = ampoule_store::cache_folder().unwrap().join("build/downloads");
    std::fs::remove_file(downloads.join(digest.hex())).unwrap();
    digest
}

/// Asserts that the policy can refuse the image in `dist/NAME` by each of `ranges`.
pub fn assert_revocable(host: &Host, name: &str, ranges: &[&str]) {
    for range in ranges {
        host.write(
            "next.toml",
            format!("{}\n[revoked]\ncomponents = ['{range}']", host.read("home/policy.toml")),
        );
        host.ampoule(&format!("verify dist/{name} --policy next.toml")).fails(126, "revoked");
    }
}

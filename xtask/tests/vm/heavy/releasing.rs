//! Tests a release and a kernel fix, with a second party that compiles everything for itself.

use ampoule_test_support::host::*;

use crate::releases::two_parties::release_twice;

const FIX: &str = "\
Fix CVE-2026-99999, a flaw that exists only in this test.

--- a/init/version.c
+++ b/init/version.c
@@ -0,0 +1 @@
+const char test_fix[] __attribute__((used, section(\".rodata\"))) = \"CVE-2026-99999\";
";

#[test]
#[ignore = "compiles three kernels"]
fn a_host_follows_two_parties_forwards_and_never_back() {
    let rebuilder = Host::new();
    let _ = ["jq", "rg", "jq-wasm"].map(|tool| SHARED.stock(tool));
    rebuilder.copy(
        ampoule_store::cache_folder().unwrap().join("build/downloads"),
        "cache/build/downloads",
    );
    let patch_the_kernel = |checkout: &Host| {
        checkout.write("kernel-configs/fix.patch", FIX);
        checkout.edit(
            "xtask/toolchain.toml",
            "link-without-inet.patch\"",
            "link-without-inet.patch\", \"kernel-configs/fix.patch\"",
        );
        let pin = format!(
            "[[patch]]\npath = \"kernel-configs/fix.patch\"\ndigest = \"{}\"\n",
            ampoule_base::Digest::of(FIX)
        );
        checkout.write("xtask/toolchain.lock", checkout.read("xtask/toolchain.lock") + &pin);
    };
    // The version and the revision stay as they were, so only the catalogue says which image is newer.
    release_twice(&rebuilder.path("cache"), patch_the_kernel, |difference| {
        assert!(
            difference.contains("~ kernel") && !difference.contains("~ revision"),
            "{difference}"
        );
    });
}

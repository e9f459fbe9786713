//! The tests that a run leaves out. They are reported as skipped, never as passed.

use std::env;
use std::path::Path;

use ampoule_engine::{BackendKind, find_on_path};

/// How much of the suite a run covers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// The tests that need no image and no virtual machine.
    WithoutVms,
    /// What CI runs.
    Usual,
    /// The slow tests too.
    Full,
}

/// Some tests that a run leaves out, and why.
pub struct Skip {
    /// The tests, in the language of nextest's filtersets.
    pub filter: String,
    pub reason: &'static str,
}

/// Returns the tests that a run of this depth leaves out on this host.
pub fn at(depth: Depth) -> Vec<Skip> {
    let named = |name: &str, reason| Skip { filter: format!("test({name})"), reason };
    let mut skipped = Vec::new();
    if !names_a_folder("SIGSTORE_CONFORMANCE") {
        let reason = "SIGSTORE_CONFORMANCE names no folder of cases";
        skipped.push(named("every_sigstore_conformance_case", reason));
    }
    if find_on_path("apt-get").is_none() {
        skipped.push(named("apt::tests::", "this host has no apt"));
    }
    if depth == Depth::WithoutVms {
        skipped.push(Skip { filter: "binary(=vm)".into(), reason: "needs `cargo xtask test`" });
        return skipped;
    }
    skipped.push(named("kvm_only_", "another test runs these, inside the KVM test host"));
    if !names_a_folder("AMPOULE_TEST_RELEASED") {
        let reason = "AMPOULE_TEST_RELEASED names no folder of releases";
        skipped.push(Skip { filter: "test(/^released::/) and binary(=vm)".into(), reason });
    }
    if !names_a_folder("AMPOULE_TEST_ADVISORIES") {
        let reason = "AMPOULE_TEST_ADVISORIES names no folder of the kernel's CVE records";
        skipped.push(named("real_advisories_", reason));
    }
    if !has_firecracker() {
        let reason = "firecracker is not on PATH or at AMPOULE_FIRECRACKER";
        skipped.push(named("the_core_suite_passes_on_firecracker", reason));
    }
    if depth != Depth::Full {
        return skipped;
    }
    if env::var_os("AMPOULE_TEST_ARM64_FIRECRACKER").is_none() {
        let reason = "AMPOULE_TEST_ARM64_FIRECRACKER names no Firecracker for arm64";
        skipped.push(named("arm64_host::firecracker_", reason));
    }
    if find_on_path("mmdebstrap").is_none() {
        let reason = "needs mmdebstrap; install it with `sudo apt-get install mmdebstrap`";
        skipped.push(named("heavy::newer_host::", reason));
    }
    skipped
}

fn names_a_folder(variable: &str) -> bool {
    env::var_os(variable).is_some_and(|path| Path::new(&path).is_dir())
}

fn has_firecracker() -> bool {
    ampoule_engine::host_architecture().is_ok_and(|architecture| {
        BackendKind::named("firecracker")
            .is_some_and(|backend| backend.locate(architecture).is_ok())
    })
}

//! Runs the conformance suite on the lighter tiers.

use ampoule_admission::Manifest;
use ampoule_test_support::host::*;

/// The parts of the suite that apply to gVisor.
pub const GVISOR_SUITES: &str = "calls::pipeline calls::files calls::hostile calls::confinement calls::ordinary calls::preparation";
/// The first two need a virtual machine. The last can crash gVisor, and has its own test in `tiers`.
pub const GVISOR_SKIPPED: [&str; 3] = ["a_guest_kernel_panic", "shared_snapshot", "a_fork_bomb"];

/// Runs `suites` on `backend` without the `skipped` tests, and returns how many passed.
fn run_suite(backend: &str, suites: &str, skipped: &[&str]) -> usize {
    let host = Host::new();
    let mut suite =
        host.command(std::env::current_exe().unwrap(), &format!("{suites} --color=never"));
    suite.args(skipped.iter().flat_map(|name| ["--skip", name]));
    suite
        .env("AMPOULE_TEST_BACKEND", format!("--backend {backend}"))
        .env("AMPOULE_TEST_IMAGES", &SHARED.0);
    suite.passes().text().matches("... ok").count()
}

#[test]
#[ignore = "runs this program again, with every processor"]
fn the_conformance_suite_passes_on_gvisor() {
    SHARED.probe_on_disk();
    assert!(run_suite("gvisor", GVISOR_SUITES, &GVISOR_SKIPPED) >= 40);
}

#[test]
#[ignore = "runs this program again, with every processor"]
fn the_conformance_suite_passes_on_webassembly() {
    let host = Host::trusting();
    host.copy(SHARED.stock("python-wasm"), "probe");
    let script = include_bytes!("../../../../../xtask/tests/probe/sitecustomize.py");
    host.put_in_image("probe", "/usr/lib/python3.13/sitecustomize.py", 0o444, script);
    host.repack("probe", "manifest.json", |bytes| {
        let [mut ours, probe] =
            [&*bytes, &members(&SHARED.probe())[0]].map(|json| Manifest::from_json(json).unwrap());
        ours.tool.name = probe.tool.name;
        ours.capabilities.limits = probe.capabilities.limits;
        *bytes = ours.to_json();
    });
    host.vouch_for("probe");
    host.command("cp", "-rT probe").arg(SHARED.0.join("probe-wasm")).passes();
    // The modules are compiled first, so that the tests' memory figures leave the compiler out.
    host.ampoule("run ./probe -- say ready").passes();
    host.ampoule("run").arg(SHARED.stock("jq-wasm")).args(["--", "-n", "1"]).passes();

    // These need processes, a kernel, a VMM, links or a bad pointer. `wasm` has their counterparts.
    // The last is a test of musl's allocator, which a module does not use.
    let skipped = [
        "a_fork_bomb",
        "a_guest_kernel_panic",
        "a_vmm_killed",
        "discarded_output",
        "a_crash",
        "a_freed_page",
    ];
    assert!(run_suite("wasm", "calls::pipeline calls::files calls::hostile", &skipped) >= 25);
}

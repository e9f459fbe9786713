//! Runs the conformance suite with the arm64 runtime, in an emulated arm64 host. That host has Debian
//! 13's kernel, QEMU and runsc, and runs this test program as it is compiled for arm64.

use std::path::{Path, PathBuf};

use ampoule_base::text::shell_word;
use ampoule_test_support::host::*;

use super::emulated_host::EmulatedHost;
use super::kvm_host::{CORE, Selection};
use super::tiers::{GVISOR_SKIPPED, GVISOR_SUITES};

const MODULES: [&str; 4] = ["netfs", "9pnet", "9pnet_virtio", "9p"];
/// The emulated processor has EL2, for KVM.
const QEMU: &str = "qemu-system-aarch64 -M virt,virtualization=on,gic-version=3 \
     -cpu max,sve=off,pauth-impdef=on";

/// Compiles the runtime and this test program for arm64, and returns the path of the second.
fn compile() -> PathBuf {
    let words = "build --locked --message-format=json --package=ampoule --package=ampoule-engine \
         --bin=ampoule --test=vm --config";
    let mut cargo = Host::new().command(env!("CARGO"), words);
    cargo.arg(installed("AMPOULE_TEST_ARM64_CARGO")).current_dir(checkout());
    let messages = cargo.env_remove("RUSTC_WORKSPACE_WRAPPER").passes();
    let own_program = |line: &str| {
        let message: serde_json::Value = serde_json::from_str(line).ok()?;
        let is_own =
            Path::new(message["manifest_path"].as_str()?).starts_with(env!("CARGO_MANIFEST_DIR"));
        message["executable"].as_str().filter(|_| is_own).map(PathBuf::from)
    };
    messages.text().lines().find_map(own_program).unwrap()
}

/// Returns a folder like that of the shared images, with the arm64 ones under their plain names.
fn images(host: &Host) -> PathBuf {
    let probe = checkout().join("xtask/tests/probe");
    host.copy(SHARED.for_arm64("probe", &probe), "images/probe");
    host.copy(
        SHARED.for_arm64("probe-on-disk", &probe.join("on-disk.toml")),
        "images/probe-on-disk",
    );
    for tool in ["jq", "curl"] {
        host.copy(SHARED.for_arm64(tool, tool.as_ref()), &format!("images/{tool}"));
    }
    host.copy(SHARED.stock("jq-wasm"), "images/jq-wasm");
    for name in ["ampoule.key", "ampoule.pub", "host.key"] {
        host.copy(SHARED.0.join(name), &format!("images/{name}"));
    }
    host.path("images")
}

fn run_on_arm64(flags: &str, (filters, at_least): (&str, u32), firecracker: Option<PathBuf>) {
    let host = Host::new();
    let program = compile();
    let packages = installed("AMPOULE_TEST_ARM64_ROOT");
    let mut variables = vec![("AMPOULE_TEST_IMAGES", images(&host))];
    variables.extend(firecracker.map(|path| ("AMPOULE_FIRECRACKER", path)));

    // The root is in memory, and has this machine's files at their own paths where the tests need them.
    let mut root = format!(
        "/busybox mount -t tmpfs -o mode=755 root /host
/busybox mkdir /host/dev /host/etc /host/proc /host/sys /host/tmp /host/usr
/busybox mount -o bind /machine{}/usr /host/usr
for folder in bin lib sbin; do /busybox ln -s usr/$folder /host/$folder; done
echo 127.0.0.1 localhost > /host/etc/hosts",
        shell_word(&packages)
    );
    let folders =
        variables.iter().map(|(_, path)| if path.is_dir() { path } else { path.parent().unwrap() });
    for folder in folders.chain([checkout(), program.ancestors().nth(2).unwrap()]).map(shell_word) {
        root += &format!(
            "\n/busybox mkdir -p /host{folder}\n/busybox mount -o bind /machine{folder} /host{folder}"
        );
    }
    let console = "ttyAMA0";
    EmulatedHost { packages, modules: &MODULES, root, qemu: QEMU, console, program, variables }
        .run(flags, filters, at_least);
}

#[test]
#[ignore = "needs Debian's packages for arm64"]
fn qemu_with_kvm_passes_the_core_suite() {
    run_on_arm64("--backend qemu --accel kvm", CORE, None);
}

#[test]
#[ignore = "needs Debian's packages for arm64, and Firecracker"]
fn firecracker_passes_the_core_suite() {
    let firecracker = installed("AMPOULE_TEST_ARM64_FIRECRACKER").canonicalize().unwrap();
    run_on_arm64("--backend firecracker", CORE, Some(firecracker));
}

#[test]
#[ignore = "needs Debian's packages for arm64"]
fn gvisor_passes_its_part_of_the_core_suite() {
    let suites = GVISOR_SUITES.split(' ').map(|suite| format!("{suite}::core_"));
    let skipped = GVISOR_SKIPPED.map(|name| format!("--skip {name}"));
    let filters = Vec::from_iter(suites.chain(skipped)).join(" ");
    run_on_arm64("--backend gvisor", (&filters, 20), None);
}

/// The tests that need only jq. The others need CPython as their probe, which is too slow to compile
/// under emulation.
const WITH_JQ: Selection = ("::core_jq_ ::core_an_image_that_was_changed", 2);

#[test]
#[ignore = "needs Debian's packages for arm64"]
fn webassembly_runs_jq() {
    run_on_arm64("--backend wasm", WITH_JQ, None);
}

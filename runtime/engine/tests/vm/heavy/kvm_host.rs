//! Runs the conformance suite's core under real KVM, in an emulated x86-64 host. That host has this
//! machine's files as its root, and runs this very test program.

use ampoule_test_support::host::*;

use super::emulated_host::EmulatedHost;
use crate::backend::locate;

#[rustfmt::skip]
const MODULES: [&str; 14] = [
    "irqbypass", "kvm", "ccp", "kvm-amd",
    "virtio", "virtio_ring", "virtio_pci_legacy_dev", "virtio_pci_modern_dev", "virtio_pci",
    "netfs", "fscache", "9pnet", "9pnet_virtio", "9p",
];

/// The filters that select tests, and how many they must select at least.
pub type Selection = (&'static str, u32);

pub const CORE: Selection = ("::core_ ::kvm_only_", 25);
/// The tests that depend most on the accelerator: booting, restoring, the clock and the jail.
pub const ESSENTIALS: Selection = (
    "core_a_call_restores core_each_call_has_the_hosts_time core_the_vmm_has_every ::kvm_only_",
    5,
);

fn run_under_kvm(flags: &str, (filters, at_least): Selection) {
    SHARED.stock("curl");
    SHARED.probe_on_disk();
    let mut variables = vec![("AMPOULE_TEST_IMAGES", SHARED.0.clone())];
    variables.extend(locate("firecracker").ok().map(|path| ("AMPOULE_FIRECRACKER", path)));
    let host = EmulatedHost {
        packages: installed("AMPOULE_TEST_KVM_HOST"),
        modules: &MODULES,
        root: "/busybox mount -o move /machine /host".into(),
        qemu: "qemu-system-x86_64 -M q35 -cpu max",
        console: "ttyS0",
        program: std::env::current_exe().unwrap(),
        variables,
    };
    host.run(flags, filters, at_least);
}

#[test]
#[ignore = "needs Debian's kernel"]
fn qemu_with_kvm_boots_and_restores_in_its_jail() {
    run_under_kvm("--backend qemu --accel kvm", ESSENTIALS);
}

#[test]
#[ignore = "needs Debian's kernel"]
fn full_only_the_core_suite_passes_on_qemu_with_kvm() {
    run_under_kvm("--backend qemu --accel kvm", CORE);
}

#[test]
#[ignore = "needs Debian's kernel and Firecracker"]
fn the_core_suite_passes_on_firecracker() {
    run_under_kvm("--backend firecracker", CORE);
}

//! Runs the conformance suite's core under real KVM, on a machine that may have none.
//!
//! Debian's kernel boots under emulation with AMD-V, which gives it a working `/dev/kvm`. It mounts
//! this machine's files read-only and runs this very test program. That shows behaviour, not speed.

use std::collections::BTreeMap;
use std::fs;
use std::io::Cursor;
use std::path::Path;

use ampoule_base::text::shell_word;
use ampoule_test_support::host::*;

use crate::backend::locate;

/// The kernel modules to load, each after those that it depends on.
#[rustfmt::skip]
const MODULES: [&str; 14] = [
    "irqbypass", "kvm", "ccp", "kvm-amd",
    "virtio", "virtio_ring", "virtio_pci_legacy_dev", "virtio_pci_modern_dev", "virtio_pci",
    "netfs", "fscache", "9pnet", "9pnet_virtio", "9p",
];

/// The test host's first program. `/tmp` must be writable, and stay where it is: the checkout may
/// be under it.
const INIT: &str = r#"#!/busybox sh
set -e
for module in $MODULES; do /busybox insmod /$module.ko; done
/busybox mkdir /host
/busybox mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host
/busybox mount -t proc proc /host/proc
/busybox mount -t sysfs sysfs /host/sys
/busybox mount -t cgroup2 cgroup2 /host/sys/fs/cgroup
/busybox mount -t devtmpfs devtmpfs /host/dev
/busybox mkdir /host/dev/scratch /host/sys/fs/cgroup/calls
/busybox mount -t tmpfs tmpfs /host/dev/scratch
/busybox ip link set lo up
/busybox chmod 666 /host/dev/kvm
echo +memory +pids +cpu > /host/sys/fs/cgroup/cgroup.subtree_control
exec /busybox switch_root /host /bin/sh -c "$TESTS"
"#;

/// Adds every file below `folder` to `found`, by its name.
fn index_files<'a>(
    folder: &Path,
    found: &'a mut BTreeMap<String, std::path::PathBuf>,
) -> &'a BTreeMap<String, std::path::PathBuf> {
    for entry in folder.read_dir().unwrap().map(Result::unwrap) {
        match entry.file_type().unwrap().is_dir() {
            true => drop(index_files(&entry.path(), found)),
            false => drop(found.insert(entry.file_name().into_string().unwrap(), entry.path())),
        }
    }
    found
}

/// The filters that select tests, and how many they must select at least.
type Selection = (&'static str, u32);

const CORE: Selection = ("::core_ ::kvm_only_", 25);
/// The tests that depend most on the accelerator: booting, restoring, the clock and the jail.
const ESSENTIALS: Selection = (
    "core_a_call_restores core_each_call_has_the_hosts_time core_the_vmm_has_every ::kvm_only_",
    5,
);

fn run_under_kvm(flags: &str, (filters, at_least): Selection) {
    let host = Host::new();
    let packages = installed("AMPOULE_TEST_KVM_HOST");
    SHARED.stock("curl");
    SHARED.probe_on_disk();
    let files = index_files(&packages, &mut BTreeMap::new()).clone();
    let mut variables = vec![
        ("PATH", "/usr/bin:/bin".into()),
        ("HOME", "/dev/scratch".into()),
        ("TMPDIR", "/dev/scratch".into()),
        ("AMPOULE_CGROUP", "/sys/fs/cgroup/calls".into()),
        ("AMPOULE_TEST_BACKEND", format!("{flags} --boot-timeout 3m").into()),
        ("AMPOULE_TEST_IMAGES", SHARED.0.clone()),
    ];
    variables.extend(locate("firecracker").ok().map(|path| ("AMPOULE_FIRECRACKER", path)));
    let variables: String =
        variables.iter().map(|(name, value)| format!("{name}={} ", shell_word(value))).collect();
    let tests = format!(
        "{variables} {} {filters} --include-ignored --test-threads=1 --color=never",
        shell_word(std::env::current_exe().unwrap())
    );
    let init =
        INIT.replace("$MODULES", &MODULES.join(" ")).replace("\"$TESTS\"", &shell_word(tests));

    let contents = MODULES.map(|name| format!("{name}.ko")).into_iter().chain(["busybox".into()]);
    let contents = contents
        .map(|name| (fs::read(&files[&name]).unwrap(), name))
        .chain([(init.into_bytes(), "init".into())]);
    let entries = contents
        .map(|(bytes, name)| (cpio::NewcBuilder::new(&name).mode(0o100_755), Cursor::new(bytes)));
    host.write("initrd", cpio::write_cpio(entries, Vec::new()).unwrap());

    let kernel = files.iter().find(|(name, _)| name.starts_with("vmlinuz-")).unwrap().1;
    let mut qemu = host.command("timeout", "25m qemu-system-x86_64 -M q35 -accel tcg -cpu max -m 3G -nodefaults -display none -no-reboot -serial stdio");
    qemu.args([
        "-virtfs",
        "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap",
    ]);
    // On a busy host the emulated timer can miss the kernel's short test of it, which is a panic.
    let ran = qemu
        .args([
            "-initrd",
            "initrd",
            "-append",
            "console=ttyS0 loglevel=1 panic=-1 mitigations=off no_timer_check",
            "-kernel",
        ])
        .arg(kernel)
        .ran();

    let console = String::from_utf8_lossy(&ran.stdout).replace('\r', "");
    let summary = console.lines().find_map(|line| line.strip_prefix("test result: ok. "));
    let passed = summary.and_then(|summary| summary.split(' ').next()?.parse::<u32>().ok());
    assert!(passed >= Some(at_least), "{console}\n{}", ran.stderr);
    // Past the harness's capture, so that CI's log has it.
    let _ = std::io::Write::write_all(
        &mut std::io::stderr(),
        format!("[{flags}: {} tests] ", passed.unwrap()).as_bytes(),
    );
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

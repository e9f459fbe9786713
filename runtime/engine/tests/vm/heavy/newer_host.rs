//! Runs this very test program in a Debian 13 root, with that release's QEMU, runsc and C library.

use std::fs;
use std::path::{Path, PathBuf};

use ampoule_base::files::lock_folder;
use ampoule_test_support::host::*;

use super::tiers::{GVISOR_SKIPPED, GVISOR_SUITES};

/// The sandboxes, and the programs that the tests themselves start.
const PACKAGES: &str = "qemu-system-x86,runsc,bubblewrap,ca-certificates,python3,strace";

/// Returns the root's folder. It is made anew each day, so that it has Debian's updates.
fn debian_13_root(host: &Host) -> PathBuf {
    let folder = lasting_folder("debian-13");
    let _lock = lock_folder(&folder).unwrap();
    let root = folder.join("root");
    let marker = folder.join("made");
    let recipe = format!("{} {PACKAGES}", jiff::Timestamp::now().strftime("%F"));
    if fs::read_to_string(&marker).is_ok_and(|made| made == recipe) {
        return root;
    }
    let _ = fs::remove_file(&marker);
    let _ = fs::remove_dir_all(&root);
    fs::create_dir(&root).unwrap();
    // The files go through a tar so that they are ours, whichever user mmdebstrap made them as.
    let words = format!("--variant=essential --include={PACKAGES} trixie root.tar");
    let mirror = std::env::var_os("AMPOULE_DEBIAN_MIRROR").filter(|mirror| !mirror.is_empty());
    host.command("mmdebstrap", &words).args(mirror).passes();
    host.command("tar", "-xf root.tar --no-same-owner --exclude=./dev/* -C").arg(&root).passes();
    assert!(fs::read_to_string(root.join("etc/debian_version")).unwrap().starts_with("13."));
    // An installer would write this file, which no package has.
    fs::write(root.join("etc/hosts"), "127.0.0.1 localhost\n").unwrap();
    fs::write(marker, recipe).unwrap();
    root
}

/// Runs the tests that `filters` select on the back end of `flags`, and returns how many passed.
fn run_on_debian_13(flags: &str, filters: &str, skipped: &[&str]) -> usize {
    let host = Host::new();
    SHARED.stock("curl");
    SHARED.probe_on_disk();
    // A chroot would forbid user namespaces, and a /proc with hidden parts would forbid the jail's.
    let mut suite = host.command("bwrap", "--die-with-parent --bind");
    suite.arg(debian_13_root(&host)).arg("/");
    suite.args("--bind /proc /proc --dev-bind /dev /dev --bind /sys /sys".split(' '));
    suite.args("--perms 1777 --tmpfs /tmp --chdir /tmp --clearenv".split(' '));
    let program = std::env::current_exe().unwrap();
    let shown: [&Path; 3] = [checkout(), program.ancestors().nth(2).unwrap(), &SHARED.0];
    for folder in shown {
        suite.arg("--ro-bind").args([folder, folder]);
    }
    suite.args(["--setenv", "PATH", "/usr/bin", "--setenv", "HOME", "/tmp"]);
    suite.args(["--setenv", "AMPOULE_TEST_BACKEND", flags]);
    suite.args(["--setenv", "AMPOULE_TEST_IMAGES"]).arg(&SHARED.0);
    suite.arg(&program).args(filters.split(' ')).arg("--color=never");
    suite.args(skipped.iter().flat_map(|name| ["--skip", name]));
    suite.passes().text().matches("... ok").count()
}

#[test]
#[ignore = "needs mmdebstrap"]
fn full_only_the_core_suite_passes_on_debian_13s_qemu() {
    assert!(run_on_debian_13("--backend qemu --accel tcg", "::core_", &[]) >= 23);
}

#[test]
#[ignore = "needs mmdebstrap"]
fn full_only_the_conformance_suite_passes_on_debian_13s_runsc() {
    assert!(run_on_debian_13("--backend gvisor", GVISOR_SUITES, &GVISOR_SKIPPED) >= 40);
}

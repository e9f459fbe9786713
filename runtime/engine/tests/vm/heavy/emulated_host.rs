//! Boots Debian's kernel under emulation, and runs a test program in it. The emulated processor has
//! hardware virtualisation, which gives that host a working `/dev/kvm` on a machine that may have
//! none. That shows behaviour, not speed.

use std::collections::BTreeMap;
use std::fs;
use std::io::Cursor;
use std::path::{Path, PathBuf};

use ampoule_base::text::shell_word;
use ampoule_test_support::host::*;

/// The host's first program. `$ROOT` makes `/host` its root, from this machine's files at `/machine`.
/// `/tmp` must stay as it is, since the checkout may be under it.
const INIT: &str = r#"#!/busybox sh
set -e
for module in $MODULES; do /busybox insmod /$module; done
/busybox mkdir /host /machine
/busybox mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /machine
$ROOT
/busybox mount -t proc proc /host/proc
/busybox mount -t sysfs sysfs /host/sys
/busybox mount -t cgroup2 cgroup2 /host/sys/fs/cgroup
/busybox mount -t devtmpfs devtmpfs /host/dev
/busybox mkdir /host/dev/scratch /host/sys/fs/cgroup/calls
/busybox mount -t tmpfs tmpfs /host/dev/scratch
/busybox ip link set lo up
/busybox chmod 666 /host/dev/kvm
echo +memory +pids +cpu > /host/sys/fs/cgroup/cgroup.subtree_control
exec /busybox switch_root /host /bin/sh -c $TESTS
"#;

/// One kind of emulated host.
pub struct EmulatedHost<'a> {
    /// The unpacked packages that have its kernel, its modules and busybox.
    pub packages: PathBuf,
    /// The modules to load, each after those that it depends on.
    pub modules: &'a [&'a str],
    /// The commands that make its root.
    pub root: String,
    /// QEMU, with the options that choose the machine.
    pub qemu: &'a str,
    pub console: &'a str,
    /// The test program, compiled for this host.
    pub program: PathBuf,
    /// Variables for the tests, besides those that every emulated host sets.
    pub variables: Vec<(&'a str, PathBuf)>,
}

/// Adds every file below `folder` to `found`, by its name, if it is a program, a kernel or a module.
fn index_files(folder: &Path, found: &mut BTreeMap<String, PathBuf>) {
    for entry in folder.read_dir().unwrap().map(Result::unwrap) {
        let kind = entry.file_type().unwrap();
        let name = entry.file_name().into_string().unwrap();
        if kind.is_dir() {
            index_files(&entry.path(), found);
        } else if let Some((module, _)) = name.split_once(".ko") {
            found.insert(format!("{module}.ko"), entry.path());
        } else if kind.is_file() && (folder.ends_with("bin") || folder.ends_with("boot")) {
            found.insert(name, entry.path());
        }
    }
}

impl EmulatedHost<'_> {
    /// Runs the tests that `filters` select on the back end of `flags`, and asserts that at least
    /// `at_least` ran and that all of them passed.
    pub fn run(mut self, flags: &str, filters: &str, at_least: u32) {
        let host = Host::new();
        let mut files = BTreeMap::new();
        index_files(&self.packages, &mut files);
        self.variables.extend([
            ("PATH", "/usr/bin:/bin".into()),
            ("HOME", "/dev/scratch".into()),
            ("TMPDIR", "/dev/scratch".into()),
            ("AMPOULE_CGROUP", "/sys/fs/cgroup/calls".into()),
            ("AMPOULE_TEST_BACKEND", format!("{flags} --boot-timeout 3m").into()),
        ]);
        let assign = |(name, value): &(&str, PathBuf)| format!("{name}={} ", shell_word(value));
        let tests = format!(
            "{} {} {filters} --include-ignored --test-threads=1 --color=never",
            self.variables.iter().map(assign).collect::<String>(),
            shell_word(&self.program)
        );

        let paths = self.modules.iter().map(|name| &files[&format!("{name}.ko")]);
        let name_of = |path: &PathBuf| path.file_name().unwrap().to_str().unwrap().to_owned();
        let init = INIT
            .replace("$MODULES", &Vec::from_iter(paths.clone().map(name_of)).join(" "))
            .replace("$ROOT", &self.root)
            .replace("$TESTS", &shell_word(tests));
        let contents = paths.chain([&files["busybox"]]);
        let contents = contents.map(|path| (fs::read(path).unwrap(), name_of(path)));
        let entries = contents.chain([(init.into_bytes(), "init".into())]).map(|(bytes, name)| {
            (cpio::NewcBuilder::new(&name).mode(0o100_755), Cursor::new(bytes))
        });
        host.write("initrd", cpio::write_cpio(entries, Vec::new()).unwrap());

        let kernel = files.iter().find(|(name, _)| name.starts_with("vmlinuz-")).unwrap().1;
        let words = "-accel tcg -m 3G -nodefaults -display none -no-reboot -serial stdio -initrd initrd \
             -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap";
        let mut qemu = host.command("timeout", &format!("40m {} {words}", self.qemu));
        // On a busy host the emulated timer can miss the kernel's short test of it, which is a panic.
        let command_line = "loglevel=1 panic=-1 mitigations=off no_timer_check";
        qemu.arg("-append").arg(format!("console={} {command_line}", self.console));
        let ran = qemu.arg("-kernel").arg(kernel).ran();

        let console = String::from_utf8_lossy(&ran.stdout).replace('\r', "");
        let summary = console.lines().find_map(|line| line.strip_prefix("test result: ok. "));
        let passed = summary.and_then(|summary| summary.split(' ').next()?.parse::<u32>().ok());
        assert!(passed >= Some(at_least), "{console}\n{}", ran.stderr);
        // This goes past the harness's capture, so that CI's log has it.
        let report = format!("[{flags}: {} tests] ", passed.unwrap());
        let _ = std::io::Write::write_all(&mut std::io::stderr(), report.as_bytes());
    }
}

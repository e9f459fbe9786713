//! A snapshot gives a clean machine, and is no way round the signature.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use ampoule_base::Digest;
use ampoule_test_support::host::*;
use rustix::fs::{SealFlags, fcntl_get_seals};
use rustix::io::Errno;

use crate::backend::locate;

/// A host with a snapshot cache of its own.
struct CachingHost(Host);

impl CachingHost {
    fn new() -> Self {
        Self(Host::trusting())
    }

    fn probe(&self, options: &str, words: &str) -> Command {
        let mut call = self.0.probe(options, words);
        call.env("AMPOULE_CACHE", self.0.path("cache"));
        call
    }

    /// Makes a call, and returns the report's `boot`, which says where its sandbox came from.
    #[track_caller]
    fn boot(&self, options: &str) -> String {
        self.boot_with(options, |_| ())
    }

    #[track_caller]
    fn boot_with(&self, options: &str, change: impl Fn(&mut Command)) -> String {
        let report = self.0.report_of(|report| {
            let mut call = self.probe(&format!("{options} {report}"), "exit 7");
            change(&mut call);
            call
        });
        assert_eq!(report["status"], 7, "{report}");
        report["boot"].as_str().unwrap().into()
    }

    fn files(&self) -> Vec<PathBuf> {
        let names = self.0.names_in("cache/snapshots").into_iter();
        names.map(|name| self.0.path("cache/snapshots").join(name)).collect()
    }
}

#[test]
fn core_a_call_restores_a_snapshot_unless_it_is_cold() {
    let host = CachingHost::new();
    assert_eq!(host.boot("--cold"), "cold");
    assert!(!host.0.path("cache/snapshots").exists());
    assert_eq!(
        [host.boot(""), host.boot("--max-output 1MiB --timeout 1m")],
        ["new-snapshot", "snapshot"]
    );
}

#[test]
fn core_the_next_machines_whole_memory_lacks_what_one_call_wrote() {
    let host = Host::trusting();
    let half = Digest::of(host.path("").as_os_str().as_encoded_bytes()).short_hex();
    let scan = |vmm: Process| {
        let memory = vmm.guest_memory();
        assert_eq!(memory.len(), 96 << 20);
        let marks = ["memory", "tmp", "output"].map(|place| format!("{place}:{half}{half}"));
        let holds = |text: &str| memchr::memmem::find(&memory, text.as_bytes()).is_some();
        (marks.map(|mark| holds(&mark)), holds(&half))
    };
    let (first, vmm) = host.probe("", &format!("mark {half}")).start().vmm_once_waiting();
    assert_eq!(scan(vmm), ([true; 3], true));
    drop(first);
    let (_second, vmm) = host.waiting_call("");
    assert_eq!(scan(vmm), ([false; 3], false));
}

#[test]
fn core_the_vmm_maps_sealed_memory_privately_and_has_neither_key_nor_cache() {
    let host = Host::trusting();
    let (_call, vmm) = host.waiting_call("");
    let maps = vmm.read("maps");
    let mut mappings = maps.lines().filter(|line| line.contains("guest-memory")).peekable();
    assert!(mappings.peek().is_some() && mappings.all(|line| line.contains(" rw-p ")), "{maps}");

    let descriptors = vmm.path("fd").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let is_memory = |path: &PathBuf| {
        path.read_link().is_ok_and(|target| target.to_string_lossy().contains("guest-memory"))
    };
    let memory = descriptors.into_iter().find(is_memory).unwrap();
    let memory = fs::File::options().read(true).write(true).open(memory).unwrap();
    assert_eq!(rustix::io::pwrite(&memory, b"x", 0), Err(Errno::PERM));
    assert!(fcntl_get_seals(&memory).unwrap().contains(SealFlags::WRITE | SealFlags::SHRINK));
    assert!(
        !vmm.read("mountinfo").contains("snapshots") && !vmm.read("mountinfo").contains("host.key")
    );
}

#[test]
fn a_changed_cut_or_foreign_snapshot_is_made_again() {
    let host = CachingHost::new();
    let stranger = CachingHost::new();
    fs::remove_file(stranger.0.path("home/host.key")).unwrap();
    assert_eq!([host.boot(""), stranger.boot("")], ["new-snapshot"; 2]);
    let [file] = &host.files()[..] else { panic!("{:?}", host.files()) };
    let original = fs::read(file).unwrap();

    // It would still run, with a `tool_runner` that nobody signed.
    let mut changed = original.clone();
    replace(&mut changed, "passing the arguments", "PASSING THE ARGUMENTS");
    let foreign = fs::read(&stranger.files()[0]).unwrap();
    for contents in [changed, original[..original.len() / 2].into(), Vec::new(), foreign] {
        fs::write(file, &contents).unwrap();
        assert_eq!(host.boot(""), "new-snapshot");
        assert!(fs::read(file).unwrap() != contents);
    }
    fs::write(file, original).unwrap();
    assert_eq!(host.boot(""), "snapshot");
}

#[test]
fn a_snapshot_is_bound_to_its_image_its_shape_and_its_vmm() {
    let host = CachingHost::new();
    host.boot("");
    let file = &host.files()[0];
    let genuine = fs::read(&host.files()[0]).unwrap();

    // This is another image with the same limits, which the same host has signed.
    host.0.copy(SHARED.probe(), "other");
    host.0
        .repack("other", "manifest.json", |manifest| replace(manifest, "Reports on", "Retorts on"));
    host.0.vouch_for("other");
    host.0.run("./other", "", &["exit", "0"]).env("AMPOULE_CACHE", host.0.path("cache")).passes();
    fs::rename(host.files().iter().find(|other| *other != file).unwrap(), file).unwrap();
    assert_eq!(host.boot(""), "new-snapshot");

    fs::write(file, genuine).unwrap();
    assert_eq!([host.boot("--memory 64MiB"), host.boot("")], ["new-snapshot", "snapshot"]);

    // A copy of QEMU is mounted over the original, so that it has the same firmware and modules.
    let qemu = locate("qemu").unwrap();
    host.0.copy(&qemu, "qemu");
    let with_a_copy = |call: &mut Command| {
        let copy = host.0.path("qemu");
        let qemu = qemu.to_str().unwrap();
        *call = wrapped(
            &[
                "unshare",
                "--mount",
                "--map-root-user",
                "sh",
                "-c",
                "mount --bind \"$0\" \"$1\" && shift && exec \"$@\"",
                copy.to_str().unwrap(),
                qemu,
            ],
            call,
        );
    };
    assert_eq!(
        [host.boot_with("", with_a_copy), host.boot_with("", with_a_copy)],
        ["new-snapshot", "snapshot"]
    );
}

#[test]
fn a_revocation_stops_an_image_that_has_a_snapshot() {
    let host = CachingHost::new();
    host.boot("");
    let measurement = host.0.measurement(SHARED.probe().to_str().unwrap());
    host.0.add_to_policy(&format!("[revoked]\nmeasurements = ['{measurement}']"));
    assert_eq!(host.probe("", "say ran").fails(126, "revoked").text(), "");
}

#[test]
fn the_policy_can_forbid_snapshots() {
    let host = CachingHost::new();
    host.boot("");
    host.0.add_to_policy("[isolation]\ncold-boot = true");
    assert_eq!(host.boot(""), "cold");
}

#[test]
fn the_cache_stays_within_its_limit() {
    let host = CachingHost::new();
    host.boot("");
    let one = host.files()[0].metadata().unwrap().len();
    let limited = |bytes: u64| {
        move |call: &mut Command| _ = call.env("AMPOULE_SNAPSHOT_LIMIT", format!("{bytes}B"))
    };
    for memory in [80, 64] {
        host.boot_with(&format!("--memory {memory}MiB"), limited(one * 5 / 2));
    }
    assert_eq!(host.files().len(), 2);
    assert_eq!([host.boot("--memory 64MiB"), host.boot("")], ["snapshot", "new-snapshot"]);

    let mut call = host.probe("--memory 72MiB", "exit 0");
    call.env("AMPOULE_SNAPSHOT_LIMIT", "1MiB").fails(0, "over AMPOULE_SNAPSHOT_LIMIT, 1MiB");
    assert_eq!(host.files().len(), 0);
    call.env("AMPOULE_SNAPSHOT_LIMIT", "lots")
        .fails(125, "AMPOULE_SNAPSHOT_LIMIT: `lots` is not a size");
}

#[test]
fn without_a_sound_key_a_call_boots_cold_and_says_why() {
    let host = CachingHost::new();
    let key = host.0.path("home/host.key");
    assert_eq!(key.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    fs::set_permissions(&key, PermissionsExt::from_mode(0o644)).unwrap();
    host.probe("", "exit 0").fails(0, "other users can read or change it; remove it");
    fs::set_permissions(&key, PermissionsExt::from_mode(0o600)).unwrap();
    fs::write(&key, "").unwrap();
    host.probe("", "exit 0").fails(0, "it is not a host key");
    assert_eq!(host.boot(""), "cold");

    fs::remove_file(&key).unwrap();
    let mut call = host.probe("", "exit 0");
    call.env("AMPOULE_CACHE", host.0.path("")).fails(0, "the host's key would be in the cache");
    assert!(!key.exists());
}

#[test]
fn a_cache_that_cannot_be_written_costs_only_a_warning() {
    let host = CachingHost::new();
    host.0.write("cache", "a file");
    assert_eq!(
        host.probe("", "say ran").fails(0, "warning: cannot save a snapshot in").text(),
        "ran"
    );
}

#[test]
fn calls_that_all_lack_the_snapshot_all_succeed() {
    let host = CachingHost::new();
    fs::remove_file(host.0.path("home/host.key")).unwrap();
    let calls =
        [1, 2, 3, 4].map(|status| (status, host.probe("", &format!("exit {status}")).start()));
    for (status, call) in calls {
        assert_eq!(call.finish(), Ran { status, stdout: Vec::new(), stderr: String::new() });
    }
    assert_eq!((host.files().len(), &*host.boot("")), (1, "snapshot"));
}

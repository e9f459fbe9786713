//! The running VMM, seen from the host; and what is left when the runtime dies.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ampoule_base::Digest;
use ampoule_test_support::host::*;
use rustix::process::{Signal, geteuid};

const ORDINARY_USER: u32 = 61_003;

fn files_below(folder: &Path) -> Vec<PathBuf> {
    let entries =
        folder.read_dir().unwrap().map(Result::unwrap).filter(|entry| entry.file_name() != "proc");
    entries
        .flat_map(|entry| {
            if entry.file_type().unwrap().is_dir() {
                files_below(&entry.path())
            } else {
                vec![entry.path()]
            }
        })
        .collect()
}

fn assert_jailed(vmm: Process) {
    let own = Process(std::process::id());
    for namespace in ["user", "mnt", "pid", "ipc", "net", "uts", "cgroup"] {
        let identity = |process: Process| process.path("ns").join(namespace).read_link().unwrap();
        assert_ne!(identity(vmm), identity(own));
    }
    let status = |field| vmm.status(field).unwrap();
    assert_eq!(
        ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"].map(status),
        ["0000000000000000"; 5]
    );
    assert_eq!([status("NoNewPrivs"), status("Seccomp")], ["1", "2"]);
    assert!(status("NSpid").ends_with("\t1"));
    // The VMM has the jail's filter, and its own on top of that.
    let filters =
        |process: Process| process.status("Seccomp_filters").unwrap().parse::<u32>().unwrap();
    assert!(filters(vmm) >= filters(own) + 2, "{}", filters(vmm));
    assert_eq!([vmm.read("environ"), vmm.read("oom_score_adj")], ["", "1000\n"]);
    assert!(vmm.read("net/dev").lines().skip(2).all(|line| line.trim().starts_with("lo:")));

    let limits = vmm.read("limits");
    let hard_limit = |name| {
        limits.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().nth(1)).unwrap()
    };
    assert_eq!(
        ["Max core file size", "Max file size", "Max open files", "Max processes"].map(hard_limit),
        ["0", "4096", "64", "32"]
    );
    assert!(
        ["Max address space", "Max cpu time"]
            .map(hard_limit)
            .iter()
            .all(|limit| *limit != "unlimited")
    );

    let uses_kvm = !backend_flags().contains("tcg");
    for mount in vmm.read("mountinfo").lines() {
        let [place, options] = mount.split(' ').skip(4).take(2).collect::<Vec<_>>()[..] else {
            panic!("{mount}")
        };
        assert!(
            options.contains("nosuid") && (options.starts_with("ro") || place == "/run"),
            "{mount}"
        );
    }
    let root = vmm.path("root");
    let maps = vmm.read("maps");
    for file in files_below(&root) {
        let path = Path::new("/").join(file.strip_prefix(&root).unwrap());
        let is_loaded = path.canonicalize().is_ok_and(|real| {
            real.metadata().unwrap().is_file()
                && maps.contains(path.file_name().unwrap().to_str().unwrap())
        });
        let is_expected =
            ["/firmware", "/run", "/etc/ld.so.cache"].iter().any(|place| path.starts_with(place));
        assert!(
            is_loaded || is_expected || (uses_kvm && path == Path::new("/dev/kvm")),
            "{path:?} is not needed"
        );
    }

    // No file of the host's is open: the image comes as sealed memory, and the rest are pipes and
    // the like.
    for descriptor in vmm.path("fd").read_dir().unwrap() {
        let Ok(target) = descriptor.unwrap().path().read_link() else { continue };
        let target = target.display().to_string();
        assert!(
            !target.starts_with('/') || target.starts_with("/memfd:") || target == "/dev/kvm",
            "{target}"
        );
    }
    let arguments = vmm.read("cmdline");
    let devices: Vec<_> = arguments
        .split("-device\0")
        .skip(1)
        .map(|device| device.split(',').next().unwrap())
        .collect();
    assert!(
        arguments.contains("--no-api")
            || arguments.contains("--api-sock\0/run/")
            || (arguments.contains("-nodefaults")
                && devices == ["virtio-serial-device", "virtserialport"])
    );
}

#[test]
fn core_the_vmm_has_every_property_of_the_jail() {
    let host = Host::trusting();
    // Neither this variable nor this inherited descriptor may reach it.
    let mut call =
        wrapped(&["sh", "-c", "exec \"$@\" 9<home/policy.toml", "sh"], &host.probe("", "wait"));
    let (_call, vmm) = call.env("SECRET", "1").start().vmm_once_waiting();
    assert_jailed(vmm);
    assert_jailed(host.waiting_call("--cold").1);
    if geteuid().is_root() {
        assert!(vmm.status("Uid").unwrap().starts_with("65534\t"), "root's VMM must not be root");
    }
}

#[test]
fn the_jail_works_for_a_user_who_is_not_root() {
    let host = Host::trusting();
    host.copy(runtime(), "ampoule");
    host.copy(SHARED.probe(), "probe");
    let mut call =
        host.command(host.path("ampoule"), &format!("run ./probe {} -- wait", backend_flags()));
    if geteuid().is_root() {
        host.command("chown", &format!("-R {ORDINARY_USER} .")).passes();
        call.uid(ORDINARY_USER).gid(ORDINARY_USER);
    }
    let (_call, vmm) = call.env("AMPOULE_CACHE", host.path("cache")).start().vmm_once_waiting();
    assert!(vmm.read("maps").contains("guest-memory"), "it was not restored");
    assert_jailed(vmm);
}

#[test]
fn where_user_namespaces_are_forbidden_nothing_runs_and_the_remedy_is_given() {
    let host = Host::trusting();
    let forbid = [
        "unshare",
        "--map-root-user",
        "sh",
        "-c",
        "echo 0 > /proc/sys/user/max_user_namespaces; exec \"$@\"",
        "sh",
    ];
    let ran = wrapped(&forbid, &host.probe("", "say ran"))
        .fails(125, "sysctl -w user.max_user_namespaces");
    assert_eq!(ran.text(), "");
    assert!(wrapped(&forbid, &host.ampoule("doctor")).fails(125, "").text().contains("FAIL  jail"));
}

#[test]
fn core_the_policy_can_pin_the_vmm() {
    let host = Host::trusting();
    let digest =
        Digest::of_reader(fs::File::open(host.waiting_call("").1.path("exe")).unwrap()).unwrap();
    host.add_to_policy(&format!("[isolation]\nvmm-digests = ['{}']", Digest::of("another VMM")));
    host.probe("", "say ran")
        .fails(125, &format!("is not a VMM that the policy pins\n  measured  {digest}"));
    host.edit("home/policy.toml", &Digest::of("another VMM").to_string(), &digest.to_string());
    assert_eq!(host.probe("", "say ran").passes().text(), "ran");
}

#[test]
fn doctor_reports_what_holds() {
    let report = Host::trusting().ampoule("doctor").arg(SHARED.probe()).passes();
    let versions = ["QEMU emulator version", "runsc version"];
    for fact in ["ok    jail", "namespaces", "vmm pin", "cgroup", "booted probe"]
        .into_iter()
        .chain(versions)
    {
        assert!(report.text().contains(fact), "{fact}: {report:?}");
    }
}

/// Signals the runtime at `moment`, and then looks for anything of the call's that outlived it.
fn assert_nothing_survives(signal: Signal, moment: impl FnOnce(&mut Running)) {
    let host = Host::trusting();
    fs::create_dir(host.path("tmp")).unwrap();
    let mut call = host.probe("--output-dir out", "wait");
    call.env("TMPDIR", host.path("tmp"))
        .env("XDG_RUNTIME_DIR", host.path("tmp"))
        .env("AMPOULE_CACHE", host.path("tmp"));
    let files = files_below(&host.path(""));
    let mounts = Process(std::process::id()).read("mountinfo");

    // Tests that run in the background inherit an ignored SIGINT, and a shell's foreground job does
    // not.
    let mut call = wrapped(&["env", "--default-signal=INT"], &call).start();
    let runtime = call.process();
    eventually("the runtime to start", || (runtime.status("Name")? == "ampoule").then_some(()));
    moment(&mut call);
    // The runtime is stopped first, so that the list of its children is complete when the signal
    // lands.
    runtime.signal(Signal::STOP);
    eventually("the runtime to stop", || runtime.status("State")?.starts_with('T').then_some(()));
    let children = runtime.children();
    runtime.signal(signal);
    runtime.signal(Signal::CONT);
    assert_eq!(call.finish().status, 128 + signal.as_raw());

    eventually("the VMM to die", || {
        (!children.iter().any(|child| child.is_running())).then_some(())
    });
    // A snapshot is meant to stay, and is made before the guest has any input.
    let is_not_a_snapshot =
        |file: &PathBuf| file.extension().is_none_or(|extension| extension != "snapshot");
    let as_set =
        |files: Vec<PathBuf>| files.into_iter().filter(is_not_a_snapshot).collect::<BTreeSet<_>>();
    assert_eq!(as_set(files_below(&host.path(""))), as_set(files));
    assert_eq!(Process(std::process::id()).read("mountinfo"), mounts);
}

#[test]
fn core_nothing_survives_sigkill_in_mid_call() {
    assert_nothing_survives(Signal::KILL, |call| assert_eq!(call.first_line(), "waiting\n"));
}

#[test]
fn nothing_survives_a_signal_at_any_moment() {
    for signal in [Signal::INT, Signal::TERM, Signal::KILL] {
        assert_nothing_survives(signal, |call| assert_eq!(call.first_line(), "waiting\n"));
        // The delays reach from verification, through each step of building the jail, to the boot
        // for a snapshot.
        for delay in (0..25).map(|step| Duration::from_millis(step * step)) {
            assert_nothing_survives(signal, |_| std::thread::sleep(delay));
        }
        for delay in (0..20).map(|step| Duration::from_micros(step * 500)) {
            assert_nothing_survives(signal, |call| {
                let runtime = call.process();
                let own = fs::read_link("/proc/self/ns/pid").ok();
                let is_jailed = |child: &Process| {
                    child
                        .path("ns/pid")
                        .read_link()
                        .ok()
                        .is_some_and(|namespace| Some(namespace) != own)
                };
                while !runtime.children().iter().any(is_jailed) {
                    assert!(runtime.is_running());
                }
                std::thread::sleep(delay);
            });
        }
    }
}

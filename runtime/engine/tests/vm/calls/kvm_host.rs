//! These need working KVM and a delegated cgroup, so only the KVM test host runs them.

use ampoule_test_support::host::*;

use crate::backend::locate;

#[test]
#[ignore = "runs inside the KVM test host"]
fn kvm_only_the_vmm_gets_a_cgroup_that_goes_with_it() {
    let host = Host::trusting();
    let parent = ampoule_jail::delegated_cgroup().unwrap();
    let cgroups = || {
        parent
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .filter(|path| path.is_dir())
            .collect::<Vec<_>>()
    };
    let (call, vmm) = host.waiting_call("");
    let [cgroup] = &cgroups()[..] else { panic!("{:?}", cgroups()) };
    let read = |name| std::fs::read_to_string(cgroup.join(name)).unwrap().trim().to_owned();
    assert!(read("cgroup.procs").lines().any(|pid| pid == vmm.0.to_string()));
    let memory = ((2 * 96 + 192) << 20).to_string();
    assert_eq!(["memory.max", "pids.max", "cpu.max"].map(read), [&memory, "32", "200000 100000"]);
    vmm.signal(rustix::process::Signal::KILL);
    call.finish().ended(125, "killed");
    assert!(cgroups().is_empty());
}

#[test]
#[ignore = "runs inside the KVM test host"]
fn kvm_only_firecracker_is_the_default_where_it_works() {
    let host = Host::trusting();
    host.ampoule("run --boot-timeout 3m --report report.json")
        .arg(SHARED.probe())
        .args(["exit", "0"])
        .passes();
    let report: serde_json::Value = serde_json::from_str(&host.read("report.json")).unwrap();
    let has_firecracker = locate("firecracker").is_ok();
    assert_eq!(report["backend"], if has_firecracker { "firecracker" } else { "qemu" });
    assert_eq!((&report["accel"], &report["fallback"]), (&"kvm".into(), &serde_json::Value::Null));

    let mut broken = host.ampoule("run --boot-timeout 3m");
    broken
        .arg(SHARED.probe())
        .args(["exit", "0"])
        .env("AMPOULE_FIRECRACKER", "/bin/false")
        .fails(0, "warning: using qemu, since");
}

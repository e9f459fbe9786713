//! What the probe finds from inside the guest.

use ampoule_test_support::host::*;

#[test]
fn core_the_tool_has_no_privileges() {
    let status = Host::trusting().probe("", "cat /proc/self/status").passes();
    let field = |name: &str| {
        status
            .text()
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
            .unwrap()
            .trim()
    };
    for set in ["CapInh", "CapPrm", "CapEff", "CapBnd"] {
        assert_eq!(field(set), "0000000000000000", "{set}");
    }
    assert_eq!([field("Uid"), field("Gid")], ["65534\t65534\t65534\t65534"; 2]);
    assert_eq!([field("Groups"), field("Seccomp")], ["", "2"]);
    // gVisor does not show these.
    if !is_gvisor() {
        assert_eq!([field("CapAmb"), field("NoNewPrivs")], ["0000000000000000", "1"]);
    }
}

#[test]
fn the_tool_gets_a_clean_environment_and_only_stdio() {
    let host = Host::trusting();
    let environment = host.probe("", "cat /proc/self/environ").env("SECRET", "1").passes();
    assert_eq!(environment.text(), "HOME=/tmp\0LANG=C.UTF-8\0PATH=/bin\0");
    // The fourth descriptor is the listing's own.
    assert_eq!(host.probe("", "list /proc/self/fd").passes().text(), "0 1 2 3\n");
    assert_eq!(
        host.probe("", "list /dev").passes().text(),
        "fd null random stderr stdin stdout urandom zero\n"
    );
}

#[test]
fn core_a_forbidden_system_call_is_stopped_and_named() {
    let host = Host::trusting();
    let ran = host
        .probe("--report report.json", &format!("syscall {}", libc::SYS_mount))
        .fails(159, "forbidden system call: mount");
    assert_eq!(ran.text(), "", "the call returned");
    let report: serde_json::Value = serde_json::from_str(&host.read("report.json")).unwrap();
    assert_eq!(
        report["ending"],
        serde_json::json!({ "kind": "forbidden-syscall", "syscall": "mount" })
    );
}

#[test]
fn an_allowed_call_is_forbidden_under_its_x32_number() {
    Host::trusting()
        .probe("", "syscall 1073741863")
        .fails(159, "forbidden system call: number 1073741863");
}

#[test]
fn a_tool_whose_recipe_omits_execve_can_start_nothing() {
    let host = Host::trusting();
    host.copy(SHARED.probe(), "strict");
    host.repack("strict", "manifest.json", |manifest| replace(manifest, "\"execve\",", ""));
    host.vouch_for("strict");
    host.run("./strict", "", &["try-executing", "/bin/probe"])
        .fails(159, "forbidden system call: execve");
}

#[test]
fn a_tool_that_may_clone_gets_no_user_namespace() {
    Host::trusting().probe("", "user-namespace").fails(159, "forbidden system call: clone");
}

#[test]
fn threads_work_under_the_filter() {
    let ran = Host::trusting().probe("", "thread").passes();
    assert_eq!(ran.text(), "clone3: Function not implemented (os error 38)\nthread: ok\n");
}

#[test]
fn a_tool_that_fails_with_room_for_no_thread_gets_a_hint() {
    let host = Host::trusting();
    host.copy(SHARED.probe(), "single");
    host.repack("single", "manifest.json", |manifest| {
        replace(manifest, "\"processes\": 16", "\"processes\": 1")
    });
    host.vouch_for("single");
    host.run("./single", "", &["exit", "1"]).fails(1, "`processes` limit is 1");
}

#[test]
fn only_tmp_and_output_are_writable() {
    let host = Host::trusting();
    host.write("data", "original");
    let ran = host
        .probe(
            "--input data",
            "try-writing data /input/new /new /bin/probe /dev/new /tmp/new /output/new",
        )
        .passes();
    let results: Vec<_> = ran.text().lines().map(|line| line.split_once(": ").unwrap().1).collect();
    // gVisor looks at permissions first.
    let refused = if is_gvisor() {
        "Permission denied (os error 13)"
    } else {
        "Read-only file system (os error 30)"
    };
    assert_eq!(results, [&[refused; 5][..], &["ok"; 2]].concat());
    assert_eq!(host.read("data"), "original");
}

#[test]
fn nothing_runs_from_tmp_output_or_input() {
    let host = Host::trusting();
    host.extract(&SHARED.probe(), "/bin/probe");
    let ran = host
        .probe(
            "--input bin/probe",
            "try-executing /tmp/probe /output/probe /input/probe /bin/probe",
        )
        .passes();
    let mapping = if is_gvisor() { "ok" } else { "Operation not permitted (os error 1)" };
    let refused =
        |path| format!("map {path}: {mapping}\nexec {path}: Permission denied (os error 13)\n");
    // The last is the control: the same attempt works where the root allows it.
    assert_eq!(
        ran.text(),
        ["/tmp/probe", "/output/probe", "/input/probe"].map(refused).concat()
            + "map /bin/probe: ok\nran"
    );
}

#[test]
fn core_the_channel_is_out_of_reach() {
    let ran = Host::trusting().probe("", "try-channel").passes();
    let worked: Vec<_> = ran.text().lines().filter(|line| !line.contains("(os error")).collect();
    // That does not lead to the channel there, which is no device.
    assert_eq!(worked, if is_gvisor() { &["mknod: ok"][..] } else { &[] });
    assert_eq!(ran.text().lines().count(), 8);
    assert!(ran.text().contains("inet: Address family not supported"), "{ran:?}");
}

#[test]
fn core_each_call_has_the_hosts_time_and_its_own_randomness() {
    let host = Host::trusting();
    let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let sample = || {
        let before = now();
        let ran = host.probe("", "freshness").passes();
        let after = now();
        let [time, random, address] = ran.text().split(' ').collect::<Vec<_>>()[..] else {
            panic!("{ran:?}")
        };
        assert!(
            (before..=after).contains(&time.parse().unwrap()),
            "{time} is not in {before}..={after}"
        );
        (random.to_owned(), address.to_owned())
    };
    let first = sample();
    // Both are restored from one snapshot, whose clock is by now well behind.
    std::thread::sleep(std::time::Duration::from_secs(3));
    let second = sample();
    assert!(first.0 != second.0 && first.1 != second.1, "{first:?} {second:?}");
}

#[test]
fn a_child_that_holds_stdout_delays_nothing_and_the_output_is_not_called_complete() {
    let host = Host::trusting();
    assert_eq!(
        host.probe("--report report.json", "orphan").fails(0, "output may be cut").text(),
        "parent\n"
    );
    assert!(host.read("report.json").contains(r#""complete": false"#));
    host.probe("--report report.json", "exit 3").fails(3, "");
    assert!(host.read("report.json").contains(r#""complete": true"#));
}

#[test]
fn a_caller_can_lower_a_limit_and_never_raise_one() {
    let host = Host::trusting();
    for (option, ceiling) in [
        ("--timeout 3m", "2m of time"),
        ("--memory 1GiB", "96MiB of memory"),
        ("--max-output 1GiB", "256MiB of output"),
    ] {
        host.probe(option, "exit 0").fails(125, &format!("the image allows {ceiling}"));
    }
    assert_eq!(host.probe("--max-output 5B", "say 12345").passes().text(), "12345");
    assert_eq!(
        host.probe("--max-output 4B", "say 12345").fails(124, "output limit of 4B").text(),
        "1234"
    );
    host.probe("--timeout 1s", "spin").fails(124, "time limit of 1s");
    host.probe("--memory 48MiB", "eat-memory").fails(124, "ran out of its 48MiB of memory");
}

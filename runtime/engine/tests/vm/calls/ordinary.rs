//! Grants, variables, links and the root disk.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::{Command, Stdio};

use ampoule_test_support::host::*;

fn on_disk(host: &Host, options: &str, words: &str) -> Command {
    host.run(SHARED.probe_on_disk(), options, &Vec::from_iter(words.split_whitespace()))
}

#[test]
fn core_a_tool_has_what_it_is_granted_and_no_more_whatever_its_kernel_has() {
    let host = Host::trusting();
    let no_family = "Address family not supported by protocol (os error 97)";
    let no_file = "No such file or directory (os error 2)";
    assert_eq!(
        on_disk(&host, "", "try-grants").passes().text(),
        format!("lock: ok\nunix: {no_family}\nshm: ok\nuser: ok\n")
    );
    let bare = host.probe("", "try-grants").passes();
    let lines: Vec<_> = bare.text().lines().collect();
    assert_eq!(
        lines[..2],
        ["lock: No locks available (os error 37)", &format!("unix: {no_family}")]
    );
    assert!(lines[2] != "shm: ok" && lines[3] == format!("user: {no_file}"), "{bare:?}");

    // This kernel has an IP stack, and the image has no `egress`.
    let channel = on_disk(&host, "", "try-channel").passes();
    assert!(
        !channel.text().contains(": ok") && channel.text().contains(&format!("inet: {no_family}")),
        "{channel:?}"
    );
}

#[test]
fn the_profile_fails_a_call_that_programs_can_do_without_and_stops_any_other() {
    let host = Host::trusting();
    let io_uring = on_disk(&host, "", &format!("syscall {}", libc::SYS_io_uring_setup)).ran();
    assert!(
        io_uring.status != 159 && format!("{io_uring:?}").contains("not implemented"),
        "{io_uring:?}"
    );
    on_disk(&host, "", &format!("syscall {}", libc::SYS_ptrace)).fails(159, "system call: ptrace");
    on_disk(&host, "", "user-namespace").fails(159, "system call: clone");
}

#[test]
fn core_only_the_work_areas_can_be_written_and_the_callers_files_stay_as_they_were() {
    let host = Host::trusting();
    host.write("data/a", "the caller's");
    let written =
        on_disk(&host, "--input data", "try-writing data/a new /bin/probe /etc/new /dev/new")
            .passes();
    let results: Vec<_> = written.text().lines().map(|line| line.ends_with(": ok")).collect();
    assert_eq!(results, [true, true, false, false, false], "{written:?}");
    assert_eq!((&*host.read("data/a"), host.names_in("data").len()), ("the caller's", 1));

    let executed = on_disk(&host, "", "try-executing /input/copy /dev/shm/copy").passes();
    assert_eq!(
        executed
            .text()
            .lines()
            .filter(|line| line.starts_with("exec") && line.contains("denied"))
            .count(),
        2,
        "{executed:?}"
    );
    on_disk(&host, "", "fill /dev/shm/x").fails(124, "after filling its 4MiB");
    on_disk(&host, "", "fill /input/x").fails(124, "after filling its 4MiB");
}

#[test]
fn a_caller_sets_only_the_variables_that_the_manifest_lists() {
    let host = Host::trusting();
    let mut call = on_disk(&host, "--env GREETING --env HOME=/x=y", "environment");
    let environment = call.env("GREETING", "a b").passes();
    let mut set: Vec<_> =
        environment.text().lines().filter(|line| line.starts_with(['G', 'H'])).collect();
    set.sort();
    assert_eq!(set, ["GREETING=a b", "HOME=/x=y"]);

    on_disk(&host, "--env LD_PRELOAD=x", "environment")
        .fails(125, "its signed manifest lists GREETING, HOME");
    host.probe("--env HOME=x", "environment").fails(125, "its signed manifest lists no variable");
    on_disk(&host, "--env GREETING", "environment")
        .env_remove("GREETING")
        .fails(125, "no such variable is set here");
    let half = "x".repeat(70_000);
    on_disk(&host, &format!("--env GREETING={half} --env HOME={half}"), "environment")
        .fails(125, "limited to 128KiB");
}

#[test]
fn core_links_and_modes_arrive_and_the_tool_owns_a_writable_input() {
    let host = Host::trusting();
    host.write("repo/run", "");
    fs::set_permissions(host.path("repo/run"), PermissionsExt::from_mode(0o700)).unwrap();
    symlink("missing", host.path("repo/dangling")).unwrap();
    let words = "describe repo/run repo/dangling";
    assert_eq!(
        on_disk(&host, "--input repo", words).passes().text(),
        "100755 65534\n120777 65534\n"
    );
    assert_eq!(host.probe("--input repo", words).passes().text(), "100755 0\n120777 0\n");
}

#[test]
fn core_a_caller_with_no_stdin_gives_the_tool_none() {
    let host = Host::trusting();
    let kind = |stdin: Stdio| {
        let output = on_disk(&host, "", "describe stdin").stdin(stdin).output().unwrap();
        String::from_utf8(output.stdout).unwrap().chars().next()
    };
    assert_eq!([kind(Stdio::null()), kind(Stdio::piped())], [Some('2'), Some('1')]);
}

#[test]
fn core_a_guest_with_a_root_disk_is_restored_and_keeps_to_its_memory() {
    let host = Host::trusting();
    on_disk(&host, "", "exit 0").passes();
    let report = host.report_of(|options| on_disk(&host, options, "cat /etc/group"));
    assert_eq!(
        (&report["status"], &report["boot"]),
        (&0.into(), &if is_gvisor() { "cold" } else { "snapshot" }.into())
    );
    on_disk(&host, "", "eat-memory").fails(124, "ran out of its 96MiB");
}

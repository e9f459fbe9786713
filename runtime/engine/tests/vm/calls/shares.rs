//! `--share`: a host folder, read in place.

use std::io::Write;
use std::os::unix::fs::symlink;
use std::process::Command;

use ampoule_test_support::host::*;

fn host() -> Host {
    let host = Host::trusting();
    host.write("my, tree/src/a.txt", "hay\nneedle inside\n");
    host.write("beside.txt", "needle beside\n");
    host
}

fn rg(host: &Host, options: &str, arguments: &[&str]) -> Command {
    let mut call = host.ampoule(&format!("run {} {options}", backend_flags()));
    call.args(["--share", "code=my, tree"]).arg(SHARED.stock("rg")).arg("--").args(arguments);
    call
}

#[test]
fn a_folder_past_every_input_limit_is_searched_in_place() {
    let host = host();
    (0..1200).for_each(|number| host.write(&format!("my, tree/{}/{number}", number % 30), "hay\n"));
    host.write("my, tree/large", "hay\n".repeat(20 << 20) + "needle at the end\n");
    let ran =
        rg(&host, "--memory 64MiB --input beside.txt", &["--sort=path", "needle", "."]).passes();
    assert_eq!(
        ran.text(),
        "./beside.txt:needle beside\n./code/large:needle at the end\n./code/src/a.txt:needle inside\n"
    );
}

/// A longer 9p message makes the test above fail, but only now and then.
#[test]
fn no_message_needs_more_memory_in_one_piece_than_the_guest_can_always_find() {
    let pattern = ["--only-matching", "--replace=$1", r"msize=(\d+)", "/proc/self/mountinfo"];
    let size: usize = rg(&host(), "", &pattern).passes().text().trim().parse().unwrap();
    assert!(size <= 32 << 10, "{size}");
}

#[test]
fn no_link_leads_out_of_a_share() {
    let host = host();
    symlink("../beside.txt", host.path("my, tree/relative")).unwrap();
    symlink(host.path("beside.txt"), host.path("my, tree/absolute")).unwrap();
    symlink("src/a.txt", host.path("my, tree/within")).unwrap();
    let ran = rg(&host, "", &["--follow", "--sort=path", "needle", "code", "code/../beside.txt"])
        .fails(2, "No such file");
    assert_eq!(ran.text(), "code/src/a.txt:needle inside\ncode/within:needle inside\n");
}

#[test]
fn a_share_is_inert_in_the_guest_and_read_only_in_the_jail() {
    let host = host();
    let is_inert = |mount: &str| {
        ["ro", "nosuid", "nodev", "noexec"]
            .iter()
            .all(|flag| mount.split(' ').nth(5).unwrap().split(',').any(|option| option == *flag))
    };
    let mounts = rg(&host, "", &[" 9p ", "/proc/self/mountinfo"]).passes();
    assert!(mounts.text().contains(" /input/code ") && is_inert(mounts.text()), "{mounts:?}");

    let mut call = rg(&host, "", &["--line-buffered", "waiting", "-"]).start();
    call.child().stdin.as_mut().unwrap().write_all(b"waiting\n").unwrap();
    let (_call, vmm) = call.vmm_once_waiting();
    let mounts = vmm.read("mountinfo");
    let is_folder =
        |mount: &&str| vmm.path("root").join(&mount.split(' ').nth(4).unwrap()[1..]).is_dir();
    let mut folders: Vec<_> = mounts.lines().filter(is_folder).collect();
    folders.sort_by_key(|mount| mount.split(' ').nth(4));
    assert_eq!(
        Vec::from_iter(folders.iter().map(|mount| mount.split(' ').nth(4).unwrap())),
        ["/", "/proc", "/shares/0"]
    );
    assert!(is_inert(folders[2]) && vmm.read("cmdline").contains("readonly=on"), "{mounts}");
}

#[test]
fn a_share_that_cannot_work_is_refused_with_the_remedy() {
    let host = host();
    for (options, message) in [
        ("--share missing", "cannot share missing: No such file"),
        ("--share beside.txt", "cannot share beside.txt: Not a directory"),
        ("--share ../up=home", "cannot name an input"),
        ("--input code/x=beside.txt", "is the name of two inputs"),
        ("--share code/inner=home", "is the name of two inputs"),
        ("--share a=home --share b=home --share c=home --share d=home", "at most 4 shares"),
    ] {
        rg(&host, options, &["x"]).fails(125, message);
    }
    host.run(SHARED.jq(), "--share home", &["."]).fails(125, "jq's image cannot mount a share");
    host.ampoule("run --backend firecracker --share home")
        .arg(SHARED.stock("rg"))
        .fails(125, "firecracker cannot share a folder");
}

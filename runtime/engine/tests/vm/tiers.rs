//! Which tier a call gets, and gVisor's own properties.

use std::fs;
use std::process::Command;

use ampoule_test_support::host::*;
use rustix::process::Signal;

fn without_kvm(host: &Host, image: &std::path::Path, options: &str) -> Command {
    let mut call = host.ampoule(&format!("run --report report.json {options}"));
    call.arg(image).args(["--", "--version"]).env("AMPOULE_CACHE", host.path("cache"));
    wrapped(&["bwrap", "--dev-bind", "/", "/", "--dev", "/dev"], &call)
}

fn on_gvisor(
    host: &Host,
    image: impl AsRef<std::path::Path>,
    options: &str,
    arguments: &[&str],
) -> Command {
    let mut call = host.ampoule(&format!("run --backend gvisor {options}"));
    call.arg(image.as_ref()).arg("--").args(arguments);
    call
}

#[test]
fn without_kvm_a_call_takes_gvisor_and_says_so_in_one_line() {
    let host = Host::trusting();
    host.add_to_policy("[isolation]\nallow-emulation = true");
    let notice = "using gvisor, since KVM is not usable: there is no /dev/kvm";
    assert_eq!(
        without_kvm(&host, &SHARED.jq(), "").passes().stderr,
        format!("warning: {notice}\n")
    );
    let report: serde_json::Value = serde_json::from_str(&host.read("report.json")).unwrap();
    assert_eq!(
        ["backend", "accel", "fallback"].map(|field| report[field].as_str().unwrap()),
        ["gvisor", "none", notice]
    );

    let emulated = without_kvm(&host, &SHARED.jq(), "").env("AMPOULE_RUNSC", "/none").passes();
    assert!(
        emulated.stderr.starts_with("warning: emulating, as the policy allows")
            && emulated.stderr.lines().count() == 1
    );
    without_kvm(&host, &SHARED.jq(), "--accel kvm").fails(125, "there is no /dev/kvm");
}

#[test]
fn below_its_floor_nothing_runs_and_emulation_needs_the_policys_word() {
    for (image, rule, source) in [
        (SHARED.stock("curl"), "", "its signed manifest"),
        (SHARED.stock("curl"), "minimum = 'gvisor'\ntools.curl = 'gvisor'", "its signed manifest"),
        (
            SHARED.jq(),
            "minimum = 'microvm'\ntools.jq = 'gvisor'",
            "the policy's `isolation.minimum`",
        ),
        (SHARED.jq(), "tools.jq = 'microvm'", "the policy's `isolation.tools`"),
    ] {
        let host = Host::trusting();
        let reason = format!("{source} asks for a microVM");
        host.add_to_policy(&format!("[isolation]\n{rule}"));
        assert_eq!(without_kvm(&host, &image, "--backend gvisor").fails(126, &reason).text(), "");
        assert!(host.read("report.json").contains("isolation-floor"));
        let refused =
            without_kvm(&host, &image, "").fails(125, &format!("{reason}\n  hint: `--accel tcg`"));
        assert!(refused.stderr.contains("there is no /dev/kvm") && refused.stdout.is_empty());
        host.add_to_policy("allow-emulation = true");
        without_kvm(&host, &image, "").fails(0, "warning: emulating, as the policy allows");
    }
}

#[test]
fn a_tampered_image_is_refused_on_gvisor() {
    let host = Host::trusting();
    host.copy(SHARED.jq(), "jq");
    host.repack("jq", "initrd", |initrd| replace(initrd, "Usage:", "usage:"));
    assert_eq!(
        on_gvisor(&host, "./jq", "", &["-n", "1"]).fails(126, "no trusted signature").text(),
        ""
    );
}

/// Asserts that `tool` prints `expected` first. Its stdin is a small XML document, and it is given
/// `input` from the recipes' folder.
#[track_caller]
fn assert_runs_on_gvisor(tool: &str, input: &str, arguments: &[&str], expected: &str) {
    let option = format!("--input {}", checkout().join("tool-recipes").join(input).display());
    let host = Host::trusting();
    let mut call = on_gvisor(&host, SHARED.stock(tool), &option, arguments);
    let ran = call.with_stdin(b"<a>b</a>").ended(0, "");
    assert!(ran.text().starts_with(expected), "{tool}: {ran:?}");
}

#[test]
fn rg_and_pdftotext_run_on_gvisor_but_it_shares_no_folder() {
    assert_runs_on_gvisor("rg", "rg", &["-j2", "-l", "^shares", "."], "./rg/recipe.toml\n");
    assert_runs_on_gvisor("pdftotext", "pdftotext/sample.pdf", &["sample.pdf", "-"], "Ampoule\n");
    on_gvisor(&Host::trusting(), SHARED.stock("rg"), "--share home", &["x"])
        .fails(125, "gvisor cannot share a folder");
}

#[test]
fn full_only_python_xmllint_and_gm_run_on_gvisor() {
    let threads = "import concurrent.futures as f, sqlite3; print(sum(f.ThreadPoolExecutor(4).map(abs, range(9))))";
    assert_runs_on_gvisor("python", "python", &["-c", threads], "36\n");
    assert_runs_on_gvisor("xmllint", "xmllint", &["--xpath", "string(/a)", "-"], "b\n");
    let width = ["identify", "-format", "%w", "sample.webp"];
    assert_runs_on_gvisor("gm", "gm/sample.webp", &width, "64\n");
}

#[test]
fn on_gvisor_the_only_way_out_is_the_gateway() {
    let host = Host::trusting();
    let server = Server::http(|_| response("200 OK", "hello"));
    host.add_to_policy("[egress]\nallow-addresses = ['127.0.0.1']");
    host.copy(SHARED.stock("curl"), "lenient");
    host.repack("lenient", "manifest.json", |manifest| {
        replace(manifest, "\"microvm\"", "\"gvisor\"")
    });
    host.vouch_for("lenient");
    let options = format!("--allow-host {}", server.authority);
    let url = server.url("/");
    on_gvisor(&host, "./lenient", &options, &["--noproxy", "*", &url]).fails(7, "");
    assert!(server.received().is_empty());
    assert_eq!(on_gvisor(&host, "./lenient", &options, &["-s", &url]).passes().text(), "hello");
}

#[test]
fn gvisor_runs_rootless_in_namespaces_of_its_own_and_dies_with_the_runtime() {
    use std::os::unix::process::CommandExt;

    let host = Host::trusting();
    host.copy(runtime(), "ampoule");
    host.copy(SHARED.probe(), "probe");
    let mut call = host.command(host.path("ampoule"), "run ./probe --backend gvisor -- wait");
    if rustix::process::geteuid().is_root() {
        host.command("chown", "-R 61004 .").passes();
        call.uid(61_004).gid(61_004);
    }
    let (mut call, runsc) = call.start().vmm_once_waiting();
    let mut all = vec![runsc];
    for index in 0.. {
        let Some(process) = all.get(index) else { break };
        all.extend(process.children());
    }
    assert!(all.len() >= 3, "runsc, its gofer and its kernel: {all:?}");
    assert!(
        all.iter().flat_map(|process| process.status("Uid")).all(|ids| !ids.starts_with("0\t"))
    );
    assert!(runsc.read("net/dev").lines().skip(2).all(|line| line.trim().starts_with("lo:")));
    assert_eq!(
        host.names_in(runsc.path("root").to_str().unwrap()),
        ["bundle", "dev", "proc", "run", "tmp", "usr"]
    );
    assert!(host.names_in(runsc.path("root/usr/bin").to_str().unwrap()).is_empty());

    call.process().signal(Signal::KILL);
    eventually("gVisor to die", || (!all.iter().any(|process| process.is_running())).then_some(()));
}

#[test]
fn on_gvisor_a_fork_bomb_meets_the_process_limit_and_ends_with_its_sandbox() {
    let ran = on_gvisor(&Host::trusting(), SHARED.probe(), "--timeout 5s", &["fork-bomb"]).ran();
    assert_eq!(ran.text(), "fork: Resource temporarily unavailable (os error 11)\n");
    let (status, said) =
        if ran.status == 124 { (124, "time limit") } else { (125, "the machine was lost") };
    ran.ended(status, said);
}

#[test]
fn a_kept_root_that_is_changed_cut_or_foreign_is_never_run() {
    let host = Host::trusting();
    let source_of = |image: &std::path::Path, options: &str, arguments: &[&str]| {
        let mut call =
            on_gvisor(&host, image, &format!("--report report.json {options}"), arguments);
        call.env("AMPOULE_CACHE", host.path("cache")).passes();
        let report: serde_json::Value = serde_json::from_str(&host.read("report.json")).unwrap();
        report["boot"].as_str().unwrap().to_owned()
    };
    let only_file = || {
        let [name] = &host.names_in("cache/snapshots")[..] else {
            panic!("one image has one file")
        };
        host.path("cache/snapshots").join(name)
    };
    source_of(&SHARED.probe(), "", &["say", "hello"]);
    let other_image = fs::read(only_file()).unwrap();
    fs::remove_dir_all(host.path("cache")).unwrap();

    let jq = |options| source_of(&SHARED.jq(), options, &["-n", "1"]);
    assert_eq!(["--cold", "", ""].map(jq), ["cold", "new-snapshot", "snapshot"]);
    let file = only_file();
    let good = fs::read(only_file()).unwrap();
    let mut changed = good.clone();
    changed[4096] ^= 1;
    for bad in [changed, good[..good.len() - 1].into(), Vec::new(), other_image] {
        fs::write(&file, bad).unwrap();
        assert_eq!(jq(""), "new-snapshot");
        assert!(fs::read(&file).unwrap() == good);
    }
    host.add_to_policy("[isolation]\ncold-boot = true");
    assert_eq!(jq(""), "cold");
}

/// Killing the tool frees none of this memory, so the guest's kernel panics.
#[test]
fn a_guest_whose_files_take_all_its_memory_is_over_its_limit_and_not_lost() {
    let host = Host::trusting();
    host.probe("--memory 48MiB --output-dir out", "fill /output/x")
        .fails(124, "ran out of its 48MiB of memory");
}

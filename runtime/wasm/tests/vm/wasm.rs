//! Tests what is particular to the WebAssembly tier. The engine's `heavy::tiers` runs the
//! conformance suite on it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use ampoule_admission::statement::Kind;
use ampoule_test_support::host::*;

const IMPORTS: &str = r#"
    (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
    (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "random_get" (func $random (param i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "poll_oneoff" (func $poll (param i32 i32 i32 i32) (result i32)))"#;

fn wasm(host: &Host, image: impl Into<PathBuf>, options: &str, arguments: &[&str]) -> Command {
    let mut call = host.ampoule(&format!("run {options}"));
    call.arg(image.into()).arg("--").args(arguments);
    call
}

fn python_wasm(host: &Host, options: &str, code: &str) -> Command {
    wasm(host, SHARED.stock("python-wasm"), options, &["-c", code])
}

/// Puts an image in `module/` whose program is `text`.
fn module(host: &Host, text: &str) {
    let _ = fs::remove_dir_all(host.path("module"));
    host.copy(SHARED.stock("jq-wasm"), "module");
    host.put_in_image("module", "/bin/jq", 0o555, &wat::parse_str(text).unwrap());
    host.vouch_for("module");
}

/// Makes a call with a cache of this host's own, and says where its code came from.
fn code_source(host: &Host, image: &str, options: &str) -> String {
    let mut call = wasm(host, image, &format!("--report report.json {options}"), &["-n", "1"]);
    call.env("AMPOULE_CACHE", host.path("cache")).passes();
    let report: serde_json::Value = serde_json::from_str(&host.read("report.json")).unwrap();
    report["boot"].as_str().unwrap().into()
}

fn program(fields: &str, body: &str) -> String {
    format!(
        r#"(module {IMPORTS} (memory (export "memory") 1) {fields} (func $main (export "_start") {body}))"#
    )
}

#[test]
fn full_only_a_python_snippet_gives_the_same_answer_on_every_tier() {
    let host = Host::trusting();
    host.write("a.csv", "n\n40\n2\n");
    let code = "import csv, json, re; print(json.dumps([sum(int(r['n']) for r in csv.DictReader(open('a.csv'))), re.sub(r'\\W', '', input())]))";
    for (tool, flags) in [
        ("python", "--accel tcg"),
        ("python", "--backend gvisor"),
        ("python-wasm", "--backend wasm"),
    ] {
        let mut call =
            wasm(&host, SHARED.stock(tool), &format!("--input a.csv {flags}"), &["-c", code]);
        assert_eq!(
            call.with_stdin("é!\n".as_bytes()).ended(0, "").text(),
            "[42, \"\\u00e9\"]\n",
            "{flags}"
        );
    }
}

#[test]
fn a_module_sees_no_host_file_and_writes_only_to_tmp_and_output() {
    let host = Host::trusting();
    host.write("given", "given");
    let code = "
import errno, os, socket
def attempt(action, *arguments):
    try:
        action(*arguments)
        return 'done'
    except OSError as error:
        return errno.errorcode.get(error.errno)
print(sorted(os.listdir('/../..')), os.getcwd(), sorted(os.environ))
print(*(attempt(open, path, 'w') for path in ['given', 'new', '/usr/bin/python', '/new', '/dev/new', '/tmp/a', '/output/a']))
print(attempt(os.remove, 'given'), attempt(os.rmdir, '/tmp'), attempt(os.rename, '/tmp/a', 'given'), attempt(os.utime, 'given'))
print(attempt(open, '../../../etc/passwd'), attempt(os.symlink, '/', '/output/link'), attempt(socket.socket))";
    let expected = "['dev', 'input', 'output', 'proc', 'tmp', 'usr'] /input ['HOME', 'LANG', 'PATH', 'PYTHONHOME']
EROFS EROFS EROFS EROFS EROFS done done
EROFS EROFS EXDEV EROFS
ENOENT ENOTSUP ENOTSUP
";
    let ran = python_wasm(&host, "--input given", code).fails(0, "discarding 1 file(s)");
    assert_eq!(ran.text(), expected);
}

#[test]
fn files_behave_as_a_program_expects() {
    let code = "
import os, select, shutil, sys, time
os.makedirs('/tmp/a/b')
for number in range(500):
    open(f'/tmp/a/b/{number:0100}', 'w').close()
for entry in os.scandir('/tmp/a/b'):
    os.remove(entry.path)
assert os.listdir('/tmp/a/b') == []
with open('/tmp/a/f', 'w+b', buffering=0) as file:
    file.write(b'hello'); file.seek(8); file.write(b'!'); os.pwrite(file.fileno(), b'J', 0)
    open('/tmp/a/f', 'ab', buffering=0).write(b'?')
    os.rename('/tmp/a', '/tmp/c'); shutil.rmtree('/tmp/c')
    assert os.pread(file.fileno(), 99, 0) == b'Jello\\0\\0\\0!?' and os.listdir('/tmp') == []
sys.path.insert(0, '/tmp'); import json
open('/tmp/mine.py', 'w').close(); import mine
started = time.monotonic(); time.sleep(0.05)
assert time.monotonic() - started >= 0.0499 and not sys.stdout.isatty()
assert select.select([0], [], [])[0] == [0] and input() == 'in'";
    python_wasm(&Host::trusting(), "", code).with_stdin(b"in\n").ended(0, "");
}

#[test]
fn each_call_has_a_new_instance_and_its_own_randomness() {
    let host = Host::trusting();
    let pool =
        ampoule_engine::Pool::new(ampoule_store::Home::at(host.path("home")), Default::default())
            .unwrap();
    let image = ampoule_store::ImageRef::Folder(SHARED.stock("python-wasm"));
    let code = "import os; assert os.listdir('/tmp') == []; open('/tmp/mark', 'w'); print(os.urandom(16).hex())";
    let [first, second] = [(); 2].map(|()| {
        let mut request = ampoule_engine::Request::default();
        request.arguments = vec!["-c".into(), code.into()];
        let output = ampoule_engine::Capture::default();
        pool.call(
            &image,
            request,
            ampoule_engine::Stdio::new(&b""[..], output.clone(), std::io::sink()),
        )
        .unwrap();
        output.bytes()
    });
    assert!(first.len() == 33 && second.len() == 33 && first != second);
}

#[test]
fn the_time_limit_stops_a_module_that_sleeps_or_waits_for_stdin() {
    let host = Host::trusting();
    python_wasm(&host, "--timeout 3s", "import time; time.sleep(1e6)")
        .fails(124, "time limit of 3s");
    let mut call = python_wasm(&host, "--timeout 3s", "input()").start();
    let _held_open = call.child().stdin.take();
    call.finish().ended(124, "time limit of 3s");
}

#[test]
fn a_hostile_module_ends_with_the_right_status() {
    let host = Host::trusting();
    let bad_address = 21;
    let invalid = 28;
    let forever = "(loop (br 0))";
    for (fields, body, status, message) in [
        ("", forever, 124, "time limit"),
        (&*format!("(func $early {forever}) (start $early)"), "", 124, "time limit"),
        (
            "",
            "(drop (memory.grow (i32.const 700))) (loop (drop (call $random (i32.const 0) (i32.const 45000000))) (br 0))",
            124,
            "time limit",
        ),
        ("", "(loop (drop (memory.grow (i32.const 16))) (br 0))", 124, "ran out of its 48MiB"),
        (
            "(table 1 funcref)",
            "(drop (table.grow (ref.null func) (i32.const 9000000)))",
            124,
            "ran out of its 48MiB",
        ),
        (
            "(table 1 2 funcref)",
            "(call $exit (table.grow (ref.null func) (i32.const 9000000)))",
            255,
            "",
        ),
        ("", "(call $main)", 139, "SIGSEGV"),
        ("", "(drop (i32.load (i32.const -4)))", 139, "SIGSEGV"),
        ("", "unreachable", 134, "SIGABRT"),
        ("", "(drop (i32.div_u (i32.const 1) (i32.const 0)))", 136, "SIGFPE"),
        (
            "",
            "(call $exit (call $write (i32.const 1) (i32.const -8) (i32.const 1) (i32.const 0)))",
            bad_address,
            "",
        ),
        (
            r#"(data (i32.const 0) "\08\00\00\00\ff\ff\ff\ff")"#,
            "(call $exit (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))",
            bad_address,
            "",
        ),
        (
            "",
            "(call $exit (call $poll (i32.const 0) (i32.const 0) (i32.const -1) (i32.const 0)))",
            invalid,
            "",
        ),
    ] {
        module(&host, &program(fields, body));
        let time = if message == "time limit" { "1s" } else { "1m" };
        wasm(&host, "./module", &format!("--cold --timeout {time} --memory 48MiB"), &[])
            .fails(status, message);
    }
    module(&host, r#"(module (import "env" "system" (func)))"#);
    wasm(&host, "./module", "--cold", &[]).fails(125, "unknown import");
}

#[test]
fn a_tampered_image_is_refused_before_any_of_it_is_compiled() {
    let host = Host::trusting();
    host.copy(SHARED.stock("jq-wasm"), "jq");
    host.repack("jq", "initrd", |initrd| replace(initrd, "Usage:", "usage:"));
    let mut call = wasm(&host, "./jq", "--backend wasm", &["-n", "1"]);
    call.env("AMPOULE_CACHE", host.path("cache"));
    let traced = wrapped(&["strace", "-fo", "trace", "-e", "trace=clone,clone3,mprotect"], &call)
        .fails(126, "no trusted signature");
    // The compiler has threads, and its code must be made executable.
    let trace = host.read("trace");
    assert!(!trace.contains("clone") && !trace.contains("PROT_EXEC"), "{trace}");
    assert!(traced.stdout.is_empty() && !host.path("cache").exists());
}

#[test]
fn compiled_code_that_is_changed_cut_or_foreign_is_never_loaded() {
    let host = Host::trusting();
    let stranger = Host::trusting();
    let only_file = |host: &Host| {
        let [name] = &host.names_in("cache/snapshots")[..] else {
            panic!("one image has one file")
        };
        host.path("cache/snapshots").join(name)
    };
    fs::remove_file(stranger.path("home/host.key")).unwrap();
    module(&stranger, &program("", ""));
    code_source(&stranger, "./module", "");
    module(&host, &program("", "nop"));
    code_source(&host, "./module", "");
    let other_image = fs::read(only_file(&host)).unwrap();
    fs::remove_dir_all(host.path("cache")).unwrap();

    module(&host, &program("", ""));
    assert_eq!(
        ["--cold", "", ""].map(|options| code_source(&host, "./module", options)),
        ["cold", "new-snapshot", "snapshot"]
    );
    let file = only_file(&host);
    let good = fs::read(only_file(&host)).unwrap();
    let mut changed = good.clone();
    changed[4096] ^= 1;
    let other_key = fs::read(only_file(&stranger)).unwrap();
    for bad in [changed, good[..good.len() - 1].into(), Vec::new(), other_key, other_image] {
        fs::write(&file, bad).unwrap();
        assert_eq!(code_source(&host, "./module", ""), "new-snapshot");
        assert!(fs::read(&file).unwrap() == good);
    }
    host.add_to_policy(&format!("[revoked]\nmeasurements = ['{}']", host.measurement("module")));
    wasm(&host, "./module", "", &[]).env("AMPOULE_CACHE", host.path("cache")).fails(126, "revoked");
}

#[test]
fn the_policy_allows_webassembly_separately_and_by_default() {
    let call = |rule: &str, tool, flags: &str| {
        let host = Host::trusting();
        host.add_to_policy(&format!("[isolation]\n{rule}"));
        let ran = wasm(&host, SHARED.stock(tool), flags, &["-n", "1"]).ran();
        // A refusal that the policy causes, and not a flag, is `verify`'s too.
        if flags.is_empty() {
            let report =
                host.ampoule("verify --json").arg(SHARED.stock(tool)).fails(ran.status, "").json();
            assert_eq!(report["refusal"]["code"] == "isolation-floor", ran.status != 0);
        }
        ran
    };
    assert_eq!(
        call("minimum = 'microvm'", "jq-wasm", ""),
        Ran { status: 0, stdout: "1\n".into(), stderr: String::new() }
    );
    call("allow-wasm = false", "jq-wasm", "").ended(126, "`isolation.allow-wasm` is false");
    call("tools.jq-wasm = 'gvisor'", "jq-wasm", "").ended(126, "`isolation.tools` asks for more");
    call("minimum = 'wasm'", "jq", "--backend wasm").ended(126, "jq is a Linux image");
    call("", "jq-wasm", "--accel kvm").ended(125, "is a WebAssembly image");
    call("", "jq-wasm", "--backend gvisor").ended(125, "which gvisor cannot run");
}

#[test]
fn its_evidence_names_the_toolchain_and_its_audit_reads_the_module() {
    let host = Host::trusting();
    host.add_to_policy("[require]\nattestations = ['sbom', 'audit']");
    host.copy(SHARED.stock("jq-wasm"), "jq");
    let shown = host.ampoule("inspect ./jq").passes();
    for part in [
        "wasi-libc@",
        "oniguruma@",
        "libclang-rt-19-dev-wasm32@",
        "--target=wasm32-wasi",
        "wasm or stronger",
    ] {
        assert!(shown.text().contains(part), "{part}: {shown:?}");
    }
    let rules = host.statement("jq", Kind::Audit).predicate["rules"].to_string();
    assert!(rules.contains("module-imports") && !rules.contains("static-runner"));
    assert!(host.ampoule("doctor ./jq").passes().text().contains("compiled jq-wasm"));

    for (text, finding) in [
        (
            program("", "").replace("wasi_snapshot_preview1", "env"),
            "module-imports: /bin/jq imports env.proc_exit",
        ),
        (
            "(module (memory (export \"memory\") 1))".into(),
            "valid-module: /bin/jq exports no `_start`",
        ),
        (program("", "(i32.const 1)"), "valid-module: /bin/jq is not valid"),
        (
            program("(data (i32.const 0) \"BusyBox v1\")", ""),
            "shell-or-debugger: /bin/jq is BusyBox",
        ),
    ] {
        module(&host, &text);
        host.xtask("audit ./module").fails(1, finding);
    }
    host.put_in_image("jq", "/bin/other", 0o444, b"\0asm\x01\0\0\0");
    host.xtask("audit ./jq").fails(1, "undeclared-executable: /bin/other");
}

#[test]
fn a_recipe_or_manifest_that_mixes_the_platforms_is_refused() {
    let host = Host::trusting();
    for (addition, message) in [
        ("egress = ['*']", "has no `syscalls`, `egress`, `shares`"),
        ("isolation = 'microvm'", "is for the platform wasi/p1"),
        ("executables = ['/bin/second']", "builds one program"),
    ] {
        host.copy(checkout().join("tool-recipes/jq-wasm/."), "mine");
        host.edit("mine/recipe.toml", "platform =", &format!("{addition}\nplatform ="));
        host.xtask("build-image mine/").fails(1, message);
    }
    host.xtask("learn jq-wasm").fails(1, "none to learn");
    for (tool, member, old, new, message) in [
        ("jq", "manifest.json", "\"gvisor\"", "\"wasm\"", "is for the platform wasi/p1"),
        ("jq-wasm", "manifest.json", "wasi/p1", "linux/amd64", "needs `boot`"),
        ("jq-wasm", "kernel", "", "a kernel", "unknown member, `kernel`"),
    ] {
        host.copy(SHARED.stock(tool).join("."), "mixed");
        host.repack("mixed", member, |bytes| replace(bytes, old, new));
        host.vouch_for("mixed");
        host.ampoule("verify ./mixed").fails(126, message);
    }
}

#[test]
fn its_copy_of_musl_has_its_own_release_and_debians_patch_level() {
    let host = Host::trusting();
    host.ampoule("add").arg(SHARED.stock("jq-wasm")).passes();
    let holds =
        |range| host.ampoule("list --component").arg(range).passes().text().contains("holds musl");
    assert_eq!(
        ["musl < 1.2.4", "musl < 1.2.5-3.1~deb13u1", "musl < 9.0-1"].map(holds),
        [true, false, true]
    );
}

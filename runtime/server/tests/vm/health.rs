//! Tests that `/readyz` tells the truth, and that a server outlasts what goes wrong around it.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use ampoule_test_support::host::*;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use serde_json::json;

use crate::support::*;

#[test]
fn with_the_logs_disk_full_no_tool_starts_and_one_that_was_running_is_logged_later() {
    let host = Host::with_stored_tools(&["jq-wasm"]);
    let disk = SmallDisk::new(&host, 1);
    let log = disk.path("calls.jsonl").display().to_string();
    let server = host.serve(&format!("--call-log {log} --timeout 5m"));
    let running = Caller::alice(&server).endless_call();
    eventually("the call", || (!host.calls(&format!("{log} --running")).is_empty()).then_some(()));

    disk.fill();
    assert_eq!(readiness(&server), (503, "the disk of its call log is full".into()));
    // The first refusals use up the room that was set aside.
    for _ in 0..40 {
        let (status, problem) = server.call("jq-wasm", one());
        assert_eq!((status, &problem["tool_started"]), (500, &json!(false)), "{problem}");
    }
    let refused =
        host.ampoule(&format!("run jq-wasm --call-log {log} -- -n 1")).fails(125, "No space left");
    assert_eq!(refused.text(), "");
    drop(running);
    server.await_metric(r#"ampoule_caller_calls_in_progress{caller="alice"}"#, 0.0);

    disk.make_room();
    assert_eq!([readiness(&server).0, server.call("jq-wasm", one()).0], [200, 200]);
    assert_eq!(host.calls(&format!("{log} --outcome cancelled")).len(), 1);
    host.ampoule(&format!("calls --verify {log}")).passes();
}

#[test]
fn an_unusable_snapshot_key_costs_only_time() {
    let host = Host::with_stored_tools(&["jq"]);
    fs::set_permissions(host.path("home/host.key"), PermissionsExt::from_mode(0o644)).unwrap();
    let server = host.serve("--accel tcg --ready 0");
    assert!(
        server.stderr().contains("warning: booting cold")
            && server.stderr().contains("other users can read")
    );
    assert_eq!((Caller::alice(&server).tools(), readiness(&server).0), (json!(["jq"]), 200));
    assert_eq!(server.call("jq", one()).1["stdout"], "1\n");
    assert_eq!(host.logged_calls()[0]["boot"], "cold");
}

#[test]
fn one_damaged_tool_hides_no_other_and_a_server_that_cannot_serve_says_why() {
    let host = Host::with_stored_tools(&["jq-wasm"]);
    host.write("home/store/tools/a-tool.json", "");
    let server = host.serve("");
    assert!(server.stderr().contains("a-tool is not offered"));
    assert_eq!((Caller::alice(&server).tools(), readiness(&server).0), (json!(["jq-wasm"]), 200));

    let image = format!(
        "home/store/images/{}/image.tar.zst",
        host.measurement(SHARED.stock("jq-wasm").to_str().unwrap()).hex()
    );
    for (file, reason) in [
        ("tokens", "its token file is unusable"),
        ("home/policy.toml", "its policy is unusable"),
        ("home/store/tools/jq-wasm.json", "its store has no tool that the policy admits"),
        (&image, "its store has no tool that the policy admits"),
    ] {
        let good = fs::read(host.path(file)).unwrap();
        host.write(file, "short");
        assert_eq!(readiness(&server), (503, reason.into()));
        assert_ne!(server.call("jq-wasm", one()).0, 200);
        host.write(file, good);
        assert_eq!((readiness(&server).0, server.metric("ampoule_ready")), (200, 1.0));
    }
}

#[test]
fn a_server_whose_sandboxes_stop_starting_is_not_ready_until_they_do_again() {
    let host = Host::with_stored_tools(&["jq"]);
    let server = host.serve("--backend gvisor");
    let good = host.read("home/policy.toml");
    host.add_to_policy(&format!(
        "[isolation]\nvmm-digests = ['{}']",
        ampoule_base::Digest::of("another runsc")
    ));
    assert_eq!(server.call("jq", one()).0, 503);
    eventually("the probe to fail", || {
        (readiness(&server) == (503, "no tool's sandbox starts".into())).then_some(())
    });
    host.write("home/policy.toml", good);
    eventually("the probe to pass", || (readiness(&server).0 == 200).then_some(()));
}

#[test]
fn probes_are_answered_while_listings_hang_and_strangers_hold_every_connection() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let host = Host::with_stored_tools(&["jq-wasm", "probe"]);
    let server = host.serve("--accel tcg --ready 0 --timeout 5m");
    let alice = Caller::alice(&server);
    let _running = alice.endless_call();
    server.await_metric("ampoule_calls_running", 1.0);

    // Judging an image waits for whoever is writing its scans.
    let scans = format!("home/scans/{}", host.measurement(SHARED.probe().to_str().unwrap()).hex());
    let writer = ampoule_base::files::lock_folder(&host.path(&scans)).unwrap();
    host.write(&format!("{scans}/changed"), "");
    let request =
        format!("GET /v1/tools HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKEN}\r\n\r\n");
    let mut listings: Vec<_> = (0..40).map(|_| connect(&server)).collect();
    listings.iter_mut().for_each(|stream| stream.write_all(request.as_bytes()).unwrap());
    let mut strangers: Vec<_> = (0..1100).map(|_| connect(&server)).collect();
    assert_eq!(readiness(&server).0, 200);
    assert_eq!(strangers[0].read(&mut [0]).unwrap(), 0);
    assert_eq!(server.metric("ampoule_calls_running"), 1.0);

    listings[0].set_nonblocking(true).unwrap();
    assert!(listings[0].peek(&mut [0]).is_err(), "the listings did not wait");
    drop(writer);
    assert_eq!(alice.tools(), json!(["jq-wasm", "probe"]));
}

#[test]
fn a_list_whose_server_never_answers_leaves_the_installed_one_in_force() {
    let host = Host::with_stored_tools(&["jq-wasm"]);
    host.add_to_policy("[revocation-list]\nsigner = 'release'\nminimum-serial = 1");
    host.xtask("revoke --key").arg(SHARED.key()).passes();
    host.ampoule("trust update revocations.sigstore.json").passes();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = host.serve(&format!("--revocations http://{}/list", silent.local_addr().unwrap()));
    assert_eq!(server.call("jq-wasm", one()).0, 200);
    assert!(
        !server.stderr().contains("cannot renew"),
        "the server waited for the download to fail"
    );
}

#[test]
fn a_log_that_nobody_reads_stops_calls_and_not_the_servers_end() {
    let host = Host::with_stored_tools(&["jq-wasm"]);
    let (_unread, stderr) = std::io::pipe().unwrap();
    let mut command = host.ampoule("serve --listen ./api.sock --call-log - --drain 1s");
    let mut server = command.stdin(Stdio::null()).stderr(stderr).spawn().unwrap();
    let ask = |request: &str| {
        let mut stream =
            eventually("the socket", || UnixStream::connect(host.path("api.sock")).ok());
        write!(
            stream,
            "{request} HTTP/1.1\r\nHost: x\r\nConnection: close\r\nContent-Length: 2\r\n\r\n{{}}"
        )
        .unwrap();
        std::io::read_to_string(stream).unwrap()
    };
    eventually("the pipe to fill", || {
        ask("POST /v1/tools/absent").contains("nobody is reading it").then_some(())
    });
    assert!(ask("POST /v1/tools/jq-wasm").contains(r#""tool_started":false"#));
    assert!(ask("GET /readyz").contains("its call log cannot be written"));
    Process(server.id()).signal(Signal::TERM);
    eventually("the server to end", || server.try_wait().unwrap());
    assert!(server.wait().unwrap().success());
}

#[test]
fn a_hangup_stops_a_server_unless_it_is_under_nohup() {
    let host = Host::with_stored_tools(&["jq-wasm"]);
    let command = host.ampoule("serve --listen localhost:0 --token-file tokens");
    let stays = Serving::start(&mut wrapped(&["nohup"], &command));
    let mut ends = Serving::start(&mut wrapped(&["env", "--default-signal"], &command));
    [&stays, &ends].iter().for_each(|server| server.process.signal(Signal::HUP));
    assert!(ends.running.child().wait().unwrap().success());
    assert_eq!(stays.call("jq-wasm", one()).0, 200);
    assert!(!stays.stderr().contains("draining"));
}

#[test]
fn a_sandbox_that_was_suspended_in_the_pool_is_passed_over() {
    let host = Host::with_stored_tools(&["jq"]);
    for flags in ["--backend gvisor", "--accel tcg"] {
        let server = host.serve(&format!("{flags} --ready 1"));
        let vmm = eventually("the pool", || server.process.children().pop());
        // gVisor's kernel is a child of runsc.
        let suspended = vmm.children().pop().unwrap_or(vmm);
        suspended.signal(Signal::STOP);
        eventually("the signal", || {
            suspended.status("State").filter(|state| state.starts_with('T'))
        });
        assert_eq!(server.call("jq", one()).1["stdout"], "1\n");
        assert_ne!(host.logged_calls().pop().unwrap()["boot"], "pool");
    }
}

#[test]
fn few_descriptors_are_named_as_the_cause_and_an_ignored_sigchld_does_no_harm() {
    let host = Host::with_stored_tools(&["jq", "probe"]);
    let call = |flags: &str| host.ampoule(&format!("run jq {flags} -- -n 1"));
    wrapped(&["prlimit", "--nofile=256"], &call("--backend gvisor"))
        .fails(125, "needs a limit of 260 open files");
    wrapped(&["prlimit", "--nofile=512"], &call("--backend gvisor")).passes();

    let ignoring = ["env", "--ignore-signal=CHLD"];
    for flags in ["--backend gvisor", "--accel tcg"] {
        assert_eq!(wrapped(&ignoring, &call(flags)).passes().text(), "1\n");
    }
    let (call, vmm) = wrapped(&ignoring, &host.probe("", "wait")).start().vmm_once_waiting();
    vmm.signal(Signal::KILL);
    call.finish().ended(125, "killed by signal 9");
}

#[test]
fn a_home_that_cannot_be_written_leaves_the_audit_key_to_the_user() {
    let host = Host::with_stored_tools(&["jq-wasm"]);
    let read_only = |state: &str, words: &str| {
        let mut command = host.ampoule(words);
        command.env("XDG_STATE_HOME", host.path(state)).env("TMPDIR", host.path(""));
        let home = host.path("home").display().to_string();
        wrapped(&["bwrap", "--dev-bind", "/", "/", "--ro-bind", &home, &home], &command).passes()
    };
    let temporary = format!("ampoule-audit-{}", rustix::process::geteuid().as_raw());
    for (state, log, folder) in
        [("state", "a", "state/ampoule/audit"), ("home/state", "b", &temporary)]
    {
        read_only(state, &format!("run jq-wasm --call-log {log} -- -n 1"));
        read_only(state, &format!("calls --verify {log}"));
        host.ampoule(&format!("calls --verify {log} --key {folder}/audit.pub")).passes();
    }
}

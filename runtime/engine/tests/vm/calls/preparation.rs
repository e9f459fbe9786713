//! Tools that are started before their call. The probe prepares itself, with no interpreter.

use std::collections::BTreeSet;
use std::time::Duration;
use std::{io, thread};

use ampoule_engine::{
    Boot, CallError, Capture, Ending, Input, Limit, Outcome, Pool, PoolOptions, Prepared, Request,
    Stdio,
};
use ampoule_store::{AdmitError, Home, ImageRef};
use ampoule_test_support::host::*;
use serde_json::{Value, json};

use crate::backend::preferences;

const SHARING: &str = "[preparation]\nshared = ['probe']";

struct PreparedHost {
    host: Host,
    pool: Pool,
    probe: ImageRef,
}

/// Returns a host whose folder `probe` has the probe's image with `preparation` in its manifest.
fn host_with(preparation: Value) -> Host {
    let host = Host::trusting();
    host.copy(SHARED.probe(), "probe");
    host.repack("probe", "manifest.json", |bytes| {
        let mut manifest: Value = serde_json::from_slice(bytes).unwrap();
        manifest["preparation"] = preparation;
        manifest["capabilities"]["variables"] = json!(["EARLY", "LATE"]);
        manifest["capabilities"]["syscalls"].as_array_mut().unwrap().push("restart_syscall".into());
        *bytes = manifest.to_string().into();
    });
    host.vouch_for("probe");
    host
}

impl PreparedHost {
    /// Makes a pool for a probe that does `work` as it prepares.
    fn new(work: &str) -> Self {
        let args = Vec::from_iter(["prepare"].into_iter().chain(work.split_whitespace()));
        let host = host_with(json!({ "args": args, "variables": ["LATE"], "reseed": "on-call" }));
        let mut options = PoolOptions::default();
        options.preferences = preferences();
        let pool = Pool::new(Home::at(host.path("home")), options).unwrap();
        Self { probe: ImageRef::Folder(host.path("probe")), host, pool }
    }

    /// Makes a call in a ready sandbox, and returns its stdout and then its stderr.
    #[track_caller]
    fn call_with(&self, words: &str, mut request: Request) -> (Outcome, String) {
        self.pool.prepare(&self.probe).unwrap();
        request.arguments = words.split(' ').map(Into::into).collect();
        let [stdout, stderr] = [(); 2].map(|()| Capture::default());
        let stdio = Stdio::new(&b"input"[..], stdout.clone(), stderr.clone());
        let outcome = self.pool.call(&self.probe, request, stdio).unwrap().outcome;
        assert_eq!(outcome.boot, Boot::Pool);
        (outcome, String::from_utf8([stdout.bytes(), stderr.bytes()].concat()).unwrap())
    }

    #[track_caller]
    fn call(&self, words: &str) -> (Option<Prepared>, String) {
        let (outcome, output) = self.call_with(words, Request::default());
        (outcome.prepared, output)
    }
}

fn with_variable(name: &str) -> Request {
    let mut request = Request::default();
    request.variables.insert(name.into(), "set".into());
    request
}

fn word(text: &str, index: usize) -> String {
    text.split(' ').nth(index).unwrap().into()
}

#[test]
fn core_each_sandbox_prepares_itself_and_does_nothing_while_it_waits() {
    let prepared = PreparedHost::new("");
    prepared.pool.prepare(&prepared.probe).unwrap();
    thread::sleep(Duration::from_secs(5));
    let [first, second] = [(); 2].map(|()| prepared.call_with("preparation", Request::default()));
    assert_eq!(
        [first.0.prepared, second.0.prepared],
        [Some(Prepared::Own); 2],
        "{first:?} {second:?}"
    );
    assert_ne!(word(&first.1, 0), word(&second.1, 0));
    // A thread that had run all the while would have counted to 50.
    assert!(word(&first.1, 1).parse::<u32>().unwrap() < 40, "{first:?}");
    assert_eq!(prepared.call("cat"), (Some(Prepared::Own), "input".into()));
}

#[test]
fn a_prepared_call_has_its_files_variables_and_limits_and_the_tools_confinement() {
    let prepared = PreparedHost::new("write /output/early");
    let (outcome, output) = prepared.call_with("preparation", with_variable("LATE"));
    assert!(outcome.complete && output.ends_with(" pipe LATE=set"), "{output}");

    let mut request = Request::default();
    prepared.host.write("a.txt", "from a file");
    request.inputs = vec![Input::parse(prepared.host.path("a.txt").into())];
    assert_eq!(prepared.call_with("cat a.txt", request).1, "from a file");

    let mut small = Request::default();
    small.max_output = Some("1MiB".parse().unwrap());
    small.output_dir = Some(prepared.host.path("out"));
    let (outcome, _) = prepared.call_with("exit 0", small);
    assert_eq!(outcome.output_files, [std::path::Path::new("early")]);

    let ending = |words| {
        let (outcome, _) = prepared.call_with(words, Request::default());
        assert_eq!(outcome.prepared, Some(Prepared::Own));
        outcome.ending
    };
    assert_eq!(ending("misbehave-early"), Ending::ForbiddenSyscall { syscall: "mount".into() });
    assert_eq!(ending("exit 7"), Ending::Exited { code: 7 });
    assert_eq!(ending("eat-memory"), Ending::Limit { limit: Limit::Memory });
    assert_eq!(
        ending(&format!("syscall {}", libc::SYS_mount)),
        Ending::ForbiddenSyscall { syscall: "mount".into() }
    );
}

#[test]
fn a_call_that_the_tool_declines_or_that_it_could_not_have_known_of_starts_afresh() {
    let prepared = PreparedHost::new("write /tmp/left /output/left");
    assert_eq!(prepared.call("decline"), (None, "afresh input".into()));
    for folder in ["/tmp", "/output"] {
        assert_eq!(prepared.call(&format!("decline list {folder}")), (None, "\n".into()));
    }
    let (outcome, output) = prepared.call_with("list /tmp", with_variable("EARLY"));
    assert_eq!((outcome.prepared, &*output), (None, "\n"));
}

#[test]
fn a_preparation_that_fails_or_misbehaves_leaves_calls_to_start_afresh_and_says_why() {
    for (work, why) in [
        ("exit 3", "exited with status 3 before it was ready"),
        (
            &*format!("syscall {}", libc::SYS_mount),
            "was stopped for a forbidden system call: mount",
        ),
        ("flood stderr", "printed more than 256KiB"),
        ("eat-memory", "probe starts afresh for each call"),
    ] {
        let (outcome, output) =
            PreparedHost::new(work).call_with("preparation", Request::default());
        assert_eq!((outcome.prepared, &*output), (None, "afresh input"));
        assert!(outcome.fallback.as_ref().unwrap().contains(why), "{outcome:?}");
    }
}

#[test]
fn a_revocation_stops_a_prepared_sandbox_at_the_next_call() {
    let prepared = PreparedHost::new("");
    assert_eq!(prepared.call("exit 0").0, Some(Prepared::Own));
    prepared.pool.prepare(&prepared.probe).unwrap();
    let measurement = prepared.host.measurement("probe");
    prepared.host.add_to_policy(&format!("[revoked]\nmeasurements = ['{measurement}']"));
    let stdio = Stdio::without_stdin(io::sink(), io::sink());
    let refused = prepared.pool.call(&prepared.probe, Request::default(), stdio);
    assert!(matches!(refused, Err(CallError::Admit(AdmitError::Refused(_)))), "{refused:?}");
    assert_eq!(prepared.pool.status().ready, 0);
}

#[test]
fn core_a_shared_snapshot_needs_the_policy_and_gives_each_call_the_time_and_new_randomness() {
    let PreparedHost { host, pool, probe } = PreparedHost::new("");
    let run = |options: &str, words: &str| {
        let ran =
            host.run("./probe", &format!("--report report.json {options}"), &[words]).passes();
        let report: Value = serde_json::from_str(&host.read("report.json")).unwrap();
        (report["prepared"].clone(), ran.text().to_owned())
    };
    assert_eq!(run("", "preparation"), (Value::Null, "afresh ".into()));

    host.add_to_policy(SHARING);
    let (kind, first) = run("", "preparation");
    assert_eq!(kind, "shared");
    let before = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let samples = [(); 2].map(|()| run("", "freshness").1);
    assert!(samples.iter().all(|sample| word(sample, 0).parse::<u64>().unwrap() >= before));
    assert_eq!(BTreeSet::from_iter(samples.iter().map(|sample| word(sample, 1))).len(), 2);
    assert_eq!(run("--cold", "preparation").0, Value::Null);
    assert_eq!(run("--memory 64MiB", "preparation").0, Value::Null);
    assert_eq!(run("--env EARLY=1", "preparation").0, Value::Null);

    let prepared = PreparedHost { host, pool, probe };
    let (kind, pooled) = prepared.call("preparation");
    assert_eq!((kind, word(&pooled, 0)), (Some(Prepared::Shared), word(&first, 0)));

    let measurement = prepared.host.measurement("probe");
    prepared.host.add_to_policy(&format!("[revoked]\nmeasurements = ['{measurement}']"));
    prepared.host.run("./probe", "", &["preparation"]).fails(126, "revoked");
}

#[test]
fn there_is_no_shared_snapshot_without_a_way_to_reseed_or_after_a_failure() {
    let host = host_with(json!({ "args": ["prepare"] }));
    host.add_to_policy(SHARING);
    assert_eq!(host.run("./probe", "", &["preparation"]).passes().text(), "afresh ");

    let host = host_with(json!({ "args": ["prepare", "exit", "3"], "reseed": "unneeded" }));
    host.add_to_policy(SHARING);
    let ran = host.run("./probe", "", &["preparation"]).passes();
    assert!(ran.text() == "afresh " && ran.stderr.contains("exited with status 3"), "{ran:?}");
}

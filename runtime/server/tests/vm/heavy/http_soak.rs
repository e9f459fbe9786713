//! Tests many clients on one server, with hostile calls among theirs and VMMs killed at random.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use ampoule_base::Digest;
use ampoule_test_support::host::*;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde_json::{Value, json};

const CALLS: usize = 2000;
const CLIENTS: usize = 16;
/// How much the server's memory may grow between the second quarter of the calls and the last.
const ALLOWED_GROWTH_KIB: u64 = 16 << 10;
const ALLOWED_KIB: u64 = 128 << 10;

/// Returns the tool, the call, and fields of the right answer. Each answer depends on `number`, or
/// ends differently.
fn case(number: usize) -> (&'static str, Value, Value) {
    let own = format!("call-{number};").repeat(number);
    let limit = |limit| json!({ "status": 124, "ending": { "kind": "limit", "limit": limit } });
    let double = |tool| {
        (
            tool,
            json!({ "args": [". * 2"], "stdin": number.to_string() }),
            json!({ "stdout": format!("{}\n", number * 2) }),
        )
    };
    match number % 40 {
        0 => ("probe", json!({ "args": ["spin"], "timeout": "1s" }), limit("time")),
        4 => ("probe", json!({ "args": ["flood", "stdout"] }), limit("output")),
        8 => ("probe", json!({ "args": ["eat-memory"] }), limit("memory")),
        12 => ("probe", json!({ "args": ["crash"] }), json!({ "status": 139 })),
        16 => ("probe", json!({ "args": ["syscall", "101"] }), json!({ "status": 159 })),
        20 => ("jq-wasm", json!({ "args": ["-n", "range(infinite)"] }), limit("output")),
        24 => (
            "jq-wasm",
            json!({ "args": ["-n", "until(false; .)"], "timeout": "200ms" }),
            limit("time"),
        ),
        28 => ("jq", json!({ "files": ["../tokens"] }), json!({ "code": "request" })),
        1 | 11 | 21 | 31 => (
            "probe",
            json!({ "args": ["cat", "a"], "uploads": { "a": own } }),
            json!({ "stdout": own }),
        ),
        2 | 22 => {
            let path = format!("/output/{number}");
            (
                "probe",
                json!({ "args": ["write", path] }),
                json!({ "files": [{ "name": number.to_string(), "content": path }] }),
            )
        }
        3 | 13 | 23 | 33 | 5 | 25 => double("jq"),
        _ => double("jq-wasm"),
    }
}

/// Kills one of the server's children, chosen by `seed`. It does so by a handle, so that a reused
/// number can mean no other process.
fn kill_a_vmm(server: Process, seed: usize) -> Option<()> {
    let children = server.children();
    let vmm = *children.get(
        usize::from(Digest::of(seed.to_le_bytes()).as_bytes()[0]).checked_rem(children.len())?,
    )?;
    let handle = pidfd_open(Pid::from_raw(vmm.0 as i32)?, PidfdFlags::empty()).ok()?;
    (vmm.status("PPid")? == server.0.to_string())
        .then(|| pidfd_send_signal(handle, Signal::KILL).ok())?
}

#[test]
#[ignore = "takes minutes"]
fn two_thousand_calls_each_get_their_own_answer_or_a_clear_error_in_flat_memory() {
    let host = Host::with_stored_tools(&["jq", "jq-wasm", "probe"]);
    let mut server = host.serve("--accel tcg --concurrency 4 --ready 1 --max-output 256KiB");
    let process = server.process;
    let resource_counts =
        || ["fd", "task"].map(|kind| process.path(kind).read_dir().unwrap().count());
    let before = resource_counts();
    let next = AtomicUsize::new(0);
    let lost = AtomicUsize::new(0);
    let ids = Mutex::new(BTreeSet::new());
    let mut killed = 0;
    let mut memory = [const { Vec::new() }; 4];
    let client = || {
        while let number @ ..CALLS = next.fetch_add(1, Relaxed) {
            let (tool, call, expected) = case(number);
            let (status, answer) = server.call(tool, call);
            ids.lock().unwrap().insert(answer["id"].as_str().unwrap().to_owned());
            if status == 502
                && tool != "jq-wasm"
                && answer["message"].as_str().unwrap().contains("killed by signal 9")
            {
                lost.fetch_add(1, Relaxed);
                continue;
            }
            let is_right =
                expected.as_object().unwrap().iter().all(|(field, value)| answer[field] == *value);
            assert!(is_right, "call {number} got {status}: {:.600}", answer.to_string());
        }
    };
    thread::scope(|scope| {
        let clients = [(); CLIENTS].map(|()| scope.spawn(client));
        while !clients.iter().all(|client| client.is_finished()) {
            thread::sleep(Duration::from_secs(1));
            let reached = next.load(Relaxed).min(CALLS - 1);
            killed += kill_a_vmm(process, reached).iter().count();
            let kib: u64 =
                process.status("RssAnon").unwrap().trim_end_matches(" kB").parse().unwrap();
            memory[reached * 4 / CALLS].push(kib);
        }
    });

    let medians = memory.map(|mut samples| {
        samples.sort_unstable();
        samples[samples.len() / 2]
    });
    let lost = lost.into_inner();
    println!("{killed} VMMs killed, {lost} calls lost; median memory by quarter: {medians:?} KiB");
    assert!((1..=killed).contains(&lost));
    assert!(medians[3] < ALLOWED_KIB.min(medians[1] + ALLOWED_GROWTH_KIB));
    let logged: BTreeSet<_> =
        host.logged_calls().iter().map(|call| call["id"].as_str().unwrap().to_owned()).collect();
    assert!(logged.len() == CALLS && logged == ids.into_inner().unwrap());
    server.client = reqwest::blocking::Client::new();
    eventually("descriptors and threads to be released", || {
        resource_counts().iter().zip(before).all(|(now, then)| *now <= then + 4).then_some(())
    });
}

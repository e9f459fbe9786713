//! Tests many clients on one server, with hostile calls and disconnects among theirs, while VMMs and
//! the server are killed and the log's disk fills.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use ampoule_base::Digest;
use ampoule_test_support::host::*;
use reqwest::Method;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde_json::{Value, json};

use crate::support::*;

const CALLS: usize = 100_000;
/// One call in this many runs in a VM.
const VM_INTERVAL: usize = 45;
const CLIENTS: usize = 12;
/// The percentages of the calls at which the server is killed. The last server then makes most of them.
const KILLS: [usize; 4] = [3, 9, 17, 25];
const FULL_DISKS: [usize; 3] = [13, 45, 75];
/// How much the last server's memory may grow between the first third of its calls and the last.
const ALLOWED_GROWTH_KIB: u64 = 16 << 10;
const ALLOWED_KIB: u64 = 192 << 10;

struct Soak {
    host: Host,
    disk: SmallDisk,
    /// A web server that calls of curl visit, which shows that they started whatever Ampoule says.
    witness: Server,
    tokens: [String; 2],
    server: Mutex<Option<Arc<Serving>>>,
    /// The digest of the stdout that each answered call got, by its id.
    answers: Mutex<BTreeMap<String, Digest>>,
    counts: Mutex<BTreeMap<&'static str, usize>>,
}

/// Returns the tool, the call, and fields of the right answer. Each answer depends on `number`, or
/// ends differently.
fn case(number: usize, witness: &Server) -> (&'static str, Value, Value) {
    let own = format!("call-{number};").repeat(1 + number % 500);
    let limit = |limit| json!({ "status": 124, "ending": { "kind": "limit", "limit": limit } });
    let double = |tool| {
        (
            tool,
            json!({ "args": [". * 2"], "stdin": number.to_string() }),
            json!({ "stdout": format!("{}\n", number * 2) }),
        )
    };
    match (number % VM_INTERVAL, number / VM_INTERVAL % 40) {
        (0, 0) => ("probe", json!({ "args": ["spin"], "timeout": "1s" }), limit("time")),
        (0, 8) => ("probe", json!({ "args": ["flood", "stdout"] }), limit("output")),
        (0, 16) => ("probe", json!({ "args": ["eat-memory"] }), limit("memory")),
        (0, 24) => ("probe", json!({ "args": ["crash"] }), json!({ "status": 139 })),
        (0, 32) => ("probe", json!({ "args": ["syscall", "101"] }), json!({ "status": 159 })),
        (0, 1 | 11 | 21 | 31) => (
            "curl",
            visit(witness, &format!("/{number}")),
            json!({ "stdout": format!("/{number}") }),
        ),
        (0, 2 | 12 | 22 | 33) => (
            "probe",
            json!({ "args": ["write", format!("/output/{number}")] }),
            json!({ "status": 0 }),
        ),
        (0, 3 | 13 | 23 | 34) => double("jq"),
        (0, _) => (
            "probe",
            json!({ "args": ["cat", "a"], "uploads": { "a": own } }),
            json!({ "stdout": own }),
        ),
        (1, 0 | 20) => ("jq-wasm", json!({ "args": ["-n", "range(infinite)"] }), limit("output")),
        (1, 10 | 30) => (
            "jq-wasm",
            json!({ "args": ["-n", "until(false; .)"], "timeout": "100ms" }),
            limit("time"),
        ),
        (2, 0..10) => ("jq", json!({ "files": ["../tokens"] }), json!({ "code": "request" })),
        (3..8, _) => (
            "jq-wasm",
            json!({ "args": ["-Rj", ".", "a"], "uploads": { "a": own }, "receipt": true }),
            json!({ "stdout": own }),
        ),
        _ => double("jq-wasm"),
    }
}

fn visit(witness: &Server, path: &str) -> Value {
    json!({ "args": ["-s", witness.url(path)] })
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

impl Soak {
    fn new() -> Self {
        let host = Host::with_stored_tools(&["curl", "jq", "jq-wasm", "probe"]);
        let witness = Server::http(|request| {
            if request.path().starts_with("/slow") {
                thread::sleep(Duration::from_secs(3));
            }
            response("200 OK", request.path())
        });
        host.add_to_policy("[egress]\nallow-addresses = ['127.0.0.1']");
        let rights = format!("tools = ['*']\nhosts = ['{}']\nkeep-files = '5m'", witness.authority);
        host.write(
            "callers.toml",
            format!("format = 1\n[caller.alice]\n{rights}\n[caller.bob]\n{rights}"),
        );
        Self {
            disk: SmallDisk::new(&host, 256),
            tokens: [TOKEN.into(), new_token(&host, "bob")],
            host,
            witness,
            server: Mutex::default(),
            answers: Mutex::default(),
            counts: Mutex::default(),
        }
    }

    /// Returns a command with the log, its key and its state all on the small disk.
    fn ampoule(&self, words: &str) -> std::process::Command {
        let mut command = self.host.ampoule(words);
        command
            .env("AMPOULE_CALL_LOG", self.disk.path("calls.jsonl"))
            .env("AMPOULE_AUDIT_DIR", self.disk.path("audit"));
        command
    }

    fn start_server(&self) {
        let flags = "--token-file tokens --callers callers.toml --accel tcg --concurrency 4 --ready 1 --max-output 256KiB";
        let server =
            Serving::start(&mut self.ampoule(&format!("serve --listen 127.0.0.1:0 {flags}")));
        *self.server.lock().unwrap() = Some(server.into());
    }

    fn server(&self) -> Arc<Serving> {
        eventually("a server", || self.server.lock().unwrap().clone())
    }

    fn count(&self, what: &'static str) {
        *self.counts.lock().unwrap().entry(what).or_default() += 1;
    }

    /// Makes the call `number` until it has an answer, which must be its own.
    fn make_call(&self, number: usize) {
        let (tool, call, expected) = case(number, &self.witness);
        loop {
            let server = self.server();
            let caller = Caller { server: &server, token: self.tokens[number % 2].clone() };
            let request = || {
                caller.request(Method::POST, &format!("/v1/tools/{tool}")).body(call.to_string())
            };
            // Some callers give up at once or in mid-call, and then ask again.
            if number.is_multiple_of(97)
                && request().timeout(Duration::from_millis(1 + number as u64 % 150)).send().is_err()
            {
                self.count("disconnects");
            }
            let Ok(body) = request().send().and_then(|response| response.bytes()) else {
                assert!(
                    self.server
                        .lock()
                        .unwrap()
                        .as_ref()
                        .is_none_or(|now| !Arc::ptr_eq(now, &server)),
                    "call {number} was dropped"
                );
                continue;
            };
            let answer: Value = serde_json::from_slice(&body).unwrap();
            let message = answer["message"].as_str().unwrap_or_default();
            if message.contains("No space left") {
                self.count("refused for a full disk");
            } else if tool != "jq-wasm" && message.contains("killed by signal 9") {
                self.count("lost with a VMM");
            } else {
                let is_right = expected
                    .as_object()
                    .unwrap()
                    .iter()
                    .all(|(field, value)| answer[field] == *value);
                assert!(is_right, "call {number} got {:.600}", answer.to_string());
                if let Some(file) = answer["files"].get(0) {
                    assert_eq!(file["content"], format!("/output/{number}"));
                }
                let stdout = Digest::of(answer["stdout"].as_str().unwrap_or_default());
                assert!(
                    self.answers
                        .lock()
                        .unwrap()
                        .insert(answer["id"].as_str().unwrap().into(), stdout)
                        .is_none()
                );
                return self.count(if answer["backend"] == "qemu" {
                    "answered in VMs"
                } else {
                    "answered otherwise"
                });
            }
        }
    }

    /// Does `harm` while a tool is known to be running.
    fn during_a_call(&self, name: &str, harm: impl FnOnce()) {
        let path = format!("/slow/{name}");
        let _connection =
            Caller::alice(&self.server()).start_call("curl", &visit(&self.witness, &path));
        eventually("the visit", || {
            self.witness.received().iter().any(|request| request.path() == path).then_some(())
        });
        harm();
    }

    /// Checks that each answer and each visit has its line, and that no call has two.
    fn check_log(&self) {
        println!("{}", self.ampoule("calls --verify").passes().text());
        assert_eq!(self.ampoule("calls --running").passes().text(), "");
        let mut answers = self.answers.lock().unwrap();
        let mut visits = BTreeMap::<_, i64>::new();
        for request in self.witness.received() {
            *visits
                .entry(
                    Digest::of(format!("-s\0{}\0", self.witness.url(request.path()))).to_string(),
                )
                .or_default() += 1;
        }
        let mut ids = std::collections::BTreeSet::new();
        for line in BufReader::new(File::open(self.disk.path("calls.jsonl")).unwrap()).lines() {
            let call: Value = serde_json::from_str(&line.unwrap()).unwrap();
            let id = call["id"].as_str().unwrap();
            assert!(ids.insert(id.to_owned()), "{call}");
            assert!(
                answers.remove(id).is_none_or(|stdout| call["stdout"]["digest"] == json!(stdout)),
                "{call}"
            );
            let arguments =
                call["arguments"]["digest"].as_str().filter(|_| !call["backend"].is_null());
            arguments
                .and_then(|digest| visits.get_mut(digest))
                .into_iter()
                .for_each(|count| *count -= 1);
            if call["ending"]["code"] == "interrupted" {
                self.count("logged as interrupted");
            }
        }
        assert!(
            answers.is_empty() && visits.values().all(|unlogged| *unlogged <= 0),
            "{answers:?}"
        );
    }
}

#[test]
#[ignore = "takes most of an hour"]
fn a_hundred_thousand_calls_each_get_their_own_answer_and_their_line_in_flat_memory() {
    let soak = Soak::new();
    soak.start_server();
    let next = AtomicUsize::new(0);
    let resources =
        || ["fd", "task"].map(|kind| soak.server().process.path(kind).read_dir().unwrap().count());
    let idle = resources();
    let mut samples = Vec::new();
    thread::scope(|scope| {
        let client = || {
            while let number @ ..CALLS = next.fetch_add(1, Relaxed) {
                soak.make_call(number);
            }
        };
        let clients = [(); CLIENTS].map(|()| scope.spawn(client));
        let mut kills = KILLS.into_iter().peekable();
        let mut full_disks = FULL_DISKS.into_iter().peekable();
        while !clients.iter().any(|client| client.is_finished()) {
            thread::sleep(Duration::from_secs(2));
            let reached = next.load(Relaxed);
            let is_due = |percent: &usize| reached * 100 >= percent * CALLS;
            if let Some(percent) = kills.next_if(is_due) {
                soak.during_a_call(&percent.to_string(), || {
                    soak.server.lock().unwrap().take().unwrap().process.signal(Signal::KILL)
                });
                soak.start_server();
                samples.clear();
            } else if let Some(percent) = full_disks.next_if(is_due) {
                soak.during_a_call(&percent.to_string(), || soak.disk.fill());
                thread::sleep(Duration::from_secs(5));
                soak.disk.make_room();
            } else {
                let process = soak.server().process;
                kill_a_vmm(process, reached).inspect(|()| soak.count("VMMs killed"));
                let kib: u64 =
                    process.status("RssAnon").unwrap().trim_end_matches(" kB").parse().unwrap();
                samples.push([kib, resources()[0] as u64]);
            }
        }
        // A client that has failed ends the others.
        next.store(CALLS, Relaxed);
    });

    let medians = [0, 1].map(|kind| {
        let median = |third: &[[u64; 2]]| {
            let mut values: Vec<_> = third.iter().map(|sample| sample[kind]).collect();
            values.sort_unstable();
            values[values.len() / 2]
        };
        Vec::from_iter(samples.chunks_exact(samples.len() / 3).map(median))
    });
    eventually("descriptors and threads to be released", || {
        resources().iter().zip(idle).all(|(now, then)| *now <= then + 4).then_some(())
    });
    assert_eq!(readiness(&soak.server()).0, 200);
    soak.check_log();
    let counts = soak.counts.lock().unwrap();
    let [memory, descriptors] = &medians;
    println!(
        "{counts:?}\nthe last server's medians by third: {memory:?} KiB, {descriptors:?} descriptors"
    );
    assert!(
        counts["answered in VMs"] >= 2000
            && counts["answered in VMs"] + counts["answered otherwise"] == CALLS
    );
    assert!(
        counts["logged as interrupted"] >= KILLS.len()
            && counts["lost with a VMM"] <= counts["VMMs killed"]
    );
    assert!(counts["disconnects"] > 0 && counts["refused for a full disk"] > 0);
    assert!(
        memory[2] < ALLOWED_KIB.min(memory[0] + ALLOWED_GROWTH_KIB)
            && descriptors[2] < descriptors[0] + 32
    );
}

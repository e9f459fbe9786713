//! The library's pool, with real machines.

use std::collections::BTreeSet;
use std::io::Read;
use std::num::NonZero;
use std::{io, thread};

use ampoule_base::Size;
use ampoule_engine::{
    Boot, CallError, Cancellation, Capture, Ending, Limit, Outcome, Pool, PoolOptions, Request,
    RunError, Stdio,
};
use ampoule_store::{AdmitError, Home, ImageRef};
use ampoule_test_support::host::*;

use crate::backend::preferences;

/// A test host with a pool that has two sandboxes ready for the probe.
struct PooledHost {
    host: Host,
    pool: Pool,
    probe: ImageRef,
}

impl PooledHost {
    fn new(concurrency: usize, queue: usize) -> Self {
        let host = Host::trusting();
        let concurrency = NonZero::new(concurrency).unwrap();
        let mut options = PoolOptions::default();
        options.preferences = preferences();
        options.concurrency = concurrency;
        options.queue = queue;
        options.images = 1;
        let pool = Pool::new(Home::at(host.path("home")), options).unwrap();
        let probe = ImageRef::Folder(SHARED.probe());
        pool.prepare(&probe).unwrap();
        assert_eq!(pool.status().ready, 2);
        Self { host, pool, probe }
    }

    fn call_with(
        &self,
        words: &str,
        request: Request,
        stdin: impl Read + Send + 'static,
    ) -> Result<(Outcome, String), CallError> {
        let mut request = request;
        request.arguments = words.split(' ').map(Into::into).collect();
        let output = Capture::default();
        let served =
            self.pool.call(&self.probe, request, Stdio::new(stdin, output.clone(), io::sink()))?;
        Ok((served.outcome, String::from_utf8(output.bytes()).unwrap()))
    }

    fn call(&self, words: &str) -> Result<(Outcome, String), CallError> {
        self.call_with(words, Request::default(), io::empty())
    }

    /// Makes a call, and asserts that it ran in a sandbox that was ready.
    #[track_caller]
    fn pooled_call(&self, words: &str, request: Request, stdin: &'static str) -> (Outcome, String) {
        self.pool.prepare(&self.probe).unwrap();
        let result = self.call_with(words, request, stdin.as_bytes()).unwrap();
        assert_eq!(result.0.boot, Boot::Pool);
        result
    }
}

#[test]
fn core_a_pooled_machine_keeps_nothing_of_its_warm_up_or_of_another_call() {
    let pooled = PooledHost::new(2, 0);
    let output = |words, stdin| pooled.pooled_call(words, Request::default(), stdin).1;
    assert_eq!(
        output("try-writing /tmp/mine /output/mine", ""),
        "/tmp/mine: ok\n/output/mine: ok\n"
    );
    assert_eq!(
        [output("list /tmp", ""), output("list /output", ""), output("cat", "own")],
        ["\n", "\n", "own"]
    );
    assert_eq!(output("cat /proc/self/cmdline", ""), "probe\0cat\0/proc/self/cmdline\0");
}

#[test]
fn machines_that_share_one_snapshot_share_nothing_that_a_call_wrote() {
    let pooled = PooledHost::new(2, 0);
    let half =
        ampoule_base::Digest::of(pooled.host.path("").as_os_str().as_encoded_bytes()).short_hex();
    let mut request = Request::default();
    request.arguments = vec!["mark".into(), (&half).into()];
    let cancellation = request.cancellation.clone();
    let output = Capture::default();
    // Other tests' machines may be among these, and have no mark either.
    let marked = || {
        let machines = Process(std::process::id())
            .children()
            .into_iter()
            .filter_map(Process::try_guest_memory);
        machines.filter(|memory| memchr::memmem::find(memory, half.as_bytes()).is_some()).count()
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            pooled.pool.call(
                &pooled.probe,
                request,
                Stdio::new(io::empty(), output.clone(), io::sink()),
            )
        });
        eventually("the marks", || (!output.bytes().is_empty()).then_some(()));
        pooled.pool.prepare(&pooled.probe).unwrap();
        let while_running = marked();
        cancellation.cancel();
        assert_eq!((while_running, pooled.pool.status().ready), (1, 2));
    });
    eventually("the marked machine to go", || (marked() == 0).then_some(()));
}

#[test]
fn pooled_machines_have_their_own_randomness_the_current_time_and_the_calls_limits() {
    let pooled = PooledHost::new(2, 0);
    thread::sleep(std::time::Duration::from_secs(3));
    let before = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let samples = [(); 3].map(|()| pooled.pooled_call("freshness", Request::default(), "").1);
    let column = |index| samples.iter().map(move |sample| sample.split(' ').nth(index).unwrap());
    assert!(column(0).all(|time| time.parse::<u64>().unwrap() >= before), "{samples:?}");
    assert_eq!([1, 2].map(|index| column(index).collect::<BTreeSet<_>>().len()), [3, 3]);

    let mut small = Request::default();
    small.max_output = Some(Size::mib(1));
    let filled = pooled.pooled_call("fill /output/x", small, "").0;
    assert_eq!(filled.ending, Ending::Limit { limit: Limit::Output });

    let mut small = Request::default();
    small.memory = Some(Size::mib(48));
    let (starved, _) = pooled.call_with("eat-memory", small, io::empty()).unwrap();
    assert!(starved.boot != Boot::Pool && starved.ending == Ending::Limit { limit: Limit::Memory });
    assert_eq!(pooled.pooled_call("touch 60", Request::default(), "").0.ending.status(), 0);
}

#[test]
fn a_revocation_or_a_broken_policy_stops_machines_that_are_already_waiting() {
    let pooled = PooledHost::new(2, 0);
    let host = &pooled.host;
    let policy = pooled.host.read("home/policy.toml");
    let measurement = host.measurement(SHARED.probe().to_str().unwrap());
    host.add_to_policy(&format!("[revoked]\nmeasurements = ['{measurement}']"));
    assert!(matches!(pooled.call("exit 0"), Err(CallError::Admit(AdmitError::Refused(_)))));
    assert_eq!(pooled.pool.status().ready, 0);

    host.write("home/policy.toml", &policy);
    pooled.pooled_call("exit 0", Request::default(), "");
    host.write("home/policy.toml", "format = ");
    assert!(matches!(pooled.call("exit 0"), Err(CallError::Policy(_))));
    assert_eq!(pooled.pool.status().ready, 0);

    // The image is admitted again, but not on the VMM that its machines would have had.
    host.write("home/policy.toml", &policy);
    pooled.pool.prepare(&pooled.probe).unwrap();
    host.add_to_policy(&format!("[isolation]\nvmm-digests = ['{measurement}']"));
    assert!(matches!(pooled.call("exit 0"), Err(CallError::Run(RunError::Unpinned { .. }))));
}

#[test]
fn the_queue_is_bounded_and_a_call_can_be_cancelled_in_it_or_while_it_runs() {
    let pooled = PooledHost::new(1, 1);
    let load = || (pooled.pool.status().running, pooled.pool.status().queued);
    thread::scope(|scope| {
        let start = |expected_load| {
            let request = Request::default();
            let cancellation = request.cancellation.clone();
            let call = scope.spawn(|| pooled.call_with("spin", request, io::empty()));
            eventually("the call to arrive", || (load() == expected_load).then_some(()));
            (call, cancellation)
        };
        let running = start((1, 0));
        let queued = start((1, 1));
        assert!(matches!(pooled.call("exit 0"), Err(CallError::Busy { running: 1, queued: 1 })));
        for (call, cancellation) in [queued, running] {
            cancellation.cancel();
            assert!(matches!(call.join().unwrap(), Err(CallError::Run(RunError::Cancelled))));
        }
    });
    assert_eq!((load(), &*pooled.call("say on").unwrap().1), ((0, 0), "on"));
}

#[test]
fn a_boot_can_be_cancelled() {
    let host = Host::trusting();
    host.copy(SHARED.probe(), "silent");
    host.repack("silent", "manifest.json", |manifest| {
        replace(manifest, "quiet", "quiet rootdelay=600 rdinit=/none --")
    });
    host.vouch_for("silent");
    let mut preferences = preferences();
    preferences.boot_timeout = "10m".parse().ok();
    let mut options = PoolOptions::default();
    options.preferences = preferences;
    let pool = Pool::new(Home::at(host.path("home")), options).unwrap();
    let cancellation = Cancellation::default();
    let mut request = Request::default();
    request.cancellation = cancellation.clone();
    thread::scope(|scope| {
        let stdio = Stdio::new(io::empty(), io::sink(), io::sink());
        let call =
            scope.spawn(|| pool.call(&ImageRef::Folder(host.path("silent")), request, stdio));
        thread::sleep(std::time::Duration::from_secs(2));
        cancellation.cancel();
        let result = call.join().unwrap();
        assert!(matches!(result, Err(CallError::Run(RunError::Cancelled))), "{result:?}");
    });
}

#[test]
fn the_least_recently_called_image_gives_up_its_machines() {
    let pooled = PooledHost::new(2, 0);
    pooled.pool.prepare(&ImageRef::Folder(SHARED.jq())).unwrap();
    assert_eq!(pooled.pool.status().ready, 2);
    assert_ne!(pooled.call("exit 0").unwrap().0.boot, Boot::Pool);
}

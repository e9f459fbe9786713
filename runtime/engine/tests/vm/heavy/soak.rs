//! Many good and hostile calls at once, through the library's pool, in this process.

use std::io::Cursor;
use std::sync::atomic::{AtomicUsize, Ordering};

use ampoule_base::error::Coded;
use ampoule_base::{Size, Span};
use ampoule_engine::{CallError, Capture, Ending, Limit, Pool, PoolOptions, Request, Stdio};
use ampoule_store::{Home, ImageRef};
use ampoule_test_support::host::*;

use crate::backend::preferences;

const CALLS: usize = 500;
const AT_ONCE: usize = 8;

struct Soak {
    host: Host,
    pool: Pool,
    jq: ImageRef,
    probe: ImageRef,
    rooted: ImageRef,
}

impl Soak {
    /// Makes one call and checks it. Every expectation depends on `number`, so a result from
    /// another call cannot meet it.
    fn call(&self, number: usize) {
        let own = format!("call-{number};").repeat(1000 + number);
        let out = format!("out-{number}");
        let limit = |limit| Ok(Ending::Limit { limit });
        let exited = |code| Ok(Ending::Exited { code });
        // Only a call with the usual memory can get a waiting machine.
        let mut request = Request::default();
        request.memory = number.is_multiple_of(2).then_some(Size::mib(48));
        let (image, words, ending, stdout): (_, String, Result<Ending, &str>, String) = match number
            % 13
        {
            0 | 1 => (&self.jq, format!("-n {number}*2"), exited(0), format!("{}\n", number * 2)),
            2..=4 => (&self.probe, "cat".into(), exited(0), own.clone()),
            5 => (
                &self.probe,
                format!("exit {}", number % 100),
                exited((number % 100) as u8),
                String::new(),
            ),
            6 => {
                request.output_dir = Some(self.host.path(&out));
                (&self.probe, format!("write /output/{number}"), exited(0), String::new())
            }
            7 => {
                request.max_output = Some(Size::new(number as u64));
                (&self.probe, "flood stdout".into(), limit(Limit::Output), "x".repeat(number))
            }
            8 => {
                request.timeout = Some(Span::seconds(1));
                (&self.probe, "spin".into(), limit(Limit::Time), String::new())
            }
            9 => (&self.probe, "eat-memory".into(), limit(Limit::Memory), String::new()),
            10 => {
                (&self.probe, "crash".into(), Ok(Ending::Signalled { signal: 11 }), String::new())
            }
            11 => (
                &self.probe,
                "syscall 101".into(),
                Ok(Ending::ForbiddenSyscall { syscall: "ptrace".into() }),
                String::new(),
            ),
            _ => {
                // This avoids a ready sandbox, whose warm-up has ended by killing the root process
                // that would panic the kernel.
                request.memory = Some(Size::mib(48));
                (&self.rooted, "panic-kernel".into(), Err("machine-lost"), String::new())
            }
        };
        request.arguments = words.split(' ').map(Into::into).collect();
        let has_output = request.output_dir.is_some();

        let captured = Capture::default();
        let stdio = Stdio::new(Cursor::new(own), captured.clone(), std::io::sink());
        let outcome = self.pool.call(image, request, stdio).map(|served| served.outcome);
        let outcome = outcome.map_err(|error| match error {
            CallError::Run(error) => error,
            other => panic!("{number}: {other}"),
        });
        assert_eq!(
            outcome.as_ref().map(|outcome| outcome.ending.clone()).map_err(|error| error.code()),
            ending,
            "{number}: {outcome:?}"
        );
        assert!(captured.bytes() == stdout.as_bytes(), "call {number} got other output");
        if has_output {
            assert_eq!(self.host.names_in(&out), [number.to_string()]);
        }
    }
}

#[test]
#[ignore = "takes minutes, and counts this process's descriptors"]
fn five_hundred_mixed_calls_lose_cross_and_leak_nothing() {
    let host = Host::trusting();
    host.rooted_probe();
    let [jq, probe, rooted] =
        [SHARED.jq(), SHARED.probe(), host.path("rooted")].map(ImageRef::Folder);

    let own = Process(std::process::id());
    let open_resources = || {
        (
            ["fd", "task"].map(|kind| own.path(kind).read_dir().unwrap().count()),
            own.children().len(),
        )
    };
    let before = open_resources();
    let next = AtomicUsize::new(0);
    let done = AtomicUsize::new(0);
    let concurrency = 6.try_into().unwrap();
    let mut options = PoolOptions::default();
    options.preferences = preferences();
    options.concurrency = concurrency;
    let pool = Pool::new(Home::at(host.path("home")), options).unwrap();
    let soak = Soak { host, pool, jq, probe, rooted };

    // A waiting machine that has died is passed over.
    soak.pool.prepare(&soak.probe).unwrap();
    let waiting = own.children();
    waiting.iter().for_each(|vmm| vmm.signal(rustix::process::Signal::KILL));
    eventually("them to go", || waiting.iter().all(|vmm| !vmm.path("").exists()).then_some(()));
    soak.call(5);

    [&soak.jq, &soak.probe].iter().for_each(|image| soak.pool.prepare(image).unwrap());
    std::thread::scope(|scope| {
        for _ in 0..AT_ONCE {
            scope.spawn(|| {
                while let number @ ..CALLS = next.fetch_add(1, Ordering::Relaxed) {
                    soak.call(number);
                    done.fetch_add(1, Ordering::Relaxed);
                }
            });
        }
    });
    assert_eq!(done.into_inner(), CALLS);
    drop(soak);
    let is_released = |(counts, children): ([usize; 2], usize)| {
        counts[0] <= before.0[0] && counts[1] <= before.0[1] && children == 0
    };
    eventually("descriptors, threads and processes to be released", || {
        is_released(open_resources()).then_some(())
    });
}

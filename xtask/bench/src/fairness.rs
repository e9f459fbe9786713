//! Measures a quiet caller alone, and beside a caller who floods the same server.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::call_methods::Tier;
use crate::latency::Timing;
use crate::server::{Server, ampoule, output_of};
use crate::setup::Setup;

/// The flood's connections. That is more than can run and wait, and none ever pauses.
const FLOOD: usize = 100;
const ROUNDS: usize = 4;

/// The latencies for one back end.
pub struct Fairness {
    pub name: &'static str,
    pub alone: Timing,
    /// A call while every place is in use, and none waits.
    pub running: Timing,
    pub flooded: Timing,
}

pub fn measure(setup: &Setup) -> Result<Vec<Fairness>> {
    let home = &setup.file("fairness");
    output_of(ampoule(home, "trust add")?.arg(&setup.options.public_key))?;
    for image in ["jq", "jq-wasm"] {
        output_of(ampoule(home, "add")?.arg(setup.image(image)))?;
    }
    // No callers file limits the flood, so only the queue's own rule protects the quiet caller.
    let quiet = &output_of(&mut ampoule(home, "token create quiet")?)?;
    let flood = &output_of(&mut ampoule(home, "token create flood")?)?;
    let places = thread::available_parallelism()?.get();
    let in_vm = setup.flags_for(Tier::Vm);

    let mut results = Vec::new();
    // The pause between the quiet caller's calls lets the pool fill again.
    for (name, tool, flags, calls, pause) in [
        ("WebAssembly", "jq-wasm", "--backend wasm", 125, Duration::from_millis(30)),
        ("gVisor", "jq", "--backend gvisor", 25, Duration::from_millis(300)),
        ("QEMU", "jq", &in_vm, 25, Duration::from_millis(600)),
    ] {
        eprintln!("{:>12} a quiet caller beside a flood, on {name}", "Measuring");
        let server = &Server::start(home, flags)?;
        server.await_readiness()?;
        let served =
            |token| server.call(token, tool)?.context("a caller with one call was refused");
        let quietly = || {
            (0..calls)
                .map(|_| {
                    thread::sleep(pause);
                    served(quiet)
                })
                .collect::<Result<Vec<_>>>()
        };
        let [mut alone, mut running, mut flooded] = [const { Vec::new() }; 3];
        for _ in 0..ROUNDS {
            thread::sleep(4 * pause);
            alone.extend(quietly()?);
            let steadily = || (0..calls).map(|_| served(flood)).collect::<Result<Vec<_>>>();
            running.extend(beside(places - 1, || server.call(flood, tool), steadily)?);
            flooded.extend(beside(FLOOD, || server.call(flood, tool), quietly)?);
        }
        let [alone, running, flooded] = [alone, running, flooded].map(Timing::of);
        results.push(Fairness { name, alone, running, flooded });
    }
    Ok(results)
}

/// Does `work` while each of `clients` threads makes `call` again and again.
fn beside<T>(
    clients: usize,
    call: impl Fn() -> Result<Option<f64>> + Sync,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let is_done = AtomicBool::new(false);
    let client = || -> Result<()> {
        while !is_done.load(Relaxed) {
            call()?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        let clients: Vec<_> = (0..clients).map(|_| scope.spawn(client)).collect();
        let result = work();
        is_done.store(true, Relaxed);
        clients.into_iter().try_for_each(|client| {
            client.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })?;
        result
    })
}

pub fn print(results: &[Fairness]) {
    println!(
        "\n| Median and p99 | Samples | Quiet, alone | One running call | Quiet, beside a flood | Target for that p99 | |"
    );
    println!("|---|---|---|---|---|---|---|");
    for Fairness { name, alone, running, flooded } in results {
        let cells = [alone, running, flooded].map(|timing| {
            format!("{:.1} and {:.1} ms", timing.quantile(0.5), timing.quantile(0.99))
        });
        let target = 2.0 * alone.quantile(0.99) + running.quantile(0.99);
        let verdict = if flooded.quantile(0.99) <= target { "met" } else { "missed" };
        println!(
            "| {name} | {} | {} | {target:.1} ms | {verdict} |",
            flooded.count(),
            cells.join(" | ")
        );
    }
}

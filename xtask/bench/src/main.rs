//! Runs the same jq call in every way, interleaved, and compares them within the one run.
//!
//! It is a program of its own so that only it and the runtime need the release profile.

mod baseline;
mod call_methods;
mod fairness;
mod following;
mod latency;
mod memory;
mod scale;
mod scanning;
mod server;
mod setup;
mod streaming;

use anyhow::Result;
use clap::Parser;

use crate::call_methods::CallMethod;
use crate::call_methods::CallMethod::*;
use crate::following::{Following, TOOLS};
use crate::setup::{Options, Setup};

fn main() -> Result<()> {
    let setup = Setup::new(Options::parse())?;
    if !setup.options.only_serving {
        print_following(&following::measure(&setup)?);
    }
    if !setup.options.only_following {
        fairness::print(&fairness::measure(&setup)?);
        let rows = scale::measure(&setup)?;
        println!("\n| At scale | Measured |\n|---|---|");
        rows.iter().for_each(|(what, figure)| println!("| {what} | {figure} |"));
    }
    if setup.options.only_following || setup.options.only_serving {
        return Ok(());
    }
    let scan = scanning::measure(&setup)?;
    let timings = latency::measure(&setup)?;
    let idle = memory::of_idle_machines(&setup)?;
    let [small, large] = [streaming::measure(&setup, 50)?, streaming::measure(&setup, 500)?];

    println!("\nAccelerator: {}\n", setup.accel_name());
    println!("| Call | Samples | Median | p99 | Calls a second | Private memory, idle |");
    println!("|---|---|---|---|---|---|");
    for (method, timing) in &timings {
        let memory = idle.get(method).map(|mib| format!("{mib:.1} MiB")).unwrap_or_default();
        let samples = timing.count();
        let median = timing.quantile(0.5);
        let p99 = timing.quantile(0.99);
        let rate = timing.calls_a_second;
        println!("| {method} | {samples} | {median:.1} ms | {p99:.1} ms | {rate:.1} | {memory} |");
    }
    println!("\n| Streamed | Time | Peak host memory |\n|---|---|---|");
    for stream in [&small, &large] {
        println!(
            "| {} MB | {:.1} s | {:.1} MiB |",
            stream.megabytes, stream.seconds, stream.peak_mib
        );
    }

    match &scan {
        Some(scan) => println!("\nScan: {}", scan.summary),
        None => println!("\nScan: skipped, for lack of --advisories"),
    }

    let speed = |fast: CallMethod, slow: CallMethod| {
        timings[&slow].quantile(0.5) / timings[&fast].quantile(0.5)
    };
    let at_least = |what, target: f64, found: f64| {
        (what, format!("at least {target}×"), format!("{found:.1}×"), found >= target)
    };
    let at_most = |what, unit, target: f64, found: f64| {
        (what, format!("at most {target}{unit}"), format!("{found:.2}{unit}"), found <= target)
    };
    let of_scan = scan.iter().flat_map(|scan| {
        [
            at_most("A scan's time", " s", 10.0, scan.seconds),
            at_most("A scan's peak memory", " MB", 500.0, scan.peak_megabytes),
        ]
    });
    println!("\n| Ratio | Target | Measured | |\n|---|---|---|---|");
    for (what, target, found, is_met) in [
        at_least("Cold call, faster than the baseline", 10.0, speed(Cold, Baseline)),
        at_least("Call from a snapshot, faster than the baseline", 25.0, speed(Snapshot, Baseline)),
        at_least("Pooled call, faster than `runsc do`", 3.0, speed(Pooled, Runsc)),
        at_least("`ampoule verify`, faster than cosign", 5.0, speed(Verify, Cosign)),
        at_least(
            "Idle pooled VM, smaller than the baseline's",
            7.0,
            idle[&Baseline] / idle[&Pooled],
        ),
        at_most("Streaming 500 MB against 50 MB: time", "×", 12.0, large.seconds / small.seconds),
        at_most("The same: more host memory", " MiB", 8.0, large.peak_mib - small.peak_mib),
        at_most("The gVisor tier's time, against `runsc do`", "×", 1.2, speed(Runsc, Gvisor)),
        at_most("A warm WebAssembly call's time, against plain jq", "×", 1.0, speed(Plain, Wasm)),
        at_most(
            "The same from the pool, which verifies each time",
            "×",
            1.0,
            speed(Plain, WasmPooled),
        ),
    ]
    .into_iter()
    .chain(of_scan)
    {
        println!("| {what} | {target} | {found} | {} |", if is_met { "met" } else { "missed" });
    }
    Ok(())
}

fn print_following(following: &Following) {
    let Following { first_call, whole_sync, idle_sync: [median, slowest] } = following;
    println!("\n| A host that follows a release | Target | Measured | |\n|---|---|---|---|");
    for (what, target, seconds) in [
        ("From nothing to its first jq call, with three tools".into(), Some(60.0), first_call),
        (format!("Then taking all {TOOLS} tools"), None, whole_sync),
        ("A sync with nothing new: the median".into(), Some(1.0), median),
        ("The same: the slowest".into(), Some(1.0), slowest),
    ] {
        let verdict = target.map_or("", |target| if *seconds < target { "met" } else { "missed" });
        let target = target.map(|target| format!("under {target} s")).unwrap_or_default();
        println!("| {what} | {target} | {seconds:.2} s | {verdict} |");
    }
}

//! Makes the same calls in every way, interleaved, and compares them within the one run.
//!
//! It is a program of its own so that only it and the runtime need the release profile.

mod baseline;
mod call_methods;
mod fairness;
mod following;
mod jobs;
mod latency;
mod memory;
mod scale;
mod scanning;
mod server;
mod setup;
mod streaming;
mod targets;
mod variants;

use anyhow::Result;
use clap::Parser;

use crate::following::{Following, TOOLS};
use crate::setup::{Options, Setup};
use crate::targets::{Bound, Target};

fn main() -> Result<()> {
    let mut setup = Setup::new(Options::parse())?;
    let Options { only_following, only_serving, ref only_calls, .. } = setup.options;
    let only_calls = !only_calls.is_empty();
    if !only_serving && !only_calls {
        print_following(&following::measure(&setup)?);
    }
    if !only_following && !only_calls {
        fairness::print(&fairness::measure(&setup)?);
        let rows = scale::measure(&setup)?;
        println!("\n| At scale | Measured |\n|---|---|");
        rows.iter().for_each(|(what, figure)| println!("| {what} | {figure} |"));
    }
    if only_following || only_serving {
        return Ok(());
    }
    setup.prepare_calls()?;
    let idle = memory::when_idle(&setup)?;
    let timings = latency::measure(&setup)?;

    println!("\nAccelerator: {}\n", setup.accel_name());
    println!("| Call | Samples | Median | p99 | Calls a second | Idle memory |");
    println!("|---|---|---|---|---|---|");
    for (method, timing) in &timings {
        let memory = idle.get(method).map(|mib| format!("{mib:.0} MiB")).unwrap_or_default();
        let samples = timing.count();
        let median = timing.quantile(0.5);
        let p99 = timing.quantile(0.99);
        let rate = timing.calls_a_second;
        println!("| {method} | {samples} | {median:.1} ms | {p99:.1} ms | {rate:.2} | {memory} |");
    }
    let mut targets = targets::of_calls(&timings);
    // By now jq has its snapshot, whose making would count against the first stream.
    if !only_calls {
        targets.extend(measure_budgets(&setup)?);
    }
    targets::print(&targets);
    Ok(())
}

/// Measures a scan, and how a call's time and memory grow with its stream.
fn measure_budgets(setup: &Setup) -> Result<Vec<Target>> {
    let scan = scanning::measure(setup)?;
    scan.iter().for_each(|scan| println!("\nScan: {}", scan.summary));
    let [small, large] = [streaming::measure(setup, 50)?, streaming::measure(setup, 500)?];
    println!("\n| Streamed through jq | Time | Peak host memory |\n|---|---|---|");
    for stream in [&small, &large] {
        println!(
            "| {} MB | {:.1} s | {:.1} MiB |",
            stream.megabytes, stream.seconds, stream.peak_mib
        );
    }
    let at_most =
        |what, bound, unit, found| Target { what, bound: Bound::AtMost(bound), unit, found };
    Ok(vec![
        at_most(
            "Streaming 500 MB against 50 MB: time",
            12.0,
            "×",
            Some(large.seconds / small.seconds),
        ),
        at_most("The same: more host memory", 8.0, " MiB", Some(large.peak_mib - small.peak_mib)),
        at_most("A scan's time", 10.0, " s", scan.as_ref().map(|scan| scan.seconds)),
        at_most("A scan's peak memory", 500.0, " MB", scan.map(|scan| scan.peak_megabytes)),
    ])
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

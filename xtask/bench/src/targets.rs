//! The targets, each of which compares two figures of one run.

use std::collections::BTreeMap;

use crate::call_methods::CallMethod::{self, *};
use crate::call_methods::RunscForm::{self, *};
use crate::call_methods::Tier::*;
use crate::latency::Timing;

pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

/// One row of the table of targets. Its figure is absent if a call was not measured.
pub struct Target {
    pub what: &'static str,
    pub bound: Bound,
    pub unit: &'static str,
    pub found: Option<f64>,
}

pub fn of_calls(timings: &BTreeMap<CallMethod, Timing>) -> Vec<Target> {
    use Bound::*;
    let median = |method| timings.get(&method).map(|timing| timing.quantile(0.5));
    let rate = |method| timings.get(&method).map(|timing| timing.calls_a_second);
    let faster = |method: fn(RunscForm) -> CallMethod| {
        Some(median(method(Rootless))?.min(median(method(IgnoreCgroups))?))
    };
    let rows = [
        (
            "A small pandas job served on gVisor, faster than with no sandbox",
            AtLeast(1.0),
            median(PandasPlain),
            median(PandasServed(Gvisor)),
        ),
        (
            "The same in a VM, faster than its cold call",
            AtLeast(20.0),
            median(PandasCold),
            median(PandasServed(Vm)),
        ),
        (
            "A sealed MCP server on gVisor, faster than starting it unsealed",
            AtLeast(1.0),
            median(McpPlain),
            median(McpServed),
        ),
        (
            "Served jq on gVisor, faster than `runsc do`",
            AtLeast(5.0),
            faster(Runsc),
            median(Served(Gvisor)),
        ),
        ("The same in a VM", AtLeast(3.0), faster(Runsc), median(Served(Vm))),
        (
            "Serving a root of 1 GB, time against a small one",
            AtMost(1.2),
            median(LargeRoot),
            median(SmallRoot),
        ),
        (
            "Served jq-wasm against spawning plain jq, calls a second",
            AtLeast(2.0),
            rate(WasmServed),
            rate(Plain),
        ),
        (
            "28 MB of JSON lines on gVisor, time against `runsc do` with a stock jq",
            AtMost(1.1),
            median(Lines),
            faster(LinesRunsc),
        ),
        (
            "50 MB copied on gVisor, faster than the first release",
            AtLeast(10.0),
            median(StreamAtRelease(Gvisor)),
            median(Stream(Gvisor)),
        ),
        ("The same in a VM", AtLeast(4.0), median(StreamAtRelease(Vm)), median(Stream(Vm))),
        ("Cold call, faster than the baseline", AtLeast(10.0), median(Baseline), median(Cold)),
        (
            "Call from a snapshot, faster than the baseline",
            AtLeast(30.0),
            median(Baseline),
            median(Run(Vm)),
        ),
        (
            "`ampoule run jq` from a snapshot, speed against `runsc do`",
            AtLeast(0.8),
            faster(Runsc),
            median(Run(Vm)),
        ),
        ("`ampoule verify`, faster than cosign", AtLeast(10.0), median(Cosign), median(Verify)),
    ];
    let ratio = |(what, bound, above, below): (_, _, Option<f64>, Option<f64>)| Target {
        what,
        bound,
        unit: "×",
        found: above.zip(below).map(|(above, below)| above / below),
    };
    rows.map(ratio).into()
}

pub fn print(targets: &[Target]) {
    println!("\n| Figure | Target | Measured | |\n|---|---|---|---|");
    for &Target { what, ref bound, unit, found } in targets {
        let (side, target, is_met) = match *bound {
            Bound::AtLeast(target) => ("at least", target, found.map(|found| found >= target)),
            Bound::AtMost(target) => ("at most", target, found.map(|found| found <= target)),
        };
        let found = found.map(|found| format!("{found:.2}{unit}")).unwrap_or_default();
        let verdict = is_met.map_or("skipped", |is_met| if is_met { "met" } else { "missed" });
        println!("| {what} | {side} {target}{unit} | {found} | {verdict} |");
    }
}

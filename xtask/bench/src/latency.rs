//! Measures how long one call takes, and how many fit in a second.

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use anyhow::Result;

use crate::call_methods::CallMethod;
use crate::setup::{CLIENTS, Setup};

const THROUGHPUT_TIME: Duration = Duration::from_secs(8);

/// The latencies and the throughput of one call method.
#[derive(Default)]
pub struct Timing {
    sorted_milliseconds: Vec<f64>,
    pub calls_a_second: f64,
}

impl Timing {
    pub fn of(mut milliseconds: Vec<f64>) -> Self {
        milliseconds.sort_by(f64::total_cmp);
        Self { sorted_milliseconds: milliseconds, calls_a_second: 0.0 }
    }

    pub fn count(&self) -> usize {
        self.sorted_milliseconds.len()
    }

    /// Returns a quantile of the latencies, by nearest rank, in milliseconds.
    pub fn quantile(&self, share: f64) -> f64 {
        self.sorted_milliseconds[(share * self.count() as f64).ceil() as usize - 1]
    }
}

pub fn measure(setup: &Setup) -> Result<BTreeMap<CallMethod, Timing>> {
    let mut timings = BTreeMap::<_, Timing>::new();
    // Round 0 fills the page cache and makes the snapshots, and is not counted.
    for round in 0..=setup.options.rounds.get() {
        eprintln!("{:>12} round {round} of {}", "Measuring", setup.options.rounds);
        let calls = |method: &CallMethod| if round == 0 { 1 } else { method.calls_in(round - 1) };
        for turn in 0..setup.methods.iter().map(calls).max().unwrap_or_default() {
            for method in setup.methods.iter().filter(|method| turn < calls(method)) {
                setup.await_idle()?;
                let milliseconds = method.call(setup)?.as_secs_f64() * 1000.0;
                let timing = timings.entry(*method).or_default();
                timing.sorted_milliseconds.extend((round > 0).then_some(milliseconds));
            }
        }
    }
    eprintln!("{:>12} throughput", "Measuring");
    for (method, timing) in &mut timings {
        timing.sorted_milliseconds.sort_by(f64::total_cmp);
        setup.await_idle()?;
        timing.calls_a_second = throughput(setup, *method)?;
    }
    Ok(timings)
}

/// Returns the calls a second that [`CLIENTS`] callers make together, once they have used up any ready
/// sandboxes.
fn throughput(setup: &Setup, method: CallMethod) -> Result<f64> {
    let client = || {
        method.served_tool().map(|_| method.call(setup)).transpose()?;
        let mut calls = 0.0;
        let mut spent = Duration::ZERO;
        while spent < THROUGHPUT_TIME {
            spent += method.call(setup)?;
            calls += 1.0;
        }
        Ok(calls / spent.as_secs_f64())
    };
    thread::scope(|scope| {
        let clients = [(); CLIENTS].map(|()| scope.spawn(client));
        clients
            .into_iter()
            .map(|handle| handle.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .sum()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_are_by_nearest_rank() {
        let timing_of = |count| Timing::of((1..=count).map(f64::from).collect());
        assert_eq!(
            [
                timing_of(1).quantile(0.5),
                timing_of(5).quantile(0.5),
                timing_of(20).quantile(0.99),
                timing_of(100).quantile(0.99)
            ],
            [1.0, 3.0, 20.0, 99.0]
        );
    }
}

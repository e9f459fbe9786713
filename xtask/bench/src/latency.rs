//! How long one call takes, and how many fit in a second.

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use anyhow::Result;

use crate::contenders::Contender;
use crate::setup::{CLIENTS, Setup};

/// In each round the baseline runs once, and every other contender this often.
const QUICK_CALLS: usize = 5;
const THROUGHPUT_TIME: Duration = Duration::from_secs(8);

#[derive(Default)]
pub struct Timing {
    sorted_milliseconds: Vec<f64>,
    pub calls_a_second: f64,
}

impl Timing {
    pub fn count(&self) -> usize {
        self.sorted_milliseconds.len()
    }

    /// By nearest rank, in milliseconds.
    pub fn quantile(&self, share: f64) -> f64 {
        self.sorted_milliseconds[(share * self.count() as f64).ceil() as usize - 1]
    }
}

pub fn measure(setup: &Setup) -> Result<BTreeMap<Contender, Timing>> {
    let mut timings = BTreeMap::<_, Timing>::new();
    // Round 0 fills the page cache and makes the snapshot, and is not counted.
    for round in 0..=setup.options.rounds.get() {
        eprintln!("{:>12} round {round} of {}", "Measuring", setup.options.rounds);
        let quick = Contender::ALL[1..].repeat(QUICK_CALLS);
        for contender in [Contender::Baseline].into_iter().chain(quick) {
            // So the pool is not empty, and its restocking slows nobody else.
            setup.pool.prepare(&setup.image)?;
            setup.wasm.pool.prepare(&setup.wasm.image)?;
            let milliseconds =
                Some(contender.call(setup)?.as_secs_f64() * 1000.0).filter(|_| round > 0);
            timings.entry(contender).or_default().sorted_milliseconds.extend(milliseconds);
        }
    }
    eprintln!("{:>12} throughput", "Measuring");
    for (contender, timing) in &mut timings {
        timing.sorted_milliseconds.sort_by(f64::total_cmp);
        setup.pool.prepare(&setup.image)?;
        timing.calls_a_second = throughput(setup, *contender)?;
    }
    Ok(timings)
}

fn throughput(setup: &Setup, contender: Contender) -> Result<f64> {
    let client = || {
        let (mut calls, mut spent) = (0.0, Duration::ZERO);
        while spent < THROUGHPUT_TIME {
            spent += contender.call(setup)?;
            calls += 1.0;
        }
        Ok(calls / spent.as_secs_f64())
    };
    thread::scope(|scope| {
        let clients = [(); CLIENTS].map(|()| scope.spawn(client));
        clients
            .into_iter()
            .map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .sum()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_are_by_nearest_rank() {
        let of = |count| Timing {
            sorted_milliseconds: (1..=count).map(f64::from).collect(),
            calls_a_second: 0.0,
        };
        assert_eq!(
            [
                of(1).quantile(0.5),
                of(5).quantile(0.5),
                of(20).quantile(0.99),
                of(100).quantile(0.99)
            ],
            [1.0, 3.0, 20.0, 99.0]
        );
    }
}

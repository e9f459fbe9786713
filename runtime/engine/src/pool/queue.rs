//! Bounded concurrency, with a bounded queue in which callers take turns.
//!
//! A free place goes to the caller who has the fewest calls running, and among those to the one who
//! has waited longest since their last turn. One caller's calls start in the order in which they came.

use std::collections::{BTreeMap, VecDeque};
use std::num::NonZero;
use std::sync::{Mutex, mpsc};

use ampoule_base::lock;

use crate::{CallError, Cancellation, RunError};

/// Lets a bounded number of calls run at once, and a bounded number wait.
pub(super) struct CallQueue {
    concurrency: usize,
    max_waiting: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The callers who have a call running or waiting.
    callers: BTreeMap<String, CallerQueue>,
    /// A counter that puts events in order.
    clock: u64,
}

#[derive(Default)]
struct CallerQueue {
    running: usize,
    /// The caller's own limit on running calls, as their latest call gave it.
    limit: Option<NonZero<usize>>,
    /// Each waiting call's time of arrival, and a way to wake it.
    waiting: VecDeque<(u64, mpsc::Sender<()>)>,
    /// When the caller arrived, or last had a call start or end.
    last_turn: u64,
}

/// The right to run one call, until it is dropped.
pub(super) struct RunningCall<'a> {
    queue: &'a CallQueue,
    caller: String,
}

/// Returns whether a caller may take one more of `capacity` places. When they are all `taken`, a
/// caller who `holds` less than an equal share among the `callers` still may. The total then stays
/// below `capacity` times one more than the logarithm of their number, plus one for each.
pub fn is_within_fair_share(capacity: usize, taken: usize, holds: usize, callers: usize) -> bool {
    taken < capacity || holds < (capacity / callers.max(1)).max(1)
}

impl CallQueue {
    pub fn new(concurrency: usize, max_waiting: usize) -> Self {
        Self { concurrency, max_waiting, state: Mutex::default() }
    }

    /// Returns how many calls are running, and how many are waiting.
    pub fn load(&self) -> (usize, usize) {
        lock(&self.state).load()
    }

    /// Waits until a call of `caller`, who may run `limit` at once, may run. Fails if the queue is
    /// full or the call is cancelled.
    #[tracing::instrument(name = "wait_in_queue", skip_all)]
    pub fn wait_for_place(
        &self,
        caller: &str,
        limit: Option<NonZero<usize>>,
        cancellation: &Cancellation,
    ) -> Result<RunningCall<'_>, CallError> {
        let (wake, woken) = mpsc::channel();
        let arrival = self.join(caller, limit, wake.clone())?;
        let _callback = cancellation.on_cancel(move || _ = wake.send(()));
        let _ = woken.recv();

        let is_still_waiting = self.change(caller, |own| {
            let index = own.waiting.iter().position(|(time, _)| *time == arrival);
            index.and_then(|index| own.waiting.remove(index)).is_some()
        });
        if is_still_waiting {
            return Err(RunError::Cancelled.into());
        }
        let running = RunningCall { queue: self, caller: caller.into() };
        cancellation.check()?;
        Ok(running)
    }

    /// Adds a call to its caller's queue, and returns its time of arrival.
    fn join(
        &self,
        caller: &str,
        limit: Option<NonZero<usize>>,
        wake: mpsc::Sender<()>,
    ) -> Result<u64, CallError> {
        let mut state = lock(&self.state);
        let (running, queued) = state.load();
        let holds = state.callers.get(caller).map_or(0, |own| own.running + own.waiting.len());
        let capacity = self.concurrency.saturating_add(self.max_waiting);
        // With no queue at all, nobody is to wait.
        let is_full = self.max_waiting == 0 && running == self.concurrency;
        if is_full || !is_within_fair_share(capacity, running + queued, holds, state.callers.len())
        {
            return Err(CallError::Busy { running, queued });
        }
        let arrival = state.tick();
        let new = || CallerQueue { last_turn: arrival, ..CallerQueue::default() };
        let own = state.callers.entry(caller.into()).or_insert_with(new);
        own.limit = limit;
        own.waiting.push_back((arrival, wake));
        state.start_calls(self.concurrency);
        Ok(arrival)
    }

    /// Applies `change` to the queue of `caller`, and starts whichever calls that lets start.
    fn change<T>(&self, caller: &str, change: impl FnOnce(&mut CallerQueue) -> T) -> T {
        let mut state = lock(&self.state);
        let result = change(state.callers.entry(caller.into()).or_default());
        state.callers.retain(|_, own| own.running > 0 || !own.waiting.is_empty());
        state.start_calls(self.concurrency);
        result
    }
}

impl State {
    fn load(&self) -> (usize, usize) {
        let add = |(running, waiting), own: &CallerQueue| {
            (running + own.running, waiting + own.waiting.len())
        };
        self.callers.values().fold((0, 0), add)
    }

    fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    fn start_calls(&mut self, concurrency: usize) {
        for _ in self.load().0..concurrency {
            let now = self.tick();
            let may_start = |own: &&mut CallerQueue| {
                !own.waiting.is_empty() && own.limit.is_none_or(|limit| own.running < limit.get())
            };
            let next = self
                .callers
                .values_mut()
                .filter(may_start)
                .min_by_key(|own| (own.running, own.last_turn));
            let Some(next) = next else { return };
            next.running += 1;
            next.last_turn = now;
            let _ = next.waiting.pop_front().map(|(_, wake)| wake.send(()));
        }
    }
}

impl Drop for RunningCall<'_> {
    fn drop(&mut self) {
        let now = lock(&self.queue.state).tick();
        self.queue.change(&self.caller, |own| {
            own.running -= 1;
            own.last_turn = now;
        });
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    fn place<'a>(queue: &'a CallQueue, caller: &str) -> Result<RunningCall<'a>, CallError> {
        queue.wait_for_place(caller, None, &Cancellation::default())
    }

    fn await_waiting(queue: &CallQueue, count: usize) {
        while queue.load().1 != count {
            thread::yield_now();
        }
    }

    #[test]
    fn the_queue_is_bounded_keeps_its_order_and_lets_a_cancelled_call_leave() {
        let queue = &CallQueue::new(1, 3);
        let served = &Mutex::new(Vec::new());
        let cancellations: [Cancellation; 4] = Default::default();
        let first = place(queue, "").unwrap();
        thread::scope(|scope| {
            let [_, second, _] = [1, 2, 3].map(|number| {
                let cancellation = &cancellations[number];
                let waiter = scope.spawn(move || {
                    queue
                        .wait_for_place("", None, cancellation)
                        .map(|_running| lock(served).push(number))
                });
                await_waiting(queue, number);
                waiter
            });
            assert!(matches!(
                place(queue, "").err(),
                Some(CallError::Busy { running: 1, queued: 3 })
            ));
            cancellations[2].cancel();
            assert!(matches!(second.join().unwrap(), Err(CallError::Run(RunError::Cancelled))));
            drop(first);
        });
        assert_eq!((lock(served).clone(), queue.load()), (vec![1, 3], (0, 0)));
    }

    #[test]
    fn callers_take_turns_and_one_who_fills_the_queue_shuts_out_no_other() {
        let queue = &CallQueue::new(1, 3);
        let served = &Mutex::new(String::new());
        let first = place(queue, "F").unwrap();
        thread::scope(|scope| {
            for (count, caller) in (1..).zip(["F", "F", "F", "q", "q", "r"]) {
                scope.spawn(move || {
                    place(queue, caller).map(|_running| *lock(served) += caller).unwrap()
                });
                await_waiting(queue, count);
            }
            assert!(place(queue, "F").is_err() && place(queue, "q").is_err());
            drop(first);
        });
        assert_eq!(*lock(served), "qrFqFF");
    }

    #[test]
    fn a_caller_at_their_own_limit_waits_while_others_run() {
        let queue = &CallQueue::new(2, 2);
        let limited =
            || queue.wait_for_place("a", NonZero::new(1), &Cancellation::default()).unwrap();
        let first = limited();
        thread::scope(|scope| {
            scope.spawn(|| drop(limited()));
            await_waiting(queue, 1);
            drop(place(queue, "b").unwrap());
            assert_eq!(queue.load(), (1, 1));
            drop(first);
        });
    }
}

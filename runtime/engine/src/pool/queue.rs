//! Bounded concurrency, with a bounded queue that is served in order.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use ampoule_base::lock;

use crate::{CallError, Cancellation};

/// Lets a bounded number of calls run at once, and a bounded number wait in order.
pub(super) struct CallQueue {
    concurrency: usize,
    max_waiting: usize,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    running: usize,
    waiting: VecDeque<u64>,
    next_ticket: u64,
}

/// The right to run one call, until it is dropped.
pub(super) struct RunningCall<'a>(&'a CallQueue);

impl CallQueue {
    pub fn new(concurrency: usize, max_waiting: usize) -> Arc<Self> {
        Arc::new(Self {
            concurrency,
            max_waiting,
            state: Mutex::default(),
            changed: Condvar::new(),
        })
    }

    /// Returns how many calls are running, and how many are waiting.
    pub fn load(&self) -> (usize, usize) {
        let state = lock(&self.state);
        (state.running, state.waiting.len())
    }

    /// Waits until the call may run. Fails if the queue is full or the call is cancelled.
    #[tracing::instrument(name = "wait_in_queue", skip_all)]
    pub fn wait_for_place(
        self: &Arc<Self>,
        cancellation: &Cancellation,
    ) -> Result<RunningCall<'_>, CallError> {
        let queue = self.clone();
        let _callback = cancellation.on_cancel(move || queue.update(|_| ()));

        let mut state = lock(&self.state);
        if state.running + state.waiting.len() >= self.concurrency.saturating_add(self.max_waiting)
        {
            return Err(CallError::Busy { running: state.running, queued: state.waiting.len() });
        }
        let ticket = state.next_ticket;
        state.next_ticket += 1;
        state.waiting.push_back(ticket);
        let must_wait = |state: &mut State| {
            let is_next = state.running < self.concurrency && state.waiting[0] == ticket;
            !is_next && !cancellation.is_cancelled()
        };
        state = self.changed.wait_while(state, must_wait).unwrap_or_else(PoisonError::into_inner);
        state.waiting.retain(|waiting| *waiting != ticket);
        self.changed.notify_all();
        cancellation.check()?;
        state.running += 1;
        Ok(RunningCall(self))
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut lock(&self.state));
        self.changed.notify_all();
    }
}

impl Drop for RunningCall<'_> {
    fn drop(&mut self) {
        self.0.update(|state| state.running -= 1);
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;
    use crate::RunError;

    #[test]
    fn the_queue_is_bounded_keeps_its_order_and_lets_a_cancelled_call_leave() {
        let queue = CallQueue::new(1, 3);
        let served = Mutex::new(Vec::new());
        let cancellations: [Cancellation; 4] = Default::default();
        let first = queue.wait_for_place(&cancellations[0]).unwrap();
        thread::scope(|scope| {
            let [_, second, _] = [1, 2, 3].map(|number| {
                let queue = &queue;
                let served = &served;
                let cancellation = &cancellations[number];
                let waiter = scope.spawn(move || {
                    queue.wait_for_place(cancellation).map(|_running| lock(served).push(number))
                });
                while queue.load() != (1, number) {
                    thread::yield_now();
                }
                waiter
            });
            let refused = queue.wait_for_place(&cancellations[0]).err();
            assert!(matches!(refused, Some(CallError::Busy { running: 1, queued: 3 })));
            cancellations[2].cancel();
            assert!(matches!(second.join().unwrap(), Err(CallError::Run(RunError::Cancelled))));
            drop(first);
        });
        assert_eq!((served.into_inner().unwrap(), queue.load()), (vec![1, 3], (0, 0)));
    }
}

//! Ends a call from another thread, wherever the call has got to.

use std::fmt;
use std::sync::{Arc, Mutex, Weak};

use ampoule_base::lock;

use crate::RunError;

type Watcher = dyn Fn() + Send + Sync;

/// Clones share one state, and any number of requests may carry one.
#[derive(Clone, Default)]
pub struct Cancellation(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    cancelled: bool,
    watchers: Vec<Weak<Watcher>>,
}

impl Cancellation {
    /// Each call ends with [`RunError::Cancelled`], and its machine is destroyed.
    pub fn cancel(&self) {
        let state =
            std::mem::replace(&mut *lock(&self.0), State { cancelled: true, watchers: Vec::new() });
        state.watchers.iter().filter_map(Weak::upgrade).for_each(|watcher| watcher());
    }

    pub fn is_cancelled(&self) -> bool {
        lock(&self.0).cancelled
    }

    pub(crate) fn check(&self) -> Result<(), RunError> {
        if self.is_cancelled() { Err(RunError::Cancelled) } else { Ok(()) }
    }

    /// Calls `wake` on cancellation, or now if that is past, for as long as the result is kept.
    #[must_use]
    pub(crate) fn watch(&self, wake: impl Fn() + Send + Sync + 'static) -> Arc<Watcher> {
        let watcher: Arc<Watcher> = Arc::new(wake);
        let mut state = lock(&self.0);
        state.watchers.retain(|watcher| watcher.strong_count() > 0);
        state.watchers.push(Arc::downgrade(&watcher));
        if state.cancelled {
            drop(state);
            watcher();
        }
        watcher
    }
}

impl fmt::Debug for Cancellation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cancellation").field(&self.is_cancelled()).finish()
    }
}

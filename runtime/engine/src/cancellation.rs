//! Ends a call from another thread, wherever the call has got to.

use std::fmt;
use std::sync::{Arc, Mutex, Weak};

use ampoule_base::lock;

use crate::RunError;

type Callback = dyn Fn() + Send + Sync;

/// A handle that cancels calls from another thread. Clones share one state, and any number of
/// requests may carry one.
#[derive(Clone, Default)]
pub struct Cancellation(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    cancelled: bool,
    callbacks: Vec<Weak<Callback>>,
}

impl Cancellation {
    /// Ends every call that carries this handle with [`RunError::Cancelled`], and destroys its
    /// sandbox.
    pub fn cancel(&self) {
        let state = std::mem::replace(
            &mut *lock(&self.0),
            State { cancelled: true, callbacks: Vec::new() },
        );
        state.callbacks.iter().filter_map(Weak::upgrade).for_each(|callback| callback());
    }

    /// Returns whether [`Self::cancel`] has been called on this handle or on a clone.
    pub fn is_cancelled(&self) -> bool {
        lock(&self.0).cancelled
    }

    /// Fails if the handle has been cancelled.
    pub(crate) fn check(&self) -> Result<(), RunError> {
        if self.is_cancelled() { Err(RunError::Cancelled) } else { Ok(()) }
    }

    /// Calls `wake` on cancellation, or at once if that has happened. Dropping the result withdraws
    /// `wake`.
    #[must_use]
    pub(crate) fn on_cancel(&self, wake: impl Fn() + Send + Sync + 'static) -> Arc<Callback> {
        let callback: Arc<Callback> = Arc::new(wake);
        let mut state = lock(&self.0);
        state.callbacks.retain(|callback| callback.strong_count() > 0);
        state.callbacks.push(Arc::downgrade(&callback));
        if state.cancelled {
            drop(state);
            callback();
        }
        callback
    }
}

impl fmt::Debug for Cancellation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cancellation").field(&self.is_cancelled()).finish()
    }
}

//! How a WASI function fails, and how a module's code is stopped.

use wasip1::Errno;

/// Why a module's code stopped, other than by a trap or by returning.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Stop {
    #[error("it exited")]
    Exit(u8),
    #[error("it ran out of memory")]
    OutOfMemory,
    #[error("the call is over")]
    Abandoned,
}

/// A WASI function's failure: one that the module is told of, or one that ends it.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Error(Errno),
    Stop(Stop),
}

impl From<Errno> for Fault {
    fn from(error: Errno) -> Self {
        Self::Error(error)
    }
}

impl From<Stop> for Fault {
    fn from(stop: Stop) -> Self {
        Self::Stop(stop)
    }
}

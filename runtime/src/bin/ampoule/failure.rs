//! Names what went wrong, for people and for programs.

use ampoule_base::error::{Coded, describe};
use ampoule_engine::{CallError, RunError};
use ampoule_store::{AdmitError, PolicyError};

/// The class of any error that no library has a code for. It counts as a mistake in the command
/// line.
struct UsageError;

impl Coded for UsageError {
    fn code(&self) -> &'static str {
        "request"
    }
}

/// Returns the library's error inside `error`, which has the code and the exit status.
pub fn classify(error: &anyhow::Error) -> &dyn Coded {
    fn find<E: Coded + std::error::Error + Send + Sync + 'static>(
        error: &anyhow::Error,
    ) -> Option<&dyn Coded> {
        error.downcast_ref::<E>().map(|found| found as _)
    }
    let finders = [
        find::<CallError>,
        find::<AdmitError>,
        find::<PolicyError>,
        find::<RunError>,
        #[cfg(feature = "remote")]
        find::<ampoule_store::release::SyncError>,
    ];
    finders.iter().find_map(|find| find(error)).unwrap_or(&UsageError)
}

/// Returns the whole message of `error`, with each cause once.
pub fn message(error: &anyhow::Error) -> String {
    describe(error.as_ref())
}

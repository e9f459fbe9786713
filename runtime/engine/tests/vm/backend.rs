//! The back end under test, for tests that use the library.

use std::path::PathBuf;

use ampoule_engine::{Accel, BackendKind, Preferences, RunError, host_architecture};
use ampoule_test_support::host::backend_flags;

/// Returns the preferences that [`backend_flags`] would give the command.
pub fn preferences() -> Preferences {
    let flags = backend_flags();
    let value = |flag| flags.split_whitespace().skip_while(|word| *word != flag).nth(1);
    let accel_named =
        |name| [Accel::Kvm, Accel::Tcg].into_iter().find(|accel| accel.to_string() == name);
    let mut preferences = Preferences::default();
    preferences.backend = value("--backend").map(|name| BackendKind::named(name).unwrap());
    preferences.accel = value("--accel").map(|name| accel_named(name).unwrap());
    preferences.boot_timeout = value("--boot-timeout").map(|span| span.parse().unwrap());
    preferences
}

/// Finds the program of the back end called `name`.
pub fn locate(name: &str) -> Result<PathBuf, RunError> {
    BackendKind::named(name).unwrap().locate(host_architecture()?)
}

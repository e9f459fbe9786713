//! Makes one call in this process, for `run` and `replay`.

use std::path::Path;

use ampoule_base::error::Coded;
use ampoule_engine::{
    CallError, CallLog, Launcher, LogEntry, Outcome, Preferences, RunError, Snapshots,
};
use ampoule_store::{HostPolicy, ImageRef};

use crate::host::Host;
use crate::printer;

/// Returns a launcher that uses the host's snapshots, unless it is to boot `cold` or they are unusable.
pub fn launcher(
    host: &Host,
    policy: &HostPolicy,
    preferences: Preferences,
    cold: bool,
) -> Result<Launcher, RunError> {
    let launcher =
        Launcher::new(policy, preferences)?.on_fallback(|notice| printer::warning(notice));
    if cold || policy.isolation().cold_boot {
        return Ok(launcher);
    }
    match Snapshots::open(&host.home) {
        Ok(snapshots) => Ok(launcher.with_snapshots(snapshots)),
        Err(RunError::Snapshot(cause)) => {
            printer::warning(format_args!("booting cold, as `--cold` would: {cause}"));
            Ok(launcher)
        }
        Err(error) => Err(error),
    }
}

/// Makes `call`, and adds it to the call log at `log` if there is one.
pub fn logged(
    host: &Host,
    log: Option<&Path>,
    entry: &LogEntry,
    call: impl FnOnce() -> Result<Outcome, CallError>,
) -> Result<Outcome, CallError> {
    let Some(log) = log.map(|path| CallLog::at(&host.home, path)) else { return call() };
    // A log that cannot be written should cost no boot.
    log.check()?;
    log.run(entry, call)
}

/// Puts "refusing to boot IMAGE" before a refusal, and leaves any other error as it is.
pub fn explain_refusal(image: &ImageRef, error: CallError) -> anyhow::Error {
    match error {
        CallError::Admit(refused) if refused.is_refusal() => {
            anyhow::Error::new(refused).context(format!("refusing to boot {image}"))
        }
        other => other.into(),
    }
}

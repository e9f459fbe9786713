//! Starts a microVM from a snapshot where it can, and first makes one if none is usable.

use super::machine::Machine;
use super::prepared_tool::{Prepared, PreparedTool};
use super::traits::{Boot, BootRequest, Resources, Sandbox};
use crate::snapshot::{Binding, Recording, Snapshot};
use crate::{RunError, Snapshots};

/// A VMM that can boot a kernel, and can save and load a machine.
pub(super) trait Restorable {
    /// Boots a machine from the image's kernel.
    fn boot(&self, request: &BootRequest<'_>) -> Result<Machine, RunError>;

    /// Boots a machine, calls [`prepare_if_shared`] on it, saves it, and destroys it.
    fn record(&self, request: &BootRequest<'_>) -> Result<Recording, RunError>;

    /// Starts a machine from `snapshot`.
    fn restore(&self, request: &BootRequest<'_>, snapshot: &Snapshot) -> Result<Machine, RunError>;

    /// Returns text that differs whenever a snapshot's machine would.
    fn describe(&self, request: &BootRequest<'_>) -> Result<String, RunError>;
}

/// Restores a machine, or boots one cold if no snapshot may be used or none works.
pub(super) fn restore_or_boot(
    vmm: &impl Restorable,
    request: &BootRequest<'_>,
    resources: &Resources<'_>,
) -> Result<(Box<dyn Sandbox>, Boot), RunError> {
    // The first protocol's guest cannot be woken, and a share is a device of its own.
    let may_restore = request.image.manifest().protocol > 1 && request.shares.is_empty();
    let snapshots = resources.snapshots.filter(|_| may_restore);
    if let Some(snapshots) = snapshots.filter(|_| request.from_shared_preparation) {
        match restore(snapshots, vmm, request, resources.notify) {
            Ok((mut machine, boot)) => {
                machine.prepared = Some(PreparedTool::shared());
                return Ok((Box::new(machine), boot));
            }
            Err(error @ (RunError::Snapshot(_) | RunError::Preparation(_))) => {
                (resources.on_unprepared)(&error)
            }
            Err(error) => return Err(error),
        }
    }
    let request = &BootRequest { from_shared_preparation: false, ..*request };
    let failure =
        match snapshots.map(|snapshots| restore(snapshots, vmm, request, resources.notify)) {
            Some(Ok((machine, boot))) => return Ok((Box::new(machine), boot)),
            Some(Err(RunError::Snapshot(cause))) => Some(cause.to_string()),
            Some(Err(error)) => return Err(error),
            None => None,
        };
    let machine = tracing::info_span!("boot_kernel").in_scope(|| vmm.boot(request))?;
    if let Some(cause) = failure {
        let cause = cause.lines().map(str::trim).collect::<Vec<_>>().join("; ");
        (resources.notify)(&format!(
            "booted cold, as `--cold` would, since no snapshot works: {cause}"
        ));
    }
    Ok((Box::new(machine), Boot::Cold))
}

/// Prepares the tool in a machine that is about to be saved, if that is the snapshot which is wanted.
pub(super) fn prepare_if_shared(
    machine: &mut Machine,
    request: &BootRequest<'_>,
) -> Result<(), RunError> {
    match request.from_shared_preparation {
        true => machine.prepare_as(Prepared::Shared, request),
        false => Ok(()),
    }
}

/// Restores a machine, and first records a snapshot if none is usable. [`RunError::Snapshot`] means
/// that a cold boot may still work.
fn restore(
    snapshots: &Snapshots,
    backend: &impl Restorable,
    request: &BootRequest<'_>,
    notify: &dyn Fn(&str),
) -> Result<(Machine, Boot), RunError> {
    let stage = if request.from_shared_preparation { "prepared" } else { "armed" };
    let machine = format!("{stage} {}", backend.describe(request)?);
    let binding = Binding::new(request.image, request.limits.memory, &machine);
    let binding = binding.map_err(|error| RunError::Io(error).in_snapshot())?;
    let restore = |snapshot| match tracing::info_span!("restore_snapshot")
        .in_scope(|| backend.restore(request, snapshot))
    {
        // The snapshot is not to blame for any of these.
        Err(
            error @ (RunError::Cancelled
            | RunError::Unavailable(_)
            | RunError::Unpinned { .. }
            | RunError::Io(_)),
        ) => Err(error),
        Err(error) => {
            snapshots.discard(binding);
            Err(error.in_snapshot())
        }
        restored => restored,
    };

    let found = snapshots.find(binding);
    match found.as_deref().map(restore) {
        None | Some(Err(RunError::Snapshot(_))) => {}
        Some(result) => return Ok((result?, Boot::Snapshot)),
    }
    let recording = tracing::info_span!("record_snapshot").in_scope(|| backend.record(request));
    let recording = recording.map_err(|error| match error {
        // Only a cold boot can tell whether the recording caused these.
        RunError::Boot(_) | RunError::Io(_) => error.in_snapshot(),
        other => other,
    });
    let added = snapshots.add(binding, recording?);
    let (snapshot, saved) = added.map_err(|error| RunError::Io(error).in_snapshot())?;
    if let Err(error) = saved {
        notify(&format!("{error}; `--cold` makes none"));
    }
    Ok((restore(&snapshot)?, Boot::NewSnapshot))
}

//! Gets a machine from a snapshot, and makes the snapshot first where no usable one exists.

use super::Boot;
use crate::backend::{Machine, Order, Restorable, Rooted};
use crate::snapshot::{Binding, Derivation};
use crate::{RunError, Snapshots};

/// [`RunError::Snapshot`] means that a cold boot may still work.
pub(super) fn from(
    snapshots: &Snapshots,
    backend: &dyn Restorable,
    order: &Order<'_>,
    notify: &dyn Fn(&str),
) -> Result<(Machine, Boot), RunError> {
    let binding = Binding::new(order.image, order.limits.memory, &backend.describe(order)?);
    let binding = binding.map_err(|error| RunError::Io(error).in_snapshot())?;
    let restore = |snapshot| match backend.restore(order, snapshot) {
        // None of these is the snapshot's doing.
        Err(
            error @ (RunError::Cancelled
            | RunError::Unavailable(_)
            | RunError::Unpinned(_)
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
    let recording = backend.record(order).map_err(|error| match error {
        // Only a cold boot can tell whether these were the recording's doing.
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

/// Unpacking a root decodes the whole image, so the result is kept as a snapshot would be.
pub(super) fn on_kept_root(
    snapshots: &Snapshots,
    backend: &dyn Rooted,
    order: &Order<'_>,
    notify: &dyn Fn(&str),
) -> Result<(Machine, Boot), RunError> {
    let derivation = Derivation::root(order.image);
    if let Some(root) = snapshots.find_derived(derivation) {
        return Ok((backend.boot_on(root.bytes(), order)?, Boot::Snapshot));
    }
    let root = order.image.initrd().to_vec()?;
    snapshots.add_derived(derivation, &root, notify);
    Ok((backend.boot_on(&root, order)?, Boot::NewSnapshot))
}

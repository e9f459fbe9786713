//! Runs one tool call: chooses a back end, restores or boots a sandbox, talks to the guest, and
//! destroys the sandbox.
//!
//! Most programs want a [`Pool`], which admits the image for every call, keeps sandboxes ready,
//! applies the operator's [`Grants`] and writes the [`CallLog`]. For one call on an image that is
//! admitted already, use [`Call`] with a [`Launcher`].
#![deny(missing_docs)]

mod backend;
mod cache;
mod call;
mod call_log;
mod cancellation;
pub mod error;
mod grants;
mod host;
mod launcher;
pub mod limits;
mod pool;
mod record;
mod snapshot;

pub use backend::{Accel, BackendKind, Boot, find_on_path, open_kvm, version_in_jail};
#[doc(hidden)]
pub use call::replay_guest;
pub use call::{Call, Capture, Ending, Input, Limit, Outcome, Request, Stdio};
pub use call_log::{CallLog, LogEntry, LoggedCall};
pub use cancellation::Cancellation;
pub use error::{CallError, RunError};
pub use grants::Grants;
pub use host::host_architecture;
pub use launcher::{Launcher, Preferences};
pub use pool::{Pool, PoolOptions, PoolStatus, Served};
pub use record::{Facts, Fingerprint, Record};
pub use snapshot::Snapshots;

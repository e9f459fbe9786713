//! Runs one tool call: chooses a back end, restores or boots a sandbox, talks to the guest, and
//! destroys the sandbox.
//!
//! Most programs want a [`Pool`], which admits the image for every call, keeps sandboxes ready,
//! applies the operator's [`Grants`] and writes the [`CallLog`]. For one call on an image that is
//! admitted already, use [`Call`] with a [`Launcher`].
#![deny(missing_docs)]

mod audit_folder;
mod backend;
mod cache;
mod call;
mod call_log;
mod cancellation;
pub mod error;
mod host;
mod launcher;
pub mod limits;
mod mcp;
mod pool;
mod receipt;
mod record;
mod snapshot;

pub use audit_folder::AuditFolder;
pub use backend::{Accel, BackendKind, Boot, Prepared, find_on_path, open_kvm, version_in_jail};
#[doc(hidden)]
pub use call::replay_guest;
pub use call::{Call, Capture, Ending, Grants, Input, Limit, Outcome, Request, Stdio};
pub use call_log::{
    CallLog, ChainSummary, Line, LogEntry, LogFault, LogLines, LogVerifier, LoggedCall,
    UnfinishedCall, Verification,
};
pub use cancellation::Cancellation;
pub use error::{CallError, RunError};
pub use host::host_architecture;
pub use launcher::{Launcher, Preferences};
pub use mcp::{McpClient, McpFacts, McpOptions, ServerFault};
pub use pool::{Pool, PoolOptions, PoolStatus, Served, is_within_fair_share};
pub use receipt::{Contents, InputEntry, Receipt, ReceiptError, ReceiptInputs, ReceiptOutputs};
pub use record::{Facts, Fingerprint, Record};
pub use snapshot::Snapshots;

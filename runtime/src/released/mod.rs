//! The API of the first release. Each type is the current one, or a view that wraps its successor
//! of the same name. Nothing inside Ampoule uses this module, and no rule lives in it.

pub mod backend;
mod call;
mod error;
mod home;
pub mod jail;
mod launcher;
mod pool;
mod record;
#[cfg(feature = "remote")]
pub mod remote;

/// The runtime's own bounds, beside those in a manifest.
pub mod limits {
    use ampoule_base::Size;
    pub use ampoule_engine::limits::*;
    pub use ampoule_gateway::limits::*;
    pub use ampoule_store::MAX_INDEX as STORE_INDEX;

    /// The size of a WebAssembly module's own call stack.
    pub const WASM_STACK: Size = Size::mib(8);
}

pub use ampoule_admission::initrd;
pub use ampoule_attestations as attestations;
#[doc(hidden)]
pub use ampoule_engine::replay_guest;
pub use ampoule_engine::{
    Boot, Cancellation, Capture, Ending, Fingerprint, Input, Limit, PoolStatus, Stdio,
};
pub use ampoule_gateway::{Denial, Exchange, Traffic};
pub use ampoule_store::{ImageRef, Selector, StoreError, StoredImage, cache_folder};

pub use self::call::{Call, Outcome, Request};
pub use self::error::{AdmitError, PoolError, RunError};
pub use self::home::{Home, Store};
pub use self::launcher::{Launcher, Preferences, Snapshots};
pub use self::pool::{Pool, PoolOptions, Served};
pub use self::record::{Facts, Record};

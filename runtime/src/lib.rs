//! Runs one tool call in a single-use microVM, booted only from an image that the policy admits.
//!
//! A [`Home`] holds the policy and the store. Admission there gives the
//! [`VerifiedImage`](attestations::VerifiedImage) that every call needs. Most programs want a
//! [`Pool`], which admits the image for each call and keeps sandboxes ready. This is
//! `cargo run --example embed`:
//!
//! ```no_run
#![doc = include_str!("../examples/embed.rs")]
//! ```
//!
//! For one call, or to admit an image only once, use a [`Launcher`]:
//!
//! ```no_run
//! use ampoule::{Call, Capture, Home, Launcher, Preferences, Request, Stdio};
//!
//! let home = Home::from_environment()?;
//! let policy = home.policy(None)?;
//! let image = home.admit(&"jq".parse()?, &policy)?;
//!
//! let request = Request { arguments: vec![".a".into()], ..Request::default() };
//! let output = Capture::default();
//! let stdio = Stdio::new(&br#"{"a":1}"#[..], output.clone(), std::io::sink());
//! let launcher = Launcher::new(&policy, Preferences::default())?;
//! let outcome = Call::new(&image, request)?.run(&launcher, stdio)?;
//! assert_eq!((outcome.ending.status(), output.bytes()), (0, b"1\n".to_vec()));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod backend;
mod cache;
mod call;
mod cancellation;
mod draft;
mod error;
mod gateway;
mod home;
pub mod initrd;
pub mod jail;
mod launcher;
pub mod limits;
mod pool;
mod record;
mod reference;
#[cfg(feature = "remote")]
pub mod remote;
mod snapshot;
mod store;

pub use ampoule_attestations as attestations;
#[doc(hidden)]
pub use call::replay_guest;
pub use call::{Call, Capture, Ending, Input, Limit, Outcome, Request, Stdio};
pub use cancellation::Cancellation;
pub use error::RunError;
pub use gateway::{Denial, Exchange, Traffic};
pub use home::{AdmitError, Home, StoredInventory, cache_folder};
pub use launcher::{Boot, Launcher, Preferences};
pub use pool::{Pool, PoolError, PoolOptions, PoolStatus, Served};
pub use record::{Facts, Fingerprint, Record};
pub use reference::{ImageRef, Selector};
pub use snapshot::Snapshots;
pub use store::{Store, StoreError, StoredImage};

/// Changes each time that the host starts.
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

/// No lock here guards a state that a panic could leave half made.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

fn entropy() -> std::io::Result<[u8; 32]> {
    let mut bytes = [0; 32];
    // A request this small is filled whole or not at all.
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(bytes)
}

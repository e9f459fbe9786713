//! Helpers that the tests of several crates share.
// `new` makes a folder or a key here, which nobody expects of `default`.
#![allow(clippy::unwrap_used, clippy::new_without_default)]

pub mod advisories;
#[cfg(feature = "host")]
pub mod host;
pub mod tiny;

//! Tests against a real registry.
//! They need images and programs that `cargo xtask test` builds and installs.
#![allow(clippy::unwrap_used)]

mod credentials;
mod registry;
mod retries;
mod votes;

//! Real curl in a real VM, against servers on loopback.
//! They need images and programs that `cargo xtask test` builds and installs.
#![allow(clippy::unwrap_used)]

mod access;
mod inspection;
mod secrets;

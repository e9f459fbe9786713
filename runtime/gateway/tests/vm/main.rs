//! Tests the gateway with real curl in a real VM, against servers on loopback. The tests need
//! images and programs that `cargo xtask test` builds and installs.
#![allow(clippy::unwrap_used)]

mod access;
mod inspection;
mod secrets;

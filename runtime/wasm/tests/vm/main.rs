//! Tests that run real WebAssembly images.
//! They need images and programs that `cargo xtask test` builds and installs.
#![allow(clippy::unwrap_used)]

mod wasm;

//! Tests of the `ampoule` package's own parts, with real sandboxes.
//! They need images and programs that `cargo xtask test` builds and installs.
#![allow(clippy::unwrap_used)]

mod library;
mod logging;

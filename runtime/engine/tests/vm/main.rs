//! Calls in real sandboxes, through the `ampoule` command and through this library.
//! They need images and programs that `cargo xtask test` builds and installs.
#![allow(clippy::unwrap_used)]

mod backend;
mod calls;
mod embedding;
mod heavy;
mod host_variants;
mod tiers;

//! Tests `ampoule mcp`, `ampoule serve` and their call log, with real clients and real sandboxes.
//! The tests need images and programs that `cargo xtask test` builds and installs.
#![allow(clippy::unwrap_used)]

mod call_log;
mod embedding;
mod files;
mod heavy;
mod http;
mod mcp;

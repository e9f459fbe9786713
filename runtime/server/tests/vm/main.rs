//! Tests `ampoule mcp`, `ampoule serve` and their call log, with real clients and real sandboxes.
//! The tests need images and programs that `cargo xtask test` builds and installs.
#![allow(clippy::unwrap_used)]

mod authentication;
mod call_log;
mod callers;
mod embedding;
mod evidence;
mod files;
mod health;
mod heavy;
mod http;
mod mcp;
mod python_client;
mod sealed;
mod stored_files;
mod support;

//! Tests the `ampoule` command as far as it goes without booting a sandbox. The tests in `tests/vm`
//! boot one.
#![allow(clippy::unwrap_used)]

mod leftovers;
mod output;
mod review;
mod store;
mod support;

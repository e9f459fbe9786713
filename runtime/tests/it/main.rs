//! The `ampoule` command, as far as it goes without booting. The builder's tests boot.
#![allow(clippy::unwrap_used)]

mod output;
mod review;
mod store;
mod support;

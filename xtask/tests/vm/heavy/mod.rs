//! Tests that take minutes, or every processor. `.config/nextest.toml` schedules them.

mod arm64_host;
mod installing;
mod kubernetes;
mod released_api;
mod releasing;
pub mod reproducibility;

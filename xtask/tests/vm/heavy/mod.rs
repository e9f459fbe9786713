//! Tests that take minutes, or every processor. `.config/nextest.toml` schedules them.

mod installing;
mod kubernetes;
mod released_api;
mod releasing;
mod reproducibility;

//! Tests that take minutes, or every processor. `.config/nextest.toml` schedules them.

mod arm64_host;
mod emulated_host;
mod kvm_host;
mod newer_host;
mod soak;
mod tiers;

//! Tests that take minutes and every processor. `cargo xtask test` runs them one at a time.

mod http_soak;
mod installing;
mod kubernetes;
mod kvm_host;
mod reproducibility;
mod soak;
mod tiers;

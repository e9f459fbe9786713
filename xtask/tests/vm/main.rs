//! Tests that cross the whole chain, with real builds, real VMs, and other people's real programs.
//! Those that are ignored need what `cargo xtask test` installs.
#![allow(clippy::unwrap_used)]

mod arm64;
mod audit;
mod building;
mod cache;
mod containers;
mod cosign;
mod cve_response;
mod heavy;
mod keyless;
mod openssl_keys;
mod operating;
mod packages;
mod pins;
mod pruning;
mod recipes;
mod refusals;
mod released;
mod releases;
mod retries;
mod sbom;
mod scan_gate;
mod scanners;
mod scanning;
mod signing;
mod signing_dist;
mod step_limits;
mod stock;
mod updates;
mod vendoring;

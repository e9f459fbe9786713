//! End-to-end tests: real builds, real VMs, and other people's real programs.
//! Those that are ignored need what `cargo xtask test` installs.
#![allow(clippy::unwrap_used)]

mod audit;
mod building;
mod cache;
mod calls;
mod cosign;
mod cve_response;
mod gateway;
mod heavy;
mod keyless;
mod operating;
mod pins;
mod recipes;
mod refusals;
mod registry;
mod released;
mod sbom;
mod scanners;
mod servers;
mod signing;
mod stock;
mod support;
mod tiers;
mod updates;
mod wasm;

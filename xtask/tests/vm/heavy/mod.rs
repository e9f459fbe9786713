//! Tests that take minutes, or every processor. `.config/nextest.toml` schedules them.

mod arm64_host;
mod installing;
mod kubernetes;
mod released_api;
mod releasing;
pub mod reproducibility;

use std::process::Command;

use ampoule_test_support::host::Host;

/// Returns a command for cargo, without the settings of the cargo that runs these tests.
fn cargo(host: &Host, words: &str) -> Command {
    let mut cargo = host.command(env!("CARGO"), words);
    for name in ampoule_preflight::cargo_run_variables() {
        cargo.env_remove(name);
    }
    cargo.env_remove(ampoule_preflight::WITH_CLIPPY.0);
    cargo
}

//! Compiles the host's and the guest's code for arm64, and runs under emulation those of its tests
//! that ask nothing of the kernel.

use std::fs;
use std::path::{Path, PathBuf};

use ampoule_base::{Architecture, Digest};
use anyhow::{Context, Result};
use xshell::Shell;

use super::run;
use crate::cache::Cache;
use crate::image::architecture::{host_rust_target, program_prefix};
use crate::image::compilers::Compilers;
use crate::image::emulator::Emulator;
use crate::process::cargo;
use crate::steps::Runner;
use crate::toolchain::Kit;

const ARCHITECTURE: Architecture = Architecture::Aarch64;
/// The crates that run only where images are built.
const BUILDER: [&str; 5] =
    ["ampoule-bench", "ampoule-build", "ampoule-fuzz", "ampoule-preflight", "ampoule-scanner"];
/// The crates whose tests need no namespace, filter or other program.
const PURE: [&str; 3] = ["ampoule-base", "ampoule-protocol", "tool_runner"];

/// Writes the settings with which cargo compiles and runs programs for arm64, and returns their file.
/// The standard library is built from the toolchain's pins, so no other download is needed.
pub fn cargo_settings(root: &Path, cache: &Cache) -> Result<PathBuf> {
    let compilers = Compilers::new(root, &Kit::Toolchain.load(root)?, ARCHITECTURE)?;
    let missing = "the toolchain has no cross compiler for arm64";
    let library = Runner::new(cache).output_of(&compilers.host_std.context(missing)?)?.join("lib");
    let emulator = Emulator::of(root, ARCHITECTURE)?.context(missing)?.install(cache)?;
    let target = host_rust_target(ARCHITECTURE);
    let settings = toml::to_string(&serde_json::json!({
        "build": { "target": target },
        "target": { &target: {
            "linker": program_prefix(ARCHITECTURE) + "gcc",
            "runner": [emulator, "-L", format!("/usr/{}", ARCHITECTURE.multiarch_triple())],
            "rustflags": ["-L", library],
        } },
    }))?;
    let write = |out: &Path| Ok(fs::write(out.join("config.toml"), &settings)?);
    Ok(cache.entry("cargo-settings.arm64", Digest::of(&settings), write)?.join("config.toml"))
}

/// Lints all but the builder for arm64, tests included, and runs the pure tests.
pub fn check(shell: &Shell, settings: &Path) -> Result<()> {
    let cargo = |command| cargo(shell).args([command, "--locked", "--config"]).arg(settings);
    let others = BUILDER.map(|name| format!("--exclude={name}"));
    run(cargo("clippy")
        .args(["--workspace", "--all-targets"])
        .args(others)
        .args(["--", "--deny=warnings"]))?;
    run(cargo("test")
        .args(["--quiet", "--tests"])
        .args(PURE.map(|name| format!("--package={name}"))))
}

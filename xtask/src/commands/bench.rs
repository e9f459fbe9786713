//! `bench`: gathers what `ampoule-bench` compares, in a home and a snapshot cache of its own.

use std::num::NonZero;
use std::process::Command;

use anyhow::Result;

use super::build_image;
use crate::cache::Cache;
use crate::process::{cargo_program, run as run_program};
use crate::test_tools::Pinned;
use crate::{checkout, process};

#[derive(clap::Args)]
pub struct Options {
    /// Each is one call of the baseline, and five of everything else
    #[arg(long, default_value = "20")]
    rounds: NonZero<usize>,
}

pub fn run(options: &Options) -> Result<()> {
    process::require_wasmtime()?;
    let (root, scratch) = (checkout::real()?, tempfile::tempdir()?);
    let home = ampoule_store::Home::at(scratch.path().join("home"));
    let tools = Pinned::install(&root, &Cache::open(true)?)?;
    let (image, public_key) = build_image::for_development(&home, "jq", scratch.path())?;
    let (wasm_image, _) = build_image::for_development(&home, "jq-wasm", scratch.path())?;

    let packages = ["--release", "--package", "ampoule", "--package", "ampoule-bench"];
    let bench = cargo_program(&root, &packages, "ampoule-bench")?;
    let in_scratch = |name: &str| {
        let mut command = Command::new(bench.with_file_name(name));
        command
            .env("AMPOULE_HOME", home.folder())
            .env("AMPOULE_CACHE", scratch.path().join("cache"));
        command
    };
    run_program(in_scratch("ampoule").args(["trust", "add"]).arg(&public_key))?;
    let mut bench = in_scratch("ampoule-bench");
    bench
        .arg("--image")
        .arg(image)
        .arg("--wasm-image")
        .arg(wasm_image)
        .arg("--public-key")
        .arg(public_key);
    bench.arg("--cosign").arg(tools.programs.join("cosign")).arg("--debian").arg(tools.debian);
    run_program(
        bench.arg("--scratch").arg(scratch.path()).arg(format!("--rounds={}", options.rounds)),
    )
}

//! `bench` gathers what `ampoule-bench` compares, in a home and a snapshot cache of its own.

use std::num::NonZero;
use std::path::PathBuf;

use anyhow::Result;
use xshell::{Shell, cmd};

use super::build_image;
use crate::cache::Cache;
use crate::process::cargo_program;
use crate::test_tools::Pinned;
use crate::{checkout, process};

#[derive(clap::Args)]
pub struct Options {
    /// Each is one call of the baseline, and five of everything else
    #[arg(long, default_value = "20")]
    rounds: NonZero<usize>,
    /// Also measure a scan of jq's image against the records in this folder
    #[arg(long, value_name = "DIR")]
    advisories: Option<PathBuf>,
    /// Measure only a host that follows a release
    #[arg(long, conflicts_with = "advisories")]
    only_following: bool,
    /// Measure only the server: a quiet caller beside a flood, many tools, and a long call log
    #[arg(long, conflicts_with_all = ["advisories", "only_following"])]
    only_serving: bool,
}

pub fn run(options: &Options) -> Result<()> {
    process::require_wasmtime()?;
    let root = checkout::real()?;
    let scratch = tempfile::tempdir()?;
    let home = ampoule_store::Home::at(scratch.path().join("home"));
    let tools = Pinned::install(&root, &Cache::open(true)?)?;
    let (image, public_key) = build_image::for_development(&home, "jq", scratch.path())?;
    let (wasm_image, _) = build_image::for_development(&home, "jq-wasm", scratch.path())?;

    let packages = ["--release", "--package", "ampoule", "--package", "ampoule-bench"];
    let bench = cargo_program(&root, &packages, "ampoule-bench")?;
    let shell = Shell::new()?;
    shell.set_var("AMPOULE_HOME", home.folder());
    shell.set_var("AMPOULE_CACHE", scratch.path().join("cache"));
    let ampoule = bench.with_file_name("ampoule");
    cmd!(shell, "{ampoule} trust add {public_key}").quiet().run()?;

    let cosign = tools.programs.join("cosign");
    let debian = tools.debian;
    let scratch = scratch.path();
    let rounds = options.rounds.to_string();
    let bench = cmd!(
        shell,
        "{bench} --image {image} --wasm-image {wasm_image} --public-key {public_key}
            --cosign {cosign} --debian {debian} --scratch {scratch} --rounds {rounds}"
    );
    let bench = bench.arg("--builder").arg(std::env::current_exe()?);
    let bench = bench.args(options.only_following.then_some("--only-following"));
    let bench = bench.args(options.only_serving.then_some("--only-serving"));
    let bench = options
        .advisories
        .iter()
        .fold(bench, |bench, folder| bench.arg("--advisories").arg(folder));
    Ok(bench.quiet().run()?)
}

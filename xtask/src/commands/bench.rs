//! `bench` gathers what `ampoule-bench` compares, in a home and a snapshot cache of its own.

use std::fs;
use std::num::NonZero;
use std::path::{Path, PathBuf};

use ampoule_engine::find_on_path;
use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use super::build_image;
use crate::cache::Cache;
use crate::process::cargo_program;
use crate::test_tools::Pinned;
use crate::{checkout, process};

/// The commit of the first release.
const FIRST_RELEASE: &str = "27f8f89";

#[derive(clap::Args)]
pub struct Options {
    /// Each is five of every quick call, and one of every slow call
    #[arg(long, default_value = "9")]
    rounds: NonZero<usize>,
    /// Also measure a scan of jq's image against the records in this folder
    #[arg(long, value_name = "DIR")]
    advisories: Option<PathBuf>,
    /// Also time the first release, whose files are in this folder, as CONTRIBUTING.md describes
    #[arg(long, value_name = "DIR", env = "AMPOULE_TEST_RELEASED")]
    released: Option<PathBuf>,
    /// Measure only the calls, or those whose names contain a TEXT
    #[arg(long, value_name = "TEXT", num_args = 0.., default_missing_value = "", conflicts_with_all = ["advisories", "only_following", "only_serving"])]
    only_calls: Vec<String>,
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
    // The builder is run in this folder too, and finds its checkout by looking upwards.
    fs::create_dir_all(root.join("target"))?;
    let scratch = tempfile::tempdir_in(root.join("target"))?;
    let home = ampoule_store::Home::at(scratch.path().join("home"));
    let tools = Pinned::install(&root, &Cache::open(true)?)?;
    let images = scratch.path().join("images");
    let (_, public_key) = build_image::for_development(&home, "jq".as_ref(), &images)?;
    let has_calls = !options.only_following && !options.only_serving;
    let mut recipes = vec![PathBuf::from("jq-wasm")];
    if has_calls {
        ensure!(
            find_on_path("jq").is_some(),
            "the benchmark needs a stock jq; install it with `sudo apt-get install jq`"
        );
        let probe = root.join("xtask/tests/probe");
        recipes.extend([
            "python-data".into(),
            probe.join("on-disk.toml"),
            probe,
            root.join("xtask/bench/time"),
        ]);
    }
    for recipe in recipes {
        build_image::for_development(&home, recipe.as_ref(), &images)?;
    }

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
        "{bench} --images {images} --public-key {public_key}
            --cosign {cosign} --debian {debian} --scratch {scratch} --rounds {rounds}"
    );
    let bench = bench.arg("--builder").arg(std::env::current_exe()?);
    let bench = bench.args(options.only_following.then_some("--only-following"));
    let bench = bench.args(options.only_serving.then_some("--only-serving"));
    let mut bench =
        bench.args(options.only_calls.iter().map(|text| format!("--only-calls={text}")));
    if let Some(folder) = options.released.as_ref().filter(|_| has_calls) {
        bench = bench.arg("--released-image").arg(folder.join(FIRST_RELEASE).join("images/jq"));
        bench = bench.arg("--released-runtime").arg(compile_first_release(&root)?);
    }
    let bench = options
        .advisories
        .iter()
        .fold(bench, |bench, folder| bench.arg("--advisories").arg(folder));
    Ok(bench.quiet().run()?)
}

/// Compiles the first release's runtime from the repository's history, and returns its path.
fn compile_first_release(root: &Path) -> Result<PathBuf> {
    let folder = root.join("target").join(FIRST_RELEASE);
    let shell = process::shell_in(root)?;
    if !folder.join("Cargo.toml").exists() {
        let sources = cmd!(shell, "git archive {FIRST_RELEASE}").output()?.stdout;
        tar::Archive::new(&sources[..]).unpack(&folder)?;
    }
    cargo_program(&folder, &["--release", "--package=ampoule", "--no-default-features"], "ampoule")
}

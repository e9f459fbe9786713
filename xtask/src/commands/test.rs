//! `test`: everything that CI runs.

use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::{env, panic, thread};

use ampoule_engine::BackendKind;
use anyhow::Result;
use xshell::Cmd;

use crate::cache::Cache;
use crate::image::Plan;
use crate::process::{cargo, shell_in};
use crate::recipe::Recipe;
use crate::test_tools::{SIGSTORE_MOCK, Tools};
use crate::{checkout, printer};

const SHELL_SCRIPTS: [&str; 2] = [".ci/run", ".cargo/host-cc"];
/// These use every processor, so they run one at a time, after the rest.
const HEAVY: &str = "heavy::";
/// One of the heavy tests runs these.
const INSIDE_KVM_HOST: &str = "::kvm_only_";
/// With these, a cold run on two slow processors would take well over an hour.
const ONLY_WHEN_FULL: [&str; 5] = [
    "heavy::reproducibility::",
    "installing::from_scratch",
    "soak::",
    "a_program_from_debian",
    // Those that build python, gm or xmllint, and the whole core suite under nested KVM.
    "::full_only_",
];
/// The stock images that every run needs. The longest configure scripts come first.
const BUILT_AHEAD: [&str; 6] = ["python-wasm", "jq-wasm", "jq", "rg", "curl", "pdftotext"];
const CARGO_TEST: [&str; 4] = ["test", "--locked", "--workspace", "--no-fail-fast"];

pub fn run(full: bool) -> Result<()> {
    let (root, cache) = (checkout::real()?, Cache::open(true)?);
    let tools = Tools::install(&root, &cache)?;
    let images = build_ahead(root.clone(), cache);
    let shell = shell_in(&root)?;
    let step = |command: Cmd<'_>| {
        printer::status("Running", &command);
        anyhow::Ok(command.quiet().run()?)
    };

    step(cargo(&shell).args(["fmt", "--all", "--check"]))?;
    step(cargo(&shell).args([
        "clippy",
        "--locked",
        "--workspace",
        "--all-targets",
        "--",
        "-D",
        "warnings",
    ]))?;
    // Alone and with no optional part: the workspace switches them all on, and signing too.
    let bare = ["clippy", "--locked", "--package", "ampoule", "--no-default-features"];
    step(cargo(&shell).args(bare).args(["--", "-D", "warnings"]))?;
    step(shell.cmd("shellcheck").args(SHELL_SCRIPTS))?;
    step(shell.cmd(tools.pinned.programs.join("actionlint")).arg(".github/workflows/release.yml"))?;
    step(shell.cmd(tools.node.join("node_modules/.bin/biome")).args([
        "lint",
        "--error-on-warnings",
        SIGSTORE_MOCK,
    ]))?;

    step(shell.cmd(tools.python.join("bin/ruff")).args(["check", "--no-cache", "xtask/tests"]))?;

    step(cargo(&shell).args(CARGO_TEST).arg("--no-run"))?;
    images.join().unwrap_or_else(|panic| panic::resume_unwind(panic));

    let skipped = tests_that_cannot_run(full);
    let test = |selection: &[&str]| {
        let test = cargo(&shell).args(CARGO_TEST).args(["--", "--include-ignored"]).args(selection);
        let test = test.args(skipped.iter().flat_map(|(name, _)| ["--skip", name]));
        step(test.envs(tools.variables()))
    };
    let results =
        [test(&["--skip", HEAVY, "--skip", INSIDE_KVM_HOST]), test(&[HEAVY, "--test-threads=1"])];
    for (name, reason) in &skipped {
        printer::result(format_args!("skipped: {name} ({reason})"));
    }
    results.into_iter().collect()
}

/// Fills the cache while cargo compiles, since each of the two leaves processors idle. The thread
/// is not scoped, so that a failed lint ends the run at once.
fn build_ahead(root: PathBuf, cache: Cache) -> JoinHandle<()> {
    thread::spawn(move || {
        for tool in BUILT_AHEAD {
            let build = || Plan::new(&root, Recipe::find(&root, tool.as_ref())?)?.build(&cache);
            if let Err(error) = build() {
                printer::note(format_args!(
                    "warning: the tests will build {tool} again: {error:#}"
                ));
            }
        }
    })
}

/// Filters, each with the reason. They are reported as skipped, never as passed.
fn tests_that_cannot_run(full: bool) -> Vec<(&'static str, &'static str)> {
    let names_a_folder =
        |variable| env::var_os(variable).is_some_and(|path| Path::new(&path).is_dir());
    let has_firecracker = ampoule_engine::host_architecture().is_ok_and(|architecture| {
        BackendKind::named("firecracker")
            .is_some_and(|backend| backend.locate(architecture).is_ok())
    });
    let conditions = [
        (
            names_a_folder("SIGSTORE_CONFORMANCE"),
            "every_sigstore_conformance_case",
            "SIGSTORE_CONFORMANCE names no folder of cases",
        ),
        (
            names_a_folder("AMPOULE_TEST_RELEASED"),
            "released::",
            "AMPOULE_TEST_RELEASED names no folder of releases",
        ),
        (
            has_firecracker,
            "the_core_suite_passes_on_firecracker",
            "firecracker is not on PATH or at AMPOULE_FIRECRACKER",
        ),
    ];
    conditions
        .into_iter()
        .chain(ONLY_WHEN_FULL.map(|name| (full, name, "needs --full")))
        .filter(|(can_run, ..)| !can_run)
        .map(|(_, name, why)| (name, why))
        .collect()
}

//! `test`: everything that CI runs.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::{panic, thread};

use ampoule_base::error::describe;
use anyhow::Result;

use crate::cache::Cache;
use crate::checks::{Checks, Depth, Part};
use crate::image::Plan;
use crate::recipe::Recipe;
use crate::{checkout, printer};

/// The stock images that every run needs. Those that take longest come first.
const BUILT_AHEAD: [&str; 7] =
    ["jq", "sqlite3", "python-wasm", "curl", "rg", "jq-wasm", "pdftotext"];
/// A configure script uses one processor, so a second build runs beside the first.
const BUILDS_AT_ONCE: usize = 2;

#[derive(clap::Args)]
pub struct Options {
    /// Also run the slow tests: every stock tool, arm64, rebuilds from scratch, installs and soaks
    #[arg(long)]
    full: bool,
    /// Run only this part of --full; may be repeated
    #[arg(long = "part", value_name = "PART")]
    parts: Vec<Part>,
    /// Run only the tests whose names contain one of these, and no linter but clippy
    names: Vec<String>,
}

pub fn run(options: &Options) -> Result<()> {
    let root = checkout::real()?;
    let Options { full, parts, names } = options;
    let depth = if *full || !parts.is_empty() { Depth::Full } else { Depth::Usual };
    if !names.is_empty() || !(parts.is_empty() || parts.contains(&Part::Usual)) {
        let checks = Checks::prepare(&root)?;
        checks.compile_with_clippy()?;
        return checks.run_tests(depth, parts, names);
    }

    let builds = build_ahead(&root);
    let checks = Checks::prepare(&root)?;
    checks.lint()?;
    checks.check_for_arm64()?;
    for build in builds {
        build.join().unwrap_or_else(|panic| panic::resume_unwind(panic));
    }
    checks.run_tests(depth, parts, &[])
}

/// Starts to fill the cache with the images that the tests will ask for. The threads are not scoped,
/// so that a failed lint ends the run at once.
fn build_ahead(root: &Path) -> Vec<JoinHandle<()>> {
    let queue = Arc::new(Mutex::new(BUILT_AHEAD.into_iter()));
    let start = |_| {
        let root = root.to_owned();
        let queue = Arc::clone(&queue);
        let next = move || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
        thread::spawn(move || {
            while let Some(tool) = next() {
                if let Err(error) = build(&root, tool) {
                    let cause = describe(error.as_ref());
                    printer::note(format_args!(
                        "warning: the tests will build {tool} again: {cause}"
                    ));
                }
            }
        })
    };
    (0..BUILDS_AT_ONCE).map(start).collect()
}

fn build(root: &Path, tool: &str) -> Result<()> {
    Plan::new(root, Recipe::find(root, tool.as_ref())?)?.build(&Cache::open(true)?).map(drop)
}

//! `outdated` says which pins have fallen behind. It changes nothing.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;

use crate::cache::Cache;
use crate::recipe::Recipe;
use crate::toolchain::Kit;
use crate::{checkout, outdated, printer};

#[derive(clap::Args)]
pub struct Options {
    /// Tools in tool-recipes/, or paths of recipes [default: every stock tool, and the container]
    #[arg(value_name = "TOOL|RECIPE")]
    recipes: Vec<OsString>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let root = checkout::root()?;
    let mut recipes = Vec::new();
    for recipe in Recipe::find_all(&root, &options.recipes)? {
        recipes.extend(recipe.for_each_lock(&root, &[])?);
    }
    // An installed builder does not carry the container's pins.
    let has_container = options.recipes.is_empty() && Kit::Container.lock_path(&root).exists();
    let report = outdated::check(&Cache::open(true)?, &root, &recipes, has_container)?;
    printer::result(if options.json {
        serde_json::to_string_pretty(&report)?
    } else {
        report.to_text()
    });
    Ok(report.status().into())
}

//! `update` moves pins to their newest versions.

use std::ffi::OsString;

use anyhow::{Context, Result};

use crate::cache::Cache;
use crate::recipe::Recipe;
use crate::update::Update;
use crate::{checkout, printer};

#[derive(clap::Args)]
pub struct Options {
    /// Tools in tool-recipes/, or paths of recipes. Their libraries are updated with them
    #[arg(value_name = "TOOL|RECIPE")]
    recipes: Vec<OsString>,
    /// Update the kernel, the C libraries, the compilers and the runtime's container
    #[arg(long)]
    toolchain: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let is_everything = options.recipes.is_empty() && !options.toolchain;
    let has_toolchain = options.toolchain || is_everything;
    let root = if has_toolchain { checkout::real()? } else { checkout::root()? };
    let recipes = match options.toolchain && options.recipes.is_empty() {
        true => Vec::new(),
        false => Recipe::find_all(&root, &options.recipes)?,
    };
    recipes.iter().try_for_each(|recipe| checkout::require_editable(&recipe.path()))?;

    let cache = Cache::open(true)?;
    let update = Update::plan(&cache, &root, has_toolchain, recipes);
    let summary = update.context("nothing was changed")?.apply()?;
    if summary.is_empty() {
        printer::status("Current", "there is nothing to update");
        return Ok(());
    }
    summary.iter().for_each(printer::result);
    printer::note("\nReview the changes, and build each image whose revision was raised.");
    Ok(())
}

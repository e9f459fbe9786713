//! `lock` pins what a recipe or the toolchain asks for.

use std::ffi::OsString;

use anyhow::Result;

use crate::cache::Cache;
use crate::checkout;
use crate::lock::{Locker, OldPins};
use crate::recipe::Recipe;
use crate::toolchain::Kit;

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Options {
    /// A tool in tool-recipes/, or the path of a recipe
    #[arg(value_name = "TOOL|RECIPE")]
    recipe: Option<OsString>,
    /// Pin the kernel, musl, the compilers and tool_runner's crates, which every image shares
    #[arg(long)]
    toolchain: bool,
    /// Pin the C library and the compiler for WebAssembly
    #[arg(long)]
    wasi_toolchain: bool,
    /// Pin the Debian packages in the runtime's container image
    #[arg(long)]
    container: bool,
    /// Pin the programs that resolve Python packages and identify those of container images
    #[arg(long)]
    package_tools: bool,
    /// Pin the programs that only the tests use
    #[arg(long)]
    test_tools: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let cache = Cache::open(true)?;
    let kit = match &options.recipe {
        Some(recipe) => {
            let root = checkout::root()?;
            let recipe = Recipe::find(&root, recipe)?;
            checkout::require_editable(&recipe.path())?;
            return Locker::new(&cache, &root, OldPins::Keep).write_recipe(&recipe);
        }
        None if options.toolchain => Kit::Toolchain,
        None if options.wasi_toolchain => Kit::Wasi,
        None if options.container => Kit::Container,
        None if options.package_tools => Kit::PackageTools,
        None => Kit::TestTools,
    };
    Locker::new(&cache, &checkout::real()?, OldPins::Keep).write_kit(kit)
}

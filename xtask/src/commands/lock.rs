//! `lock` pins what a recipe or the toolchain asks for.

use std::ffi::OsString;

use ampoule_admission::manifest::Platform;
use ampoule_base::Architecture;
use anyhow::Result;

use crate::cache::Cache;
use crate::checkout;
use crate::lock::{Locker, OldPins};
use crate::recipe::Recipe;
use crate::toolchain::Kit;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    target: Target,
    /// Pin the recipe's packages for linux/amd64 or linux/arm64 too [default: its own platform, and
    /// any that has a lock already]
    #[arg(long = "platform", value_name = "PLATFORM", value_delimiter = ',', requires = "recipe")]
    #[arg(value_parser = Platform::parse_architecture)]
    architectures: Vec<Architecture>,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Target {
    /// A tool in tool-recipes/, or the path of a recipe
    #[arg(value_name = "TOOL|RECIPE")]
    recipe: Option<OsString>,
    /// Pin the kernel, musl, the compilers and tool_runner's crates, which every image shares
    #[arg(long)]
    toolchain: bool,
    /// Pin the C library and the compiler for WebAssembly
    #[arg(long)]
    wasi_toolchain: bool,
    /// Pin the cross compiler for arm64
    #[arg(long)]
    arm64_toolchain: bool,
    /// Pin the Debian packages in the runtime's container image
    #[arg(long)]
    container: bool,
    /// Pin those of its container image for arm64
    #[arg(long)]
    arm64_container: bool,
    /// Pin the programs that resolve Python packages and identify those of container images
    #[arg(long)]
    package_tools: bool,
    /// Pin the programs that only the tests use
    #[arg(long)]
    test_tools: bool,
    /// Pin the emulated arm64 host, which only the tests use
    #[arg(long)]
    arm64_test_host: bool,
}

pub fn run(Options { target: options, architectures }: &Options) -> Result<()> {
    let cache = Cache::open(true)?;
    let kit = match &options.recipe {
        Some(recipe) => {
            let root = checkout::root()?;
            let recipe = Recipe::find(&root, recipe)?;
            checkout::require_editable(&recipe.path())?;
            let locker = Locker::new(&cache, &root, OldPins::Keep);
            let recipes = recipe.for_each_lock(&root, architectures)?;
            return recipes.iter().try_for_each(|recipe| locker.write_recipe(recipe));
        }
        None if options.toolchain => Kit::Toolchain,
        None if options.wasi_toolchain => Kit::Wasi,
        None if options.arm64_toolchain => Kit::Arm64,
        None if options.arm64_container => Kit::Arm64Container,
        None if options.arm64_test_host => Kit::Arm64TestHost,
        None if options.container => Kit::Container,
        None if options.package_tools => Kit::PackageTools,
        None => Kit::TestTools,
    };
    Locker::new(&cache, &checkout::real()?, OldPins::Keep).write_kit(kit)
}

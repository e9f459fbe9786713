//! Resolves and fetches what does not come from Debian: wheels, npm packages and container images.
//!
//! The ecosystem's own program does the resolving, with the user's own settings. A lock gets only
//! names, versions and digests, so it holds no address and no credential.

mod container;
mod container_folder;
mod npm;
mod pypi;
mod python_indexes;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use ampoule_base::Digest;
use ampoule_base::error::describe;
use anyhow::{Result, anyhow};

pub use self::container::{Container, ContainerConfig};
pub use self::npm::Npm;
pub use self::pypi::{Pypi, python_version};
use crate::cache::Cache;
use crate::image::architecture::architecture_of;
use crate::pins::{Fetcher, Lock, Pin, vendored};
use crate::printer::Task;
use crate::recipe::{Method, Recipe};
use crate::steps::unpack::Packaging;
use crate::steps::{Runner, Step};
use crate::toolchain::Kit;

/// A program that `package-tools.lock` pins.
pub struct PackageTool {
    name: &'static str,
    unpack: Step,
}

impl PackageTool {
    /// Finds the pins of the program `name`, and of its `libraries`.
    pub fn new(checkout: &Path, name: &'static str, libraries: &[&str]) -> Result<Self> {
        let mut pins = Kit::PackageTools.load(checkout)?.lock.conda;
        pins.retain(|pin| pin.name == name || libraries.contains(&&*pin.name));
        Ok(Self { name, unpack: Step::unpack(name, Packaging::Conda, &pins) })
    }

    pub fn pins(&self) -> Vec<Pin> {
        self.unpack.pins()
    }

    /// Unpacks the program, unless the cache has it, and returns its path.
    pub fn install(&self, cache: &Cache) -> Result<PathBuf> {
        Ok(Runner::new(cache).output_of(&self.unpack)?.join("bin").join(self.name))
    }
}

/// Brings the wheels, npm packages and layers that `lock` pins into the cache. uv, npm and the
/// container's registry are needed only for what `AMPOULE_VENDOR` lacks.
pub fn fetch_pinned(cache: &Cache, checkout: &Path, recipe: &Recipe, lock: &Lock) -> Result<()> {
    let mut missing = BTreeSet::new();
    let mut task = None;
    for digest in lock.digests_of_other_packages() {
        let task = task.get_or_insert_with(|| Task::start("Checking", "the pinned packages"));
        if !Fetcher(cache).has_or_restores(digest, task)? {
            missing.insert(digest);
        }
    }
    drop(task);
    fetch_missing(cache, checkout, recipe, lock, &missing)
        .map_err(|error| anyhow!("{}\n  {}", describe(error.as_ref()), vendored::hint()))
}

/// Only the host's own settings apply here, since those beside a recipe could send the builder's
/// variables to any address.
fn fetch_missing(
    cache: &Cache,
    checkout: &Path,
    recipe: &Recipe,
    lock: &Lock,
    missing: &BTreeSet<Digest>,
) -> Result<()> {
    let wheels: Vec<_> = lock.wheels.iter().filter(|pin| missing.contains(&pin.digest)).collect();
    if !wheels.is_empty() {
        Pypi::new(cache, checkout, None, lock, architecture_of(recipe.platform))?.fetch(&wheels)?;
    }
    let packages: Vec<_> = lock.npm.iter().filter(|pin| missing.contains(&pin.digest)).collect();
    if !packages.is_empty() {
        Npm::new(cache, None)?.fetch(&packages)?;
    }
    match (&recipe.build.method, &lock.oci) {
        (Method::Oci(source), Some(pin)) if pin.blobs().any(|blob| missing.contains(&blob)) => {
            Container::new(cache, source, &recipe.build.folder).fetch(pin)
        }
        _ => Ok(()),
    }
}

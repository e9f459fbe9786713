//! Resolves and fetches what does not come from Debian: wheels, npm packages and container images.
//!
//! The ecosystem's own program does the resolving, with the user's own settings. A lock gets only
//! names, versions and digests, so it holds no address and no credential.

mod container;
mod container_folder;
mod npm;
mod pypi;
mod python_indexes;

use std::path::{Path, PathBuf};

use anyhow::Result;

pub use self::container::{Container, ContainerConfig};
pub use self::npm::Npm;
pub use self::pypi::{Pypi, python_version};
use crate::cache::Cache;
use crate::steps::unpack::Packaging;
use crate::steps::{Runner, Step};
use crate::toolchain::Kit;

/// Returns the path of a program that `package-tools.lock` pins, unpacked with its `libraries`.
pub fn package_tool(
    cache: &Cache,
    checkout: &Path,
    name: &str,
    libraries: &[&str],
) -> Result<PathBuf> {
    let mut pins = Kit::PackageTools.load(checkout)?.lock.conda;
    pins.retain(|pin| pin.name == name || libraries.contains(&&*pin.name));
    let unpacked = Runner::new(cache).output_of(&Step::unpack(name, Packaging::Conda, &pins))?;
    Ok(unpacked.join("bin").join(name))
}

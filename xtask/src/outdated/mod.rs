//! Finds the pins that have a newer version, and the security fixes that they lack.

mod inventory;
mod newer_versions;
mod other_packages;
mod report;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;

use self::inventory::Inventory;
use self::other_packages::NewestVersions;
pub use self::report::{Report, UNKNOWN};
use crate::cache::Cache;
use crate::debian::Archive;
use crate::recipe::Recipe;

/// Checks what `recipes` are built from, and with `has_container` the runtime's container image
/// too.
pub fn check(
    cache: &Cache,
    root: &Path,
    recipes: &[Recipe],
    has_container: bool,
) -> Result<Report> {
    let mut inventory = Inventory::of(root, recipes, has_container)?;
    let archive = Archive::new(cache);
    let others = NewestVersions::of(cache, root, recipes)?;
    let lookups = newer_versions::look_up(cache, root, &archive, &others, &inventory);

    let outdated = lookups.iter().filter(|(_, lookup)| !matches!(lookup, Ok(None)));
    let outdated: BTreeSet<_> = outdated.map(|(pinned, _)| pinned).collect();
    for recipe in recipes {
        inventory.find_prebuilt_in_image(cache, recipe, &outdated);
    }
    Ok(Report::new(inventory, lookups, archive.expired_indexes()))
}

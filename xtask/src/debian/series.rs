//! Reads which patches a source package applies.

use anyhow::Result;

use super::changelog::from_tarball;
use crate::cache::Cache;
use crate::pins::{Fetcher, SourcePackagePin};
use crate::printer::Task;

/// Returns the names of the patches in the package's series, in order.
pub fn patches_of(cache: &Cache, package: &SourcePackagePin) -> Result<Vec<String>> {
    let Some(tarball) = package.debian_tarball() else { return Ok(Vec::new()) };
    let path = Fetcher(cache).fetch(tarball, &mut Task::start("Fetching", &tarball.name))?;
    // A package with no patches has no series.
    let series = from_tarball(&path, "debian/patches/series").unwrap_or_default();
    let names = series.lines().filter_map(|line| line.split_whitespace().next());
    Ok(names.filter(|name| !name.starts_with('#')).map(String::from).collect())
}

//! Reads which patches a source package applies.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};

use ampoule_admission::AdvisoryId;
use ampoule_base::text::excerpt;
use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use super::changelog::from_tarball;
use crate::advisory_names::fixed_by_patch;
use crate::cache::Cache;
use crate::pins::{Fetcher, SourcePackagePin};
use crate::step_limits::StepLimits;
use crate::steps::tree::read_output;

/// Returns the names of the patches in the package's series, in order.
pub fn patches_of(cache: &Cache, package: &SourcePackagePin) -> Result<Vec<String>> {
    let Some(tarball) = package.debian_tarball() else { return Ok(Vec::new()) };
    let path = Fetcher(cache).fetch_one(tarball)?;
    // A package with no patches has no series.
    let series = from_tarball(&path, "debian/patches/series").unwrap_or_default();
    Ok(names_in(&series).map(String::from).collect())
}

/// Returns the name of each patch in the package's series, with the advisories that it fixes.
pub fn advisories_by_patch(
    cache: &Cache,
    package: &SourcePackagePin,
) -> Result<Vec<(String, BTreeSet<AdvisoryId>)>> {
    let Some(tarball) = package.debian_tarball() else { return Ok(Vec::new()) };
    let folder = cache.entry("debian-folder", tarball.digest, |out| {
        let path = Fetcher(cache).fetch_one(tarball)?;
        let shell = Shell::new()?;
        let tar = cmd!(
            shell,
            "tar --force-local --no-same-owner --no-same-permissions -xf {path} -C {out}"
        );
        let cannot_unpack = || format!("cannot unpack {}", excerpt(&tarball.name));
        let limits = StepLimits::start()?;
        let tar = Command::from(tar).stdin(Stdio::null()).spawn().context("cannot run tar")?;
        let status = limits.wait_for(tar, &[out], || Ok(())).with_context(cannot_unpack)?;
        ensure!(status.success(), "{}: tar failed ({status})", cannot_unpack());
        Ok(())
    })?;
    let series = read_output(&folder, "debian/patches/series").unwrap_or_default();
    let describe = |name: &str| {
        // A patch that is missing was left out, or the build would have failed.
        let contents = read_output(&folder, &format!("debian/patches/{name}")).unwrap_or_default();
        (name.to_owned(), fixed_by_patch(name, &contents))
    };
    Ok(names_in(&String::from_utf8_lossy(&series)).map(describe).collect())
}

fn names_in(series: &str) -> impl Iterator<Item = &str> {
    let names = series.lines().filter_map(|line| line.split_whitespace().next());
    names.filter(|name| !name.starts_with('#'))
}

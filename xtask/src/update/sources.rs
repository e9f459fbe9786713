//! Decides where each source moves to, and writes that into its recipe.

use std::path::Path;

use ampoule_admission::Version;
use anyhow::{Context, Result};
use toml_edit::{InlineTable, TableLike};

use super::edit;
use crate::debian::SourcePackage;
use crate::debian::changelog::Changelogs;
use crate::lock::{Locker, newest_crate};
use crate::pins::{Location, Pin};
use crate::recipe::Source;

/// Edits `table`, which describes `source`, to name its newest version. If that is a tarball from
/// Debian's pool, this returns it as the signed index describes it.
pub fn advance(
    locker: &Locker,
    source: &Source,
    folder: &Path,
    table: &mut dyn TableLike,
) -> Result<Option<Pin>> {
    if !source.check_updates {
        return Ok(None);
    }
    if let Some(debian) = &source.debian {
        let package = locker.archive.required_source(&debian.suite.0, &debian.package.0)?;
        set_version(table, source, &package.upstream_version()?);
    } else if let Some(name) = source.locations.iter().find_map(Location::crate_name) {
        let newest = newest_crate(locker.cache, locker.root, name)?.parse()?;
        if newest > source.version {
            move_release(table, source, &newest, None);
        }
    } else if let Some(name) = source.debian_name() {
        return follow_debian(
            locker,
            source,
            folder,
            &locker.archive.package_to_follow(&name, &source.version)?,
            table,
        );
    }
    Ok(None)
}

/// Moves an upstream release to the one that Debian has. If Debian has had to patch that one, the
/// source becomes Debian's package, since only that has the fixes.
fn follow_debian(
    locker: &Locker,
    source: &Source,
    folder: &Path,
    package: &SourcePackage,
    table: &mut dyn TableLike,
) -> Result<Option<Pin>> {
    let changelogs = Changelogs::new(locker.cache);
    let patched = source.advisories_patched(folder)?;
    let lacks_a_fix = |release: &Version| {
        let mut fixes = changelogs.since_release(package, release)?;
        fixes.advisories.retain(|advisory| !patched.contains(advisory));
        anyhow::Ok(!fixes.is_empty())
    };
    let newest = package.upstream_version()?;
    let is_prerelease = newest.as_str().contains('~');
    if newest < source.version || (is_prerelease && !lacks_a_fix(&source.version)?) {
        return Ok(None);
    }
    if lacks_a_fix(&newest)? {
        set_version(table, source, &newest);
        let debian = InlineTable::from_iter([
            ("suite", &package.pin.suite),
            ("package", &package.pin.package),
        ]);
        edit::replace_keys(table, &["locations", "debian-name"], "debian", debian.into());
        return Ok(None);
    }
    if newest == source.version {
        return Ok(None);
    }
    let tarball = package.pin.orig_tarball().context("Debian's package has no upstream tarball")?;
    let locations = move_release(table, source, &newest, tarball.locations.first());
    let is_from_pool = locations.contains(&tarball.locations.first().map(Location::to_string));
    Ok(is_from_pool.then(|| tarball.clone()))
}

/// Rewrites the source's version and locations. Returns what each location became, with `None` for
/// one that was dropped.
fn move_release(
    table: &mut dyn TableLike,
    source: &Source,
    version: &Version,
    in_pool: Option<&Location>,
) -> Vec<Option<String>> {
    let old = source.version.as_str();
    let new = version.as_str();
    let moved = |location: &Location| match location {
        Location::Debian(..) => in_pool.map(Location::to_string),
        Location::Crate { name, .. } => {
            Some(Location::Crate { name: name.clone(), version: new.into() }.to_string())
        }
        // An address that does not hold the version would go on serving the old release.
        Location::Url(url) => url.contains(old).then(|| url.replace(old, new)),
        _ => None,
    };
    let mut locations: Vec<_> = source.locations.iter().map(moved).collect();
    if let Some(first) =
        locations.iter().all(Option::is_none).then(|| locations.first_mut()).flatten()
    {
        *first = in_pool.map(Location::to_string);
    }
    set_version(table, source, version);
    edit::set_items(table, "locations", &locations);
    locations
}

fn set_version(table: &mut dyn TableLike, source: &Source, version: &Version) {
    if version.as_str() != source.version.as_str() {
        edit::set(table, "version", version.as_str());
    }
}

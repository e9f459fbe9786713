//! Asks each pin's archive whether it has a newer version.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use ampoule_admission::Version;
use ampoule_admission::component::debian::without_rebuild;
use ampoule_base::error::describe;
use anyhow::{Context, Result, anyhow, ensure};

use super::inventory::{Inventory, Origin, PinnedVersion, Users};
use super::other_packages::NewestVersions;
use crate::cache::Cache;
use crate::debian::changelog::{Changelogs, Fixes};
use crate::debian::{Archive, BinaryPackage};
use crate::image::prebuilt;
use crate::lock::{conda, newest_crate};
use crate::recipe::DebianName;

const DIFFERS_FROM_INDEX: &str =
    "its lock pins other files than Debian signed for that version; run `update`";

/// A newer version of a pin.
pub struct NewerVersion {
    pub newest: String,
    /// The fixes that the pin lacks, or `None` if there is no changelog to read.
    pub fixes: Option<Fixes>,
}

/// The result for each pin: its newer version, `None` if it is current, or why that could not be
/// found out.
pub type Lookups = BTreeMap<PinnedVersion, Result<Option<NewerVersion>>>;

/// Looks up every pin in `inventory`.
pub fn look_up(
    cache: &Cache,
    root: &Path,
    archive: &Archive,
    others: &NewestVersions,
    inventory: &Inventory,
) -> Lookups {
    let names_from = |origin: &Origin| -> BTreeSet<_> {
        inventory
            .0
            .keys()
            .filter(|pinned| pinned.origin == *origin)
            .map(|pinned| &*pinned.name)
            .collect()
    };
    let conda = LazyCell::new(|| conda::versions(&names_from(&Origin::Conda)));
    let mut binaries = BTreeMap::new();
    let finder = VersionFinder { cache, root, archive, changelogs: Changelogs::new(cache) };

    let mut look_up_one = |pinned: &PinnedVersion, users: &Users| match &pinned.origin {
        Origin::SourcePackage { suite, package } => {
            finder.of_source_package(pinned, users, suite, package)
        }
        Origin::Release { debian_name, crate_name } => {
            finder.of_release(pinned, debian_name.as_deref(), crate_name.as_deref())
        }
        Origin::BinaryPackage { suite, architecture } => {
            let current = binaries.entry(pinned.origin.clone());
            let current = current.or_insert_with(|| {
                archive.binaries(suite, *architecture, &names_from(&pinned.origin))
            });
            let current = borrow_lookup(current)?.get(&pinned.name);
            let current =
                current.with_context(|| format!("Debian's {suite} no longer has this package"))?;
            finder.of_binary_package(pinned, users, suite, current)
        }
        Origin::Conda => {
            let versions = borrow_lookup(&conda)?.get(&pinned.name).map_or(&[][..], Vec::as_slice);
            let newest = versions.last().context("conda-forge no longer has this package")?;
            without_changelog(pinned, newest)
        }
        Origin::Pypi | Origin::Npm | Origin::Container(_) => {
            Ok(others.newer_than(pinned)?.map(|newest| NewerVersion { newest, fixes: None }))
        }
        Origin::Unchecked => Ok(None),
    };
    let mut all = Lookups::new();
    for (pinned, users) in &inventory.0 {
        let mut newer = look_up_one(pinned, users);
        if let Ok(Some(NewerVersion { fixes: Some(fixes), .. })) = &mut newer {
            fixes.advisories.retain(|advisory| !pinned.patched.contains(advisory));
        }
        all.insert(pinned.clone(), newer);
    }
    all
}

/// Borrows the result of a look-up that serves many pins, and copies its error for each of them.
fn borrow_lookup<T>(result: &Result<T>) -> Result<&T> {
    result.as_ref().map_err(|error| anyhow!(describe(error.as_ref())))
}

/// Compares versions alone, for a pin that has no changelog to read.
fn without_changelog(pinned: &PinnedVersion, newest: &str) -> Result<Option<NewerVersion>> {
    let is_newer = newest.parse::<Version>()? > pinned.version.parse()?;
    Ok(is_newer.then(|| NewerVersion { newest: newest.into(), fixes: None }))
}

/// Finds the newer version of a pin, for each kind of origin.
struct VersionFinder<'a> {
    cache: &'a Cache,
    root: &'a Path,
    archive: &'a Archive<'a>,
    changelogs: Changelogs<'a>,
}

impl VersionFinder<'_> {
    fn of_source_package(
        &self,
        pinned: &PinnedVersion,
        users: &Users,
        suite: &str,
        name: &str,
    ) -> Result<Option<NewerVersion>> {
        let package = self.archive.required_source(suite, name)?;
        let version = pinned.version.parse()?;
        if !is_newer(&package.version, &version)? {
            ensure!(
                users.source_packages.iter().all(|pin| pin.is_same_package(&package.pin)),
                DIFFERS_FROM_INDEX
            );
            return Ok(None);
        }
        let fixes = self.changelogs.since_version(&package, &version)?;
        Ok(Some(NewerVersion { newest: package.pin.version, fixes: Some(fixes) }))
    }

    fn of_binary_package(
        &self,
        pinned: &PinnedVersion,
        users: &Users,
        suite: &str,
        current: &BinaryPackage,
    ) -> Result<Option<NewerVersion>> {
        if !is_newer(&current.version, &pinned.version.parse()?)? {
            let signed = current.file.as_ref().map(|file| file.digest);
            ensure!(
                users.binary_packages.iter().all(|pin| Some(pin.digest) == signed),
                DIFFERS_FROM_INDEX
            );
            return Ok(None);
        }
        // Nearly every package has its source's version. Any other has to be fetched and asked.
        let follows_source =
            without_rebuild(&current.version.to_string()) == current.source_version.to_string();
        let built_from = match users.binary_packages.first() {
            Some(file) if !follows_source => prebuilt::describe(self.cache, file)?.source_version,
            _ => without_rebuild(&pinned.version).parse()?,
        };
        let source = self.archive.required_source(suite, &current.source);
        let fixes = source.and_then(|source| self.changelogs.since_version(&source, &built_from));
        // Some mirrors carry a package and not its source.
        let fixes = fixes.or_else(|error| match &current.file {
            Some(file) => {
                self.changelogs.since_version_in_binary(file, &built_from).map_err(|_| error)
            }
            None => Err(error),
        })?;
        Ok(Some(NewerVersion { newest: current.version.to_string(), fixes: Some(fixes) }))
    }

    fn of_release(
        &self,
        pinned: &PinnedVersion,
        debian_name: Option<&str>,
        crate_name: Option<&str>,
    ) -> Result<Option<NewerVersion>> {
        let newest_crate =
            crate_name.map(|name| newest_crate(self.cache, self.root, name)).transpose()?;
        let of_registry =
            newest_crate.map(|newest| without_changelog(pinned, &newest)).transpose()?;
        let Some(name) = debian_name else {
            return of_registry.context(
                "nothing says where its new versions appear; give it the `debian-name` of its source \
                 package, or `check-updates = false` if nobody else publishes it",
            );
        };
        let name = DebianName::try_from(name.to_owned())?;
        let release = pinned.version.parse()?;
        let package = self.archive.package_to_follow(&name.0, &release)?;
        ensure!(
            package.upstream_version()? >= release || matches!(of_registry, Some(None)),
            "it is ahead of Debian's newest, {}, so Debian cannot tell what it lacks",
            package.version
        );
        let of_registry = of_registry.flatten();
        let fixes = self.changelogs.since_release(&package, &release)?;
        if fixes.is_empty() && package.upstream_version()? <= release {
            return Ok(of_registry);
        }
        let newest = of_registry.map_or(package.pin.version, |newer| newer.newest);
        Ok(Some(NewerVersion { newest, fixes: Some(fixes) }))
    }
}

/// Returns whether `current` is newer than `pinned`. It fails if `current` is older, since a mirror
/// that is behind the lock cannot say what came after it.
fn is_newer(current: &debversion::Version, pinned: &debversion::Version) -> Result<bool> {
    ensure!(current >= pinned, "the mirror has only {current}, so it is out of date");
    Ok(current > pinned)
}

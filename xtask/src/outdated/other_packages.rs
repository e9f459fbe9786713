//! Asks the Python package index, the npm registry and container registries for what is newest.

use std::collections::BTreeMap;
use std::path::Path;

use ampoule_base::error::describe;
use anyhow::{Context, Result, anyhow};

use super::inventory::{Origin, PinnedVersion};
use crate::cache::Cache;
use crate::image::architecture::architecture_of;
use crate::packages::{Container, Npm, Pypi};
use crate::pins::Lock;
use crate::recipe::{Method, Recipe};

/// The newest version of each package, by its origin and its name, or why that is not known.
#[derive(Default)]
pub struct NewestVersions(BTreeMap<(Origin, String), Result<String, String>>);

impl NewestVersions {
    /// Asks with each recipe's own settings, since its project may name an index.
    pub fn of(cache: &Cache, root: &Path, recipes: &[Recipe]) -> Result<Self> {
        let mut newest = Self::default();
        for Recipe { build, platform, .. } in recipes {
            let lock = Lock::read(&build.lock_path)?;
            let architecture = architecture_of(*platform);
            let wheels: Vec<_> = lock.wheels.iter().map(|pin| &*pin.name).collect();
            newest.add(Origin::Pypi, &wheels, || {
                Pypi::new(cache, root, Some(build), &lock, architecture)?
                    .newest_versions(wheels.iter().copied())
            });
            let npm: Vec<_> = lock.npm.iter().map(|pin| &*pin.name).collect();
            newest.add(Origin::Npm, &npm, || {
                Npm::new(cache, Some(build))?.newest_versions(npm.iter().copied())
            });
            if let (Method::Oci(source), Some(pin)) = (&build.method, &lock.oci) {
                newest.add(Origin::Container(build.lock_path.clone()), &[&pin.request], || {
                    let current =
                        Container::new(cache, source, &build.folder).resolve(architecture)?;
                    Ok([(pin.request.clone(), current.digest().to_string())].into())
                });
            }
        }
        Ok(newest)
    }

    /// Returns the version that is newer than `pinned`, if there is one.
    pub fn newer_than(&self, pinned: &PinnedVersion) -> Result<Option<String>> {
        let newest = self.0.get(&(pinned.origin.clone(), pinned.name.clone()));
        let newest = newest
            .context("its registry no longer has this package")?
            .clone()
            .map_err(|cause| anyhow!(cause))?;
        let is_newer = match pinned.origin {
            Origin::Pypi => newest.parse::<pep440_rs::Version>()? > pinned.version.parse()?,
            Origin::Npm => newest.parse::<semver::Version>()? > pinned.version.parse()?,
            _ => newest != pinned.version,
        };
        Ok(is_newer.then_some(newest))
    }

    fn add(
        &mut self,
        origin: Origin,
        names: &[&str],
        ask: impl FnOnce() -> Result<BTreeMap<String, String>>,
    ) {
        if names.is_empty() {
            return;
        }
        let answers: Vec<_> = match ask() {
            Ok(versions) => {
                versions.into_iter().map(|(name, version)| (name, Ok(version))).collect()
            }
            Err(error) => {
                names.iter().map(|name| (name.to_string(), Err(describe(error.as_ref())))).collect()
            }
        };
        self.0.extend(answers.into_iter().map(|(name, answer)| ((origin.clone(), name), answer)));
    }
}

//! Moves pins, and raises the revisions of the images that this changes. Everything is downloaded
//! and worked out before the first file is written.

mod edit;
mod sources;
mod staged;
mod toolchain;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use ampoule_base::Architecture;
use ampoule_base::error::describe;
use ampoule_base::text::{excerpt, list, printable_path};
use ampoule_base::toml_file::TomlFile;
use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use self::staged::Staged;
use crate::cache::Cache;
use crate::image::architecture::architecture_of;
use crate::image::prebuilt;
use crate::lock::revision::{SharedPins, followed_version};
use crate::lock::{Locker, OldPins, revision};
use crate::pins::{Lock, Pin};
use crate::recipe::{Build, LIBRARY_FILE, Method, Recipe, Source};
use crate::toolchain::{Kit, KitSpec};
use crate::{carried, printer};

/// The changes that an update will make, worked out and not yet written.
pub struct Update<'a> {
    locker: Locker<'a>,
    staged: Staged,
    /// A line for each pin that moves, and then for each revision that is raised.
    summary: Vec<String>,
}

impl<'a> Update<'a> {
    /// Works out the changes to `recipes`, and with `has_toolchain` to the kits. It writes no
    /// recipe or lock.
    pub fn plan(
        cache: &'a Cache,
        root: &'a Path,
        has_toolchain: bool,
        recipes: Vec<Recipe>,
    ) -> Result<Self> {
        let locker = Locker::new(cache, root, OldPins::Refresh);
        let mut update = Self { locker, staged: Staged::default(), summary: Vec::new() };
        for kit in [Kit::Toolchain, Kit::Wasi, Kit::Arm64, Kit::Container, Kit::Arm64Container] {
            if has_toolchain && kit.spec_path(root).exists() {
                update
                    .move_kit(kit)
                    .with_context(|| format!("cannot update the {}", kit.name()))?;
            }
        }
        let others = recipes_that_may_share_pins(root, &recipes)?;
        let for_each_lock = |recipe: Recipe| recipe.for_each_lock(root, &[]);
        let named = recipes.into_iter().map(for_each_lock).collect::<Result<Vec<_>>>()?;
        for recipe in named.iter().flatten() {
            update
                .move_recipe(recipe)
                .with_context(|| format!("cannot update {}", recipe.tool.name))?;
        }

        let mut seen = BTreeSet::new();
        for readings in &named {
            if seen.insert(readings[0].path().canonicalize()?) {
                update.raise_if_changed(readings, true)?;
            }
        }
        for recipe in others {
            if seen.insert(recipe.path().canonicalize()?) {
                update.raise_if_changed(&for_each_lock(recipe)?, false)?;
            }
        }
        Ok(update)
    }

    /// Writes the files, and returns a line for each change.
    pub fn apply(self) -> Result<Vec<String>> {
        self.staged.commit().map(|()| self.summary)
    }

    fn move_kit(&mut self, kit: Kit) -> Result<()> {
        let root = self.locker.root;
        let path = kit.spec_path(root);
        let lock_path = kit.lock_path(root);
        let spec = kit.spec(root)?;
        let signed = self.move_sources(&path, &spec.source, root)?.1;
        let document = self.staged.document(&path)?;
        toolchain::advance(&self.locker, &spec, document)?;
        let spec = KitSpec::parse(&TomlFile { text: document.to_string(), path })?;
        let lock = self.locker.pins_for_kit(
            kit,
            &spec,
            &Lock::read(&lock_path)?,
            &self.toolchain_lock()?,
        )?;
        self.stage(&lock_path, lock, &signed)
    }

    fn move_recipe(&mut self, recipe: &Recipe) -> Result<()> {
        let architecture = architecture_of(recipe.platform);
        for library in recipe.build.all_libraries() {
            // An installed builder's own libraries change when it is upgraded.
            if !carried::contains(&library.build.folder) {
                let path = library.build.folder.join(LIBRARY_FILE);
                self.move_build(&library.build, architecture, &path)?;
            }
        }
        self.move_build(&recipe.build, architecture, &recipe.path())
    }

    fn move_build(&mut self, build: &Build, architecture: Architecture, path: &Path) -> Result<()> {
        if self.staged.has_lock(&build.lock_path) {
            return Ok(());
        }
        let (sources, signed) = self.move_sources(path, &build.sources, &build.folder)?;
        let moved = Build { sources, ..build.clone() };
        let old = Lock::read(&build.lock_path)?;
        let lock = self.locker.pins_for(&moved, architecture, &old, &self.toolchain_lock()?)?;
        self.stage(&build.lock_path, lock, &signed)
    }

    /// Moves each source to its newest version. Returns the sources as the staged file at `path`
    /// has them, and what the signed index says of their new tarballs.
    fn move_sources(
        &mut self,
        path: &Path,
        sources: &[Source],
        folder: &Path,
    ) -> Result<(Vec<Source>, Vec<Pin>)> {
        #[derive(Deserialize)]
        struct Sources {
            #[serde(default)]
            source: Vec<Source>,
        }
        let document = self.staged.document(path)?;
        let mut signed = Vec::new();
        for (index, source) in sources.iter().enumerate() {
            signed.extend(sources::advance(
                &self.locker,
                source,
                folder,
                edit::source_table(document, index)?,
            )?);
        }
        let moved = toml::from_str::<Sources>(&document.to_string())?.source;
        for (old, new) in sources.iter().zip(&moved) {
            if old.version.as_str() != new.version.as_str() {
                self.summary.push(format!("{} now names {new}", printable_path(path)));
            }
            if old.version != new.version && !new.vendored.is_empty() {
                let vendored = list(new.vendored.iter().map(|library| &library.name));
                printer::note(format_args!(
                    "warning: {new} may hold another version of {vendored}; check its `vendored`"
                ));
            }
        }
        Ok((moved, signed))
    }

    /// Stages a new lock. It fails if the lock lacks one of the `signed` tarballs, or would move a
    /// Debian package to an older version.
    fn stage(&mut self, path: &Path, new: Lock, signed: &[Pin]) -> Result<()> {
        for tarball in signed {
            ensure!(
                new.digests().contains(&tarball.digest),
                "{} is not the file that Debian signed",
                tarball.name
            );
        }
        let old = Lock::read(path)?;
        let before = old.debian_versions();
        let after = new.debian_versions();
        for (package, version) in &after {
            let is_older = |pinned: &&debversion::Version| version < *pinned;
            if let Some(pinned) = before.get(package).filter(is_older) {
                anyhow::bail!(
                    "the mirror is out of date: it has {} {version}, and {pinned} is pinned",
                    package.1
                );
            }
        }
        let before = versions(&old);
        for (name, version) in versions(&new) {
            let from = before.get(&name).filter(|from| **from != version);
            let line = from.map(|from| excerpt(format!("{name} {from} -> {version}")));
            self.summary.extend(line.filter(|line| !self.summary.contains(line)));
        }
        if new.digests() != old.digests() {
            self.summary.push(format!("rewrote {}", printable_path(path)));
        }
        self.staged.set_lock(path, new)
    }

    /// Raises the recipe's revision if its image changes. A recipe that was named also catches up
    /// with pins that moved earlier. Any other is touched only if this update moves one that it
    /// shares. `readings` has the recipe once for each of its locks.
    fn raise_if_changed(&mut self, readings: &[Recipe], is_named: bool) -> Result<()> {
        let root = self.locker.root;
        let recipe = &readings[0];
        let tool = &recipe.tool;
        let before = SharedPins::of(root, recipe, &Lock::read)?;
        let after = SharedPins::of(root, recipe, &|path| self.staged.lock(path))?;
        if before == after && !is_named {
            return Ok(());
        }
        let mut locks = Vec::new();
        let mut has_changed = before != after;
        for reading in readings {
            let path = &reading.build.lock_path;
            let old = Lock::read(path)?;
            let new = self.staged.lock(path)?;
            has_changed = has_changed
                || old.revision_pins != Some(before.digest_with(&old))
                || self.changes_image(reading, &old, &new)?;
            locks.push((path, old, new));
        }

        let mut version = tool.version.to_string();
        let mut revision = tool.revision;
        if has_changed {
            revision =
                revision.checked_add(1).context("the revision cannot be raised any further")?;
            let document = self.staged.document(&recipe.path())?.as_table_mut();
            edit::set(document, "revision", i64::from(revision));
            let (_, old, new) = &locks[0];
            if let Some(followed) = followed_version(recipe, old, new) {
                edit::set(document, "version", &followed);
                version = followed;
            }
            self.summary.push(format!("{} is now {version}, revision {revision}", tool.name));
        }
        locks.into_iter().try_for_each(|(path, _, new)| {
            let revision = revision::label(&version, revision);
            let revision_pins = Some(after.digest_with(&new));
            self.staged.set_lock(path, Lock { revision, revision_pins, ..new })
        })
    }

    /// Returns whether the recipe's own pins moved in a way that can reach its image.
    fn changes_image(&self, recipe: &Recipe, old: &Lock, new: &Lock) -> Result<bool> {
        if old.digests() == new.digests() || !matches!(recipe.build.method, Method::Debian(_)) {
            return Ok(old.digests() != new.digests());
        }
        let is_dropped = |pin: &Pin| new.debian.iter().all(|kept| kept.name != pin.name);
        let in_image = prebuilt::packages_in_image(self.locker.cache, recipe, &new.debian)?;
        Ok(in_image.iter().any(|pin| !old.debian.contains(pin))
            || old.debian.iter().any(is_dropped)
            || old.digests_of_other_packages() != new.digests_of_other_packages())
    }

    fn toolchain_lock(&self) -> Result<Lock> {
        self.staged.lock(&Kit::Toolchain.lock_path(self.locker.root))
    }
}

/// Returns the stock recipes, and those in the folders beside `named`.
fn recipes_that_may_share_pins(root: &Path, named: &[Recipe]) -> Result<Vec<Recipe>> {
    let mut recipes =
        if carried::contains(root) { Vec::new() } else { Recipe::find_all(root, &[])? };
    let folders =
        named.iter().flat_map(Recipe::neighbours).flat_map(|folder| folder.canonicalize());
    for folder in folders.collect::<BTreeSet<_>>() {
        let readable = Recipe::find(root, folder.as_os_str()).and_then(|recipe| {
            SharedPins::of(root, &recipe, &Lock::read)?;
            let mut readings = recipe.for_each_lock(root, &[])?;
            readings.iter().try_for_each(|one| Lock::read(&one.build.lock_path).map(drop))?;
            Ok(readings.remove(0))
        });
        match readable {
            Ok(recipe) => recipes.push(recipe),
            Err(error) => printer::note(format_args!(
                "warning: leaving this recipe's revision alone: {}",
                describe(error.as_ref())
            )),
        }
    }
    Ok(recipes)
}

/// Returns the version of each pin by its name, without the crates that come with another pin.
fn versions(lock: &Lock) -> BTreeMap<String, String> {
    let pins = [&lock.source, &lock.conda, &lock.debian].into_iter().flatten();
    let packages =
        lock.source_packages.iter().map(|pin| (pin.package.clone(), pin.version.clone()));
    let mut versions: BTreeMap<_, _> =
        pins.map(|pin| (pin.name.clone(), pin.version.clone())).chain(packages).collect();
    versions.extend(
        lock.wheels.iter().map(|pin| (format!("{} (PyPI)", pin.name), pin.version.clone())),
    );
    for pin in &lock.npm {
        // A project can hold several versions of one package.
        let known = versions.entry(format!("{} (npm)", pin.name));
        known
            .and_modify(|known| *known += &format!(", {}", pin.version))
            .or_insert(pin.version.clone());
    }
    versions.extend(lock.oci.iter().map(|pin| (pin.request.clone(), pin.digest().short_hex())));
    versions
}

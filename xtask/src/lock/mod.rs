//! Works out what a lock should hold. `cargo xtask lock` and `update` then write it.

mod cargo;
pub mod conda;
pub mod revision;
mod sources;

use std::collections::BTreeSet;
use std::path::Path;

use ampoule_base::Architecture;
use ampoule_base::text::printable_path;
use anyhow::{Context, Result, ensure};

pub use self::cargo::newest_crate;
use self::revision::SharedPins;
use crate::cache::Cache;
use crate::debian::Archive;
use crate::image::architecture::{BUILD_MACHINE, architecture_of};
use crate::image::runner;
use crate::packages::{Container, Npm, Pypi};
use crate::pins::{Fetcher, Location, Lock, Pin, cargo_lock};
use crate::printer;
use crate::printer::Task;
use crate::recipe::{Build, LOCK_FILE, Library, Method, Recipe};
use crate::steps::tree::Tree;
use crate::steps::unpack::Packaging;
use crate::toolchain::{DebianRequest, Kit, KitSpec};

/// The choice of what to do with a pin that still fits its recipe.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OldPins {
    /// The pin stays as it is.
    Keep,
    /// The pin moves to the newest Debian version of the same upstream release.
    Refresh,
}

/// Resolves what recipes and kits ask for into locks.
pub struct Locker<'a> {
    pub cache: &'a Cache,
    pub archive: Archive<'a>,
    /// The root of the checkout.
    pub root: &'a Path,
    old_pins: OldPins,
}

impl<'a> Locker<'a> {
    pub fn new(cache: &'a Cache, root: &'a Path, old_pins: OldPins) -> Self {
        Self { cache, archive: Archive::new(cache), root, old_pins }
    }

    /// Pins the recipe, and whatever its libraries lack.
    pub fn write_recipe(&self, recipe: &Recipe) -> Result<()> {
        let build = &recipe.build;
        if let (Method::Cargo(folder), []) = (&build.method, &build.sources[..]) {
            let sources = Tree::default().with_path(&build.folder, folder.as_str())?;
            let lock = build.folder.canonicalize()?.join(folder.as_str()).join("Cargo.lock");
            let is_direct = lock.ancestors().all(|part| !part.is_symlink());
            ensure!(is_direct, "{} leads through a link", printable_path(&lock));
            return cargo::lock_workspace(self.cache, self.root, &sources, folder.as_str(), &lock);
        }
        let toolchain = Lock::read(&Kit::Toolchain.lock_path(self.root))?;
        let architecture = architecture_of(recipe.platform);
        for Library { build, .. } in build.all_libraries() {
            let old = Lock::read(&build.lock_path)?;
            let lock = self.pins_for(build, architecture, &old, &toolchain)?;
            if lock != old {
                save(&lock, &build.lock_path)?;
            }
        }
        let mut old = Lock::read(&build.lock_path)?;
        let mut earlier = old.clone();
        if !build.lock_path.exists() {
            // A second platform starts from the versions that the first has.
            earlier = Lock::read(&build.folder.join(LOCK_FILE))?;
            old.wheels = earlier.wheels.clone();
        }
        let mut lock = self.pins_for(build, architecture, &old, &toolchain)?;
        if let Some(version) = revision::followed_version(recipe, &earlier, &lock) {
            printer::note(format_args!(
                "warning: {} is now built from version {version}, and its recipe still says {}; correct `version`",
                recipe.tool.name, recipe.tool.version
            ));
        }
        // Pins that move within one revision are not recorded, so that `update` will raise it.
        let label = revision::label(recipe.tool.version.as_str(), recipe.tool.revision);
        if !build.lock_path.exists() || (lock.revision_pins.is_some() && lock.revision != label) {
            let pins = SharedPins::of(self.root, recipe, &Lock::read)?.digest_with(&lock);
            lock = Lock { revision: label, revision_pins: Some(pins), ..lock };
        }
        save(&lock, &build.lock_path)
    }

    /// Pins a kit. For the toolchain, this also pins `tool_runner`'s crates.
    pub fn write_kit(&self, kit: Kit) -> Result<()> {
        let root = self.root;
        let path = kit.lock_path(self.root);
        let toolchain = Lock::read(&Kit::Toolchain.lock_path(root))?;
        save(&self.pins_for_kit(kit, &kit.spec(root)?, &Lock::read(&path)?, &toolchain)?, &path)?;
        match kit {
            Kit::Toolchain => cargo::lock_workspace(
                self.cache,
                root,
                &runner::workspace(root)?,
                ".",
                &root.join(runner::LOCK),
            ),
            _ => Ok(()),
        }
    }

    /// Returns the lock for a tool or a library. Its build packages are those that `toolchain`
    /// lacks. `architecture` is that of the prebuilt packages which enter the image.
    pub fn pins_for(
        &self,
        build: &Build,
        architecture: Architecture,
        old: &Lock,
        toolchain: &Lock,
    ) -> Result<Lock> {
        let mut lock = Lock {
            revision: old.revision.clone(),
            revision_pins: old.revision_pins,
            debian_request: build.debian_request(),
            ..self.pin_sources(&build.sources, &build.folder, old)?
        };
        let keeps = self.old_pins == OldPins::Keep;
        match (&build.method, lock.source.first()) {
            // These enter the image, so each `lock` takes Debian's fixes.
            (Method::Debian(request), _) => {
                lock.debian = self.archive.resolve(request, architecture, &old.debian)?
            }
            (Method::Script(_), _)
                if lock.debian_request == old.debian_request && self.old_pins == OldPins::Keep =>
            {
                lock.debian = old.debian.clone()
            }
            (Method::Script(_), _) => {
                lock.debian = self.build_packages(&build.packages, old, toolchain)?
            }
            (Method::Oci(source), _) => {
                let kept = old.oci.clone().filter(|pin| keeps && pin.request == source.summary());
                let resolve =
                    || Container::new(self.cache, source, &build.folder).resolve(architecture);
                lock.oci = Some(kept.map_or_else(resolve, Ok)?);
            }
            (Method::Cargo(_), None) => {}
            (Method::Cargo(_), Some(pin))
                if old.source.contains(pin) && self.old_pins == OldPins::Refresh =>
            {
                lock.crates = old.crates.clone()
            }
            (Method::Cargo(_), Some(pin)) => {
                let file =
                    Fetcher(self.cache).fetch(pin, &mut Task::start("Resolving", "crates"))?;
                let text = Packaging::Crates
                    .read_member(&file, |path| path.iter().skip(1).eq(["Cargo.lock"]));
                let text = text.with_context(|| {
                    format!("{} must be a .tar.gz or a crate, with a Cargo.lock", pin.name)
                })?;
                lock.crates = cargo_lock::pins(&text)?;
            }
        }
        if let Some(request) = &build.pypi {
            let preferred = if keeps { &old.wheels[..] } else { &[] };
            let pypi = Pypi::new(self.cache, self.root, Some(build), &lock, architecture)?;
            lock.wheels = pypi.resolve(request, preferred)?;
            lock.pypi_request = request.summary();
        }
        if let Some(request) = &build.npm {
            lock.npm_request = request.summary();
            lock.npm = match keeps && request.file.is_none() && lock.npm_request == old.npm_request
            {
                true => old.npm.clone(),
                false => Npm::new(self.cache, Some(build))?.resolve(request, architecture)?,
            };
        }
        Ok(lock)
    }

    /// Returns the lock for a kit that asks for `spec`.
    pub fn pins_for_kit(
        &self,
        kit: Kit,
        spec: &KitSpec,
        old: &Lock,
        toolchain: &Lock,
    ) -> Result<Lock> {
        let mut lock = Lock {
            conda: conda::resolve(&spec.conda, &old.conda)?,
            ..self.pin_sources(&spec.source, self.root, old)?
        };
        if let Some(request) = &spec.debian {
            lock.debian_request = request.summary();
            lock.debian = match kit {
                Kit::Wasi | Kit::Arm64 => self.build_packages(&request.packages, old, toolchain)?,
                _ => self.archive.resolve(request, kit.architecture(), &old.debian)?,
            };
        }

        // Rust's standard library and each Cargo tool carry a `Cargo.lock` of their own.
        let fetch = |pin: &Pin| {
            Fetcher(self.cache)
                .fetch(pin, &mut Task::start("Resolving", &format!("the crates of {}", pin.name)))
        };
        let mut locks = Vec::new();
        for pin in lock.conda.iter().filter(|pin| pin.name == "rust-src") {
            locks.push(
                Packaging::Conda
                    .read_member(&fetch(pin)?, |path| path.ends_with("library/Cargo.lock"))?,
            );
        }
        for (name, version) in &spec.crates {
            let location = Location::Crate { name: name.clone(), version: version.clone() };
            let pin = self.pin_file(name, version, &[location], &old.crates)?;
            let own_lock = format!("{name}-{version}/Cargo.lock");
            locks.push(Packaging::Crates.read_member(&fetch(&pin)?, |path| *path == own_lock)?);
            lock.crates.push(pin);
        }
        for text in locks {
            lock.crates.extend(cargo_lock::pins(&text)?);
        }
        lock.crates
            .sort_by(|left, right| (&left.name, &left.version).cmp(&(&right.name, &right.version)));
        lock.crates.dedup();
        Ok(lock)
    }

    /// Pins `packages` and their dependencies, without those that the toolchain has.
    fn build_packages(
        &self,
        packages: &BTreeSet<String>,
        old: &Lock,
        toolchain: &Lock,
    ) -> Result<Vec<Pin>> {
        let shared = Kit::Toolchain.spec(self.root)?.debian.filter(|_| !packages.is_empty());
        let Some(shared) = shared else { return Ok(Vec::new()) };
        let request = DebianRequest { packages: &shared.packages | packages, ..shared };
        let mut pins = self.archive.resolve(&request, BUILD_MACHINE, &old.debian)?;
        pins.retain(|pin| toolchain.debian.iter().all(|shared| shared.name != pin.name));
        Ok(pins)
    }
}

fn save(lock: &Lock, path: &Path) -> Result<()> {
    lock.write(path)?;
    printer::status("Locked", printable_path(path));
    Ok(())
}

//! Builds an image's root disk, from whole packages, from a container image or from declared files.

mod archives;
mod found;
pub mod identify;
mod indexes;
mod node_modules;
pub mod pruning;
pub mod sandbox;
mod settings;
mod squashfs;
pub mod tree;
mod wheels;

use std::fs;
use std::path::{Path, PathBuf};

use ampoule_admission::manifest::Grant;
use ampoule_admission::{limits, sign};
use ampoule_base::text::excerpt;
use ampoule_base::{Digest, files};
use anyhow::{Context, Result};

pub use self::found::{Found, FoundPackage};
pub use self::node_modules::APP;
use self::tree::{Kind, Owner, Tree};
use crate::cache::Cache;
use crate::image::architecture::architecture_of;
use crate::image::emulator::Emulator;
use crate::image::initrd::Files;
use crate::packages::{fetch_pinned, python_version};
use crate::pins::{Fetcher, Lock};
use crate::printer::Task;
use crate::recipe::{Recipe, grants};
use crate::toolchain::Kit;

/// A number that is part of every root's key. Raise it when this module changes what a root holds,
/// and when an update of the SquashFS writer does.
const REVISION: u32 = 1;
const DISK_FILE: &str = "root";
const FOUND_FILE: &str = "found.json";

/// All that a root disk is made from.
pub struct RootInputs<'a> {
    pub cache: &'a Cache,
    pub checkout: &'a Path,
    pub recipe: &'a Recipe,
    pub lock: &'a Lock,
    /// The files that come from no package: those that are declared, granted or beside the recipe.
    pub files: Files,
}

/// A root disk in the cache.
pub struct RootDisk(PathBuf);

impl RootDisk {
    pub fn read(&self) -> Result<Vec<u8>> {
        files::read_regular(&self.0.join(DISK_FILE), limits::IMAGE)
            .context("the root disk is unusable; `exclude` can leave folders out")
    }

    pub fn found(&self) -> Result<Found> {
        Ok(serde_json::from_slice(&fs::read(self.0.join(FOUND_FILE))?)?)
    }
}

impl RootInputs<'_> {
    /// Builds the disk, unless the cache has it.
    pub fn build(&self) -> Result<RootDisk> {
        let name = format!("root-{}", self.recipe.tool.name);
        let entry = self.cache.entry(&name, self.key()?, |out| {
            let (mut tree, mut found) = self.assemble()?;
            let mut task = Task::start("Packing", &name);
            if let Some(image) = &self.lock.oci {
                task.update("identifying its packages".into());
                identify::identify(self.cache, self.checkout, &tree, image.digest(), &mut found)?;
            } else if self.recipe.build.method.takes_every_file() {
                let emulator = Emulator::for_recipe(self.checkout, self.recipe)?;
                let emulator = emulator.map(|emulator| emulator.install(self.cache)).transpose()?;
                indexes::generate(
                    self.cache,
                    &mut tree,
                    emulator,
                    python_version(self.lock),
                    &mut task,
                )?;
            }
            task.update("compressing".into());
            squashfs::write(&tree, &out.join(DISK_FILE))?;
            fs::write(out.join(FOUND_FILE), serde_json::to_vec(&found)?)?;
            task.finish("Packed");
            Ok(())
        });
        entry.map(RootDisk)
    }

    /// Puts the files together, without those that a program generates.
    pub fn assemble(&self) -> Result<(Tree, Found)> {
        let mut tree = Tree::new(self.cache, architecture_of(self.recipe.platform))?;
        let mut found = Found::default();
        let is_whole = self.recipe.build.method.takes_every_file();
        if is_whole {
            self.fetch_packages()?;
            found.packages = self.add_packages(&mut tree)?;
            self.remove_excluded(&mut tree)?;
        }
        for (path, (mode, contents)) in &self.files {
            add_own_file(&mut tree, path, *mode, contents)?;
        }
        pruning::clear_mount_points(&mut tree)?;
        // A declared file that is forbidden is the recipe's mistake, which the audit reports.
        if is_whole {
            pruning::prune(&mut tree)?;
        }

        let is_content = |path: &str, kind: &Kind| {
            matches!(kind, Kind::File { .. }) && !path.starts_with("/usr/share/doc/")
        };
        for (_, entry) in tree.entries().filter(|(path, entry)| is_content(path, &entry.kind)) {
            if let Owner::Debian(package) = &entry.owner {
                found.debian_packages.insert(package.to_string());
            }
        }
        found.left_out = tree.left_out.clone();
        Ok((tree, found))
    }

    /// Returns every file of the packages, even those that no image may hold.
    pub fn unpruned(&self) -> Result<Tree> {
        let mut tree = Tree::new(self.cache, architecture_of(self.recipe.platform))?;
        self.fetch_packages()?;
        self.add_packages(&mut tree)?;
        pruning::clear_mount_points(&mut tree).map(|()| tree)
    }

    /// Returns a digest of everything that can change the disk.
    fn key(&self) -> Result<Digest> {
        let Self { recipe, lock, .. } = self;
        let packages = recipe.build.method.takes_every_file().then_some((
            &lock.debian,
            &lock.wheels,
            &lock.npm,
            &lock.oci,
        ));
        let files: Vec<_> = self
            .files
            .iter()
            .map(|(path, (mode, contents))| (path, mode, Digest::of(contents)))
            .collect();
        let excluded: Vec<_> = recipe.build.exclude.iter().map(|path| path.path.as_str()).collect();
        let has_converters = recipe.capabilities.grants.contains(&Grant::CharacterSets);
        // What syft finds is kept with the disk, and so is what an emulator makes.
        let tools = lock.oci.as_ref().map(|_| Kit::PackageTools.load(self.checkout)).transpose()?;
        let emulator =
            Emulator::for_recipe(self.checkout, recipe)?.map(|emulator| vec![emulator.pin]);
        let tools = tools.map(|kit| kit.lock.conda).or(emulator);
        Ok(Digest::of(
            serde_json::json!([
                REVISION,
                sign::COMPRESSOR,
                packages,
                files,
                excluded,
                has_converters,
                tools
            ])
            .to_string(),
        ))
    }

    fn fetch_packages(&self) -> Result<()> {
        fetch_pinned(self.cache, self.checkout, self.recipe, self.lock)
    }

    /// Unpacks every pinned package, and returns those that are not Debian's.
    fn add_packages(&self, tree: &mut Tree) -> Result<Vec<FoundPackage>> {
        let Self { cache, lock, .. } = *self;
        let mut task =
            Task::start("Unpacking", &format!("the packages of {}", self.recipe.tool.name));
        if let Some(image) = &lock.oci {
            for layer in &image.layers {
                archives::add_layer(tree, &cache.download(*layer))
                    .with_context(|| format!("cannot unpack the layer {layer}"))?;
            }
        } else {
            let fetched =
                lock.debian.iter().map(|pin| Ok((pin, Fetcher(cache).fetch(pin, &mut task)?)));
            archives::add_debian_packages(tree, fetched)?;
        }

        let cannot_install = |name: &str| format!("cannot install {}", excerpt(name));
        let mut found = Vec::new();
        for pin in &lock.wheels {
            let python = python_version(lock).context("the lock pins wheels, and no Python")?;
            found.extend(
                wheels::install(tree, pin, &cache.download(pin.digest), python)
                    .with_context(|| cannot_install(&pin.name))?,
            );
        }
        for pin in &lock.npm {
            found.extend(
                node_modules::install(tree, pin, &cache.download(pin.digest))
                    .with_context(|| cannot_install(&pin.name))?,
            );
        }
        node_modules::require_no_compiling(tree, &lock.npm)?;
        task.finish("Unpacked");
        Ok(found)
    }

    fn remove_excluded(&self, tree: &mut Tree) -> Result<()> {
        for path in self.recipe.build.exclude.iter().map(|path| path.path.as_str()) {
            let place = tree.place_of(path).filter(|place| tree.entry(place).is_some());
            tree.remove(
                &place.with_context(|| {
                    format!("the recipe excludes {path}, which no package holds")
                })?,
            )?;
        }
        // They come with the C library, which every image of Debian's has.
        if self.lock.oci.is_none()
            && !self.recipe.capabilities.grants.contains(&Grant::CharacterSets)
        {
            tree.remove(&grants::converters(tree.architecture))?;
        }
        Ok(())
    }
}

/// Adds a file that comes from no package. What a grant gives yields to what a package has already.
fn add_own_file(tree: &mut Tree, path: &str, mode: u32, contents: &[u8]) -> Result<()> {
    let user_file = grants::USER_FILES.iter().find(|(own, _)| *own == path);
    match (tree.read(path), user_file) {
        (Some(_), None) if path.starts_with(grants::TIME_ZONES) => Ok(()),
        (Some(existing), Some((_, [_, line]))) => {
            let existing = String::from_utf8_lossy(&existing);
            let has_user = existing.lines().any(|line| line.split(':').nth(2) == Some("65534"));
            tree.add_bytes(
                path,
                mode,
                format!("{}\n{}", existing.trim_end(), if has_user { "" } else { line }),
            )
        }
        _ => tree.add_bytes(path, mode & 0o777, contents),
    }
}

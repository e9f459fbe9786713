//! Lists what the locks pin, and which images each pin goes into.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use ampoule_admission::component::debian::source_of_location;
use ampoule_base::Architecture;
use ampoule_base::text::{printable_path, shell_word};
use anyhow::Result;
use serde::Serialize;

use crate::cache::Cache;
use crate::image::architecture::{BUILD_MACHINE, architecture_of};
use crate::image::prebuilt;
use crate::pins;
use crate::pins::{Location, Lock, Pin, SourcePackagePin, python_name};
use crate::recipe::{Build, Method, Recipe, Source};
use crate::toolchain::{Kit, is_linked_in};

/// The name under which the runtime's container image is listed beside the tools' images.
const CONTAINER: &str = "the container";

/// The part that a pin plays in an image.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Kernel,
    Tool,
    Library,
    Toolchain,
    Container,
}

/// One version of one package or source, however many locks pin it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct PinnedVersion {
    pub role: Role,
    pub name: String,
    pub version: String,
    pub origin: Origin,
    /// The advisories that the recipe's own patches name.
    pub patched: BTreeSet<String>,
}

/// The place to ask for a newer version of a pin.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    SourcePackage {
        suite: String,
        package: String,
    },
    BinaryPackage {
        suite: String,
        architecture: Architecture,
    },
    /// An upstream release, which a Debian package or a registry of crates may follow.
    Release {
        debian_name: Option<String>,
        crate_name: Option<String>,
    },
    Conda,
    Pypi,
    Npm,
    /// The container image of the recipe whose lock is at this path.
    Container(PathBuf),
    /// Nowhere, since the recipe sets `check-updates = false`.
    Unchecked,
}

/// The locks and the images that use one pinned version.
#[derive(Debug, Default)]
pub struct Users {
    pub locks: BTreeSet<String>,
    /// The images that hold its code or data.
    pub images: BTreeSet<String>,
    /// The images whose builds need it, and which hold nothing of it.
    pub builds: BTreeSet<String>,
    /// Whether some source carries it inside its own tarball.
    pub is_vendored: bool,
    /// The pins that the locks have under this name and version, to be compared with the signed
    /// index.
    pub binary_packages: Vec<Pin>,
    pub source_packages: Vec<SourcePackagePin>,
}

/// Every pinned version, with what uses it.
#[derive(Default)]
pub struct Inventory(pub BTreeMap<PinnedVersion, Users>);

/// A lock, and an image that is made from it.
#[derive(Clone, Copy)]
struct Usage<'a> {
    lock: &'a Lock,
    path: &'a Path,
    image: &'a str,
}

impl Inventory {
    pub fn of(root: &Path, recipes: &[Recipe], has_container: bool) -> Result<Self> {
        let mut inventory = Self::default();
        let build_suite =
            Kit::Toolchain.spec(root)?.debian.map(|request| request.suite).unwrap_or_default();
        for recipe in recipes {
            let image = recipe.tool.name.as_str();
            let architecture = architecture_of(recipe.platform);
            let is_linux = recipe.platform.is_linux();
            inventory.add_kit(root, Kit::Toolchain, image, is_linux)?;
            inventory.add_kit(root, if is_linux { Kit::Arm64 } else { Kit::Wasi }, image, true)?;
            inventory.add_build(&recipe.build, architecture, Role::Tool, image, &build_suite)?;
            for library in recipe.build.all_libraries() {
                inventory.add_build(
                    &library.build,
                    architecture,
                    Role::Library,
                    image,
                    &build_suite,
                )?;
            }
        }
        if has_container {
            inventory.add_kit(root, Kit::Container, CONTAINER, true)?;
            inventory.add_kit(root, Kit::Arm64Container, CONTAINER, true)?;
        }
        Ok(inventory)
    }

    /// Adds the pins of a kit. Without `is_whole` it adds only the build root, which is all that a
    /// WebAssembly image takes from the toolchain.
    fn add_kit(&mut self, root: &Path, kit: Kit, image: &str, is_whole: bool) -> Result<()> {
        let spec = kit.spec(root)?;
        let path = kit.lock_path(root);
        let usage = Usage { lock: &Lock::read(&path)?, path: &path, image };
        let role = if kit.is_container() { Role::Container } else { Role::Toolchain };
        for suite in spec.debian.iter().map(|request| &request.suite) {
            for pin in &usage.lock.debian {
                let is_in_image = kit.is_container() || (is_whole && is_linked_in(&pin.name));
                self.add_binary(usage, role, suite, kit.architecture(), pin, is_in_image);
            }
        }
        if !is_whole {
            return Ok(());
        }
        for source in &spec.source {
            let role = if source.name.as_str() == "linux" { Role::Kernel } else { role };
            self.add_source(usage, role, source, root, &format!("--{}", kit.name()))?;
        }
        for pin in &usage.lock.conda {
            // The standard library is compiled from this package, and the others only run.
            self.add(
                usage,
                PinnedVersion::new(role, &pin.name, &pin.version, Origin::Conda),
                pin.name == "rust-src",
            );
        }
        for (name, version) in &spec.crates {
            let origin = Origin::Release { debian_name: None, crate_name: Some(name.clone()) };
            self.add(usage, PinnedVersion::new(role, name, version, origin), false);
        }
        Ok(())
    }

    fn add_build(
        &mut self,
        build: &Build,
        architecture: Architecture,
        role: Role,
        image: &str,
        build_suite: &str,
    ) -> Result<()> {
        let usage = Usage { lock: &Lock::read(&build.lock_path)?, path: &build.lock_path, image };
        let argument = shell_word(&build.folder);
        for source in &build.sources {
            self.add_source(usage, role, source, &build.folder, &argument)?;
        }
        self.add_other_packages(usage, build);
        let Method::Debian(request) = &build.method else {
            for pin in &usage.lock.debian {
                self.add_binary(usage, Role::Toolchain, build_suite, BUILD_MACHINE, pin, false);
            }
            return Ok(());
        };
        let Some(suite) = usage.lock.debian_suite() else {
            return Err(pins::not_pinned(
                usage.path,
                "the Debian packages that are asked for",
                &argument,
            ));
        };
        for pin in &usage.lock.debian {
            let role =
                if request.packages.contains(&pin.name) { Role::Tool } else { Role::Library };
            self.add_binary(usage, role, suite, architecture, pin, true);
        }
        Ok(())
    }

    /// Adds the wheels, the npm packages and the container image.
    fn add_other_packages(&mut self, usage: Usage<'_>, build: &Build) {
        let python = build
            .pypi
            .iter()
            .flat_map(|request| &request.packages)
            .map(|one| python_name(&one.name));
        let npm =
            build.npm.iter().flat_map(|request| &request.packages).map(|one| one.name.clone());
        let named: BTreeSet<_> = python.chain(npm).collect();
        let wheels = usage.lock.wheels.iter().map(|pin| (&pin.name, &pin.version, Origin::Pypi));
        let npm = usage.lock.npm.iter().map(|pin| (&pin.name, &pin.version, Origin::Npm));
        for (name, version, origin) in wheels.chain(npm) {
            let role = if named.contains(name) { Role::Tool } else { Role::Library };
            self.add(usage, PinnedVersion::new(role, name, version, origin), true);
        }
        if let Some(pin) = &usage.lock.oci {
            let origin = Origin::Container(usage.path.into());
            self.add(
                usage,
                PinnedVersion::new(Role::Tool, &pin.request, &pin.digest().to_string(), origin),
                true,
            );
        }
    }

    /// Adds a source and what it vendors. The lock decides what is listed, since that is what was
    /// built. `argument` is what an error tells the user to give to `cargo xtask lock`.
    fn add_source(
        &mut self,
        usage: Usage<'_>,
        role: Role,
        source: &Source,
        folder: &Path,
        argument: &str,
    ) -> Result<()> {
        let name = source.name.as_str();
        let debian_name = source.debian_name();
        let is_named = |package: &str| Some(package) == debian_name.as_deref();
        let releases = usage.lock.source.iter().filter(|pin| pin.name == name).map(|pin| {
            let in_pool =
                |location: &Location| source_of_location(&location.to_string()).map(String::from);
            let debian_name =
                debian_name.clone().or_else(|| pin.locations.iter().find_map(in_pool));
            let crate_name = pin.locations.iter().find_map(Location::crate_name).map(String::from);
            (&pin.version, Origin::Release { debian_name, crate_name }, None)
        });
        let packages =
            usage.lock.source_packages.iter().filter(|pin| is_named(&pin.package)).map(|pin| {
                let origin = Origin::SourcePackage {
                    suite: pin.suite.clone(),
                    package: pin.package.clone(),
                };
                (&pin.version, origin, Some(pin))
            });
        // Each is listed, so that a current pin cannot stand in front of the one that is built.
        let pins: Vec<_> = releases.chain(packages).collect();
        if pins.is_empty() {
            return Err(pins::not_pinned(usage.path, source, argument));
        }
        let patched = source.advisories_patched(folder)?;
        for (version, origin, package) in pins {
            let origin = if source.check_updates { origin } else { Origin::Unchecked };
            let pinned = PinnedVersion {
                patched: patched.clone(),
                ..PinnedVersion::new(role, name, version, origin)
            };
            self.add(usage, pinned, true).source_packages.extend(package.cloned());
        }

        for vendored in &source.vendored {
            let name = vendored.name.as_str();
            let debian_name = Some(vendored.debian_name().unwrap_or(name).into());
            let origin = match vendored.check_updates {
                true => Origin::Release { debian_name, crate_name: None },
                false => Origin::Unchecked,
            };
            let pinned = PinnedVersion::new(Role::Library, name, vendored.version.as_str(), origin);
            self.add(usage, PinnedVersion { patched: patched.clone(), ..pinned }, true)
                .is_vendored = true;
        }
        Ok(())
    }

    fn add_binary(
        &mut self,
        usage: Usage<'_>,
        role: Role,
        suite: &str,
        architecture: Architecture,
        pin: &Pin,
        is_in_image: bool,
    ) {
        let pinned = PinnedVersion::new(
            role,
            &pin.name,
            &pin.version,
            Origin::BinaryPackage { suite: suite.into(), architecture },
        );
        self.add(usage, pinned, is_in_image).binary_packages.push(pin.clone());
    }

    fn add(&mut self, usage: Usage<'_>, pinned: PinnedVersion, is_in_image: bool) -> &mut Users {
        let users = self.0.entry(pinned).or_default();
        users.locks.insert(printable_path(usage.path));
        if is_in_image { &mut users.images } else { &mut users.builds }.insert(usage.image.into());
        users
    }

    /// Marks the packages that give the recipe's image no file as used only to build it.
    ///
    /// A `debian` recipe pins every dependency, and its image holds only some. Telling them apart
    /// needs the packages, so it is done only where one is outdated. If they cannot be had any
    /// more, the image goes on counting as holding them all.
    pub fn find_prebuilt_in_image(
        &mut self,
        cache: &Cache,
        recipe: &Recipe,
        outdated: &BTreeSet<&PinnedVersion>,
    ) {
        let image = recipe.tool.name.as_str();
        let path = &recipe.build.lock_path;
        let is_its_package = |(pinned, users): &(&PinnedVersion, &mut Users)| {
            outdated.contains(pinned)
                && !users.binary_packages.is_empty()
                && users.locks.contains(&printable_path(path))
        };
        let packages: Vec<_> = self.0.iter_mut().filter(is_its_package).collect();
        if packages.is_empty() || !matches!(recipe.build.method, Method::Debian(_)) {
            return;
        }
        let Ok(lock) = Lock::read(path) else { return };
        let Ok(in_image) = prebuilt::packages_in_image(cache, recipe, &lock.debian) else { return };
        for (pinned, users) in packages {
            if in_image.iter().all(|pin| pin.name != pinned.name) {
                users.images.remove(image);
                users.builds.insert(image.into());
            }
        }
    }
}

impl PinnedVersion {
    fn new(role: Role, name: &str, version: &str, origin: Origin) -> Self {
        Self { role, name: name.into(), version: version.into(), origin, patched: BTreeSet::new() }
    }
}

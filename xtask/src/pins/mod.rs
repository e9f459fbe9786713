//! Reads and writes pins and locks. A pin is a digest, and places where a file with that digest
//! might be found.

pub mod cargo_lock;
mod fetch;
pub mod http;
mod location;
pub mod mirrors;
mod packages;
mod source_package;
pub mod vendored;

use std::collections::BTreeMap;
use std::path::Path;

use ampoule_admission::component::debian::without_epoch;
use ampoule_base::text::{excerpt, printable_path};
use ampoule_base::toml_file::TomlFile;
use ampoule_base::{Digest, files};
use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use self::fetch::Fetcher;
pub use self::location::Location;
pub use self::packages::{ContainerPin, NpmPin, python_name};
pub use self::source_package::SourcePackagePin;

/// The format in which locks are written. Format 1 is the same without source packages, security
/// updates, `revision-pins`, wheels, npm packages and container images.
const FORMAT: u32 = 2;

/// One version of a file to download, identified by its digest.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pin {
    pub name: String,
    pub version: String,
    pub digest: Digest,
    /// The places to try, in order. None is trusted: only the digest is.
    pub locations: Vec<Location>,
}

impl Pin {
    /// Returns the name and the version, escaped for printing.
    pub fn label(&self) -> String {
        excerpt(format!("{} {}", self.name, self.version))
    }
}

/// The pin of a file that sits beside its recipe.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LocalPin {
    pub path: String,
    pub digest: Digest,
}

/// The contents of a lock file, which pins a recipe, a library or a kit.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Lock {
    #[serde(skip_serializing, deserialize_with = "discard_format")]
    pub format: (),
    /// The version and revision that the recipe had when `revision_pins` was recorded.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub revision: String,
    /// A digest of every pin that went into that revision, the toolchain's and libraries' included.
    #[serde(rename = "revision-pins", skip_serializing_if = "Option::is_none")]
    pub revision_pins: Option<Digest>,
    /// The suite and packages that `debian` was resolved from.
    #[serde(rename = "debian-request", skip_serializing_if = "String::is_empty")]
    pub debian_request: String,
    /// The requirements that `wheels` were resolved from.
    #[serde(rename = "pypi-request", skip_serializing_if = "String::is_empty")]
    pub pypi_request: String,
    /// The requirements that `npm` was resolved from.
    #[serde(rename = "npm-request", skip_serializing_if = "String::is_empty")]
    pub npm_request: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oci: Option<ContainerPin>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub source: Vec<Pin>,
    #[serde(rename = "source-package", skip_serializing_if = "Vec::is_empty")]
    pub source_packages: Vec<SourcePackagePin>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub patch: Vec<LocalPin>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conda: Vec<Pin>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub debian: Vec<Pin>,
    #[serde(rename = "crate", skip_serializing_if = "Vec::is_empty")]
    pub crates: Vec<Pin>,
    #[serde(rename = "wheel", skip_serializing_if = "Vec::is_empty")]
    pub wheels: Vec<Pin>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub npm: Vec<NpmPin>,
}

/// Reads the format's number and discards it. It has been checked by then, and must not make two
/// locks differ.
fn discard_format<'de, D: serde::Deserializer<'de>>(source: D) -> Result<(), D::Error> {
    u32::deserialize(source).map(drop)
}

impl Lock {
    /// Reads the lock at `path`. A lock that does not exist pins nothing.
    pub fn read(path: &Path) -> Result<Self> {
        match TomlFile::read(path) {
            Err(error) if error.is_not_found() => Ok(Self::default()),
            file => {
                let file = file?;
                let lock: Self = file.parse_any_of(1..=FORMAT)?;
                let Some(name) = lock.mislabelled() else { return Ok(lock) };
                let place = file.text.find(&format!("= {name:?}")).unwrap_or_default();
                let message = format!(
                    "{} is not located where a package of that name and version would be; \
                     remove this lock, and run `cargo xtask lock`",
                    excerpt(name)
                );
                Err(file.error_at(place..place, message).into())
            }
        }
    }

    /// Returns the name of a package or crate whose locations do not fit its name and
    /// version. Provenance and the SBOM say that these came from their archives, and paths are made
    /// of their names, so a lock that someone else wrote must not be able to say otherwise.
    fn mislabelled(&self) -> Option<&str> {
        let is_from_debian = |pin: &Pin, location: &Location| {
            let start = format!("{}_{}_", pin.name, without_epoch(&pin.version));
            location.debian_file().is_some_and(|file| file.starts_with(&start))
        };
        let is_a_crate = |pin: &Pin, location: &Location| {
            let name = pin.name.clone();
            let version = pin.version.clone();
            cargo_lock::is_plain(&name)
                && cargo_lock::is_plain(&version)
                && *location == Location::Crate { name, version }
        };
        let is_misplaced = |pin: &Pin, fits: &dyn Fn(&Pin, &Location) -> bool| {
            pin.locations.is_empty() || !pin.locations.iter().all(|location| fits(pin, location))
        };
        let debian = self.debian.iter().find(|pin| is_misplaced(pin, &is_from_debian));
        let pin = debian.or_else(|| self.crates.iter().find(|pin| is_misplaced(pin, &is_a_crate)));
        let pin = pin
            .or_else(|| self.wheels.iter().find(|pin| is_misplaced(pin, &packages::is_its_wheel)));
        let npm = self.npm.iter().find(|pin| !pin.is_plain()).map(|pin| &*pin.name);
        let package = self.source_packages.iter().find(|package| !package.is_consistent());
        pin.map(|pin| &*pin.name).or(package.map(|package| &*package.package)).or(npm)
    }

    /// Returns the digest of every file that the lock pins.
    pub fn digests(&self) -> Vec<Digest> {
        let of_packages = self.source_packages.iter().flat_map(|package| &package.file);
        let pins = [&self.source, &self.conda, &self.debian, &self.crates].into_iter().flatten();
        let patches = self.patch.iter().map(|patch| patch.digest);
        let all = pins.chain(of_packages).map(|pin| pin.digest).chain(patches);
        all.chain(self.digests_of_other_packages()).collect()
    }

    /// Returns the digests of the wheels, the npm packages and the container image.
    pub fn digests_of_other_packages(&self) -> Vec<Digest> {
        let wheels = self.wheels.iter().map(|pin| pin.digest);
        let npm = self.npm.iter().map(|pin| pin.digest);
        wheels.chain(npm).chain(self.oci.iter().flat_map(ContainerPin::blobs)).collect()
    }

    /// Returns the suite that the binary packages were asked of, if the request names one.
    pub fn debian_suite(&self) -> Option<&str> {
        self.debian_request.split_once(':').map(|(suite, _packages)| suite)
    }

    /// Returns the version of each Debian package by its suite and name. Build packages have no
    /// suite of their own.
    pub fn debian_versions(&self) -> BTreeMap<(String, String), debversion::Version> {
        let suite = self.debian_suite().unwrap_or_default();
        let binaries = self.debian.iter().map(|pin| (suite, &pin.name, &pin.version));
        let sources =
            self.source_packages.iter().map(|pin| (&*pin.suite, &pin.package, &pin.version));
        let entry = |(suite, name, version): (&str, &String, &String)| {
            Some(((suite.into(), name.clone()), version.parse().ok()?))
        };
        binaries.chain(sources).filter_map(entry).collect()
    }

    pub fn to_text(&self) -> Result<String> {
        let heading = "# Written by `cargo xtask lock`. Review changes to it as you would code.";
        Ok(format!("{heading}\nformat = {FORMAT}\n{}", toml::to_string(self)?))
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        write_beside_recipe(path, self.to_text()?.as_bytes())
    }
}

/// Returns the pin in `old` that has the same name, version and digest, or else `new`. An unchanged
/// pin thus keeps its locations and its snapshot date, and a lock's diff shows only what changed.
pub fn prefer_old(new: Pin, old: &[Pin]) -> Pin {
    find(old, &new.name, &new.version)
        .filter(|old| old.digest == new.digest)
        .cloned()
        .unwrap_or(new)
}

/// Returns `first`, and then those of `more` whose names it lacks.
pub fn joined(first: &[Pin], more: &[Pin]) -> Vec<Pin> {
    let is_new = |pin: &&Pin| first.iter().all(|known| known.name != pin.name);
    first.iter().chain(more.iter().filter(is_new)).cloned().collect()
}

pub fn find<'a>(pins: &'a [Pin], name: &str, version: &str) -> Option<&'a Pin> {
    pins.iter().find(|pin| pin.name == name && pin.version == version)
}

/// Returns the error for a lock that does not pin `what`. That is fatal, since only `lock` and
/// `update` may change a pin.
pub fn not_pinned(lock: &Path, what: impl std::fmt::Display, argument: &str) -> anyhow::Error {
    anyhow::anyhow!(
        "{} does not pin {what}\n  hint: run `cargo xtask lock {argument}`, and review what changes",
        printable_path(lock)
    )
}

/// Writes a file in a recipe's folder, unless it is a link. A stranger's recipe could make any of
/// its files a link to one of the builder's own.
pub fn write_beside_recipe(path: &Path, contents: &[u8]) -> Result<()> {
    anyhow::ensure!(
        !path.is_symlink(),
        "{} is a link; replace it with a file",
        printable_path(path)
    );
    Ok(files::write_atomically(path, contents)?)
}

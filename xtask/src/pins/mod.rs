//! Pins: a digest, and places where a file with that digest might be found.

pub mod cargo_lock;
mod fetch;
mod location;
pub mod mirrors;

use std::path::Path;

use ampoule_attestations::text::{excerpt, printable_path};
use ampoule_attestations::toml_file::TomlFile;
use ampoule_attestations::{Digest, files};
use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use self::fetch::{Fetcher, get};
pub use self::location::Location;

const FORMAT: u32 = 1;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pin {
    pub name: String,
    pub version: String,
    pub digest: Digest,
    /// Tried in order. None is trusted: only the digest is.
    pub locations: Vec<Location>,
}

/// A file that sits beside its recipe.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LocalPin {
    pub path: String,
    pub digest: Digest,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Lock {
    pub format: u32,
    /// The suite and packages that `debian` was resolved from.
    #[serde(rename = "debian-request", skip_serializing_if = "String::is_empty")]
    pub debian_request: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub source: Vec<Pin>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub patch: Vec<LocalPin>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conda: Vec<Pin>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub debian: Vec<Pin>,
    #[serde(rename = "crate", skip_serializing_if = "Vec::is_empty")]
    pub crates: Vec<Pin>,
}

impl Lock {
    /// A lock that does not exist pins nothing.
    pub fn read(path: &Path) -> Result<Self> {
        match TomlFile::read(path) {
            Err(error) if error.is_not_found() => Ok(Self::default()),
            file => {
                let file = file?;
                let lock: Self = file.parse(FORMAT)?;
                let Some(pin) = lock.mislabelled() else { return Ok(lock) };
                let place = file.text.find(&pin.digest.hex()).unwrap_or_default();
                let message = format!(
                    "{} is not located where a package of that name and version would be; \
                     remove this lock, and run `cargo xtask lock`",
                    excerpt(&pin.name)
                );
                Err(file.error_at(place..place, message).into())
            }
        }
    }

    /// Provenance and the SBOM say that these came from their archives, and paths are made of
    /// their names, so a lock that someone else wrote must not be able to say otherwise.
    fn mislabelled(&self) -> Option<&Pin> {
        let is_from_debian = |pin: &Pin, location: &Location| {
            let version = pin.version.split_once(':').map_or(&*pin.version, |(_epoch, rest)| rest);
            matches!(location, Location::Debian(path) | Location::DebianSnapshot { path, .. }
                if path.rsplit('/').next().is_some_and(|it| it.starts_with(&format!("{}_{version}_", pin.name))))
        };
        let is_a_crate = |pin: &Pin, location: &Location| {
            let (name, version) = (pin.name.clone(), pin.version.clone());
            cargo_lock::is_plain(&name)
                && cargo_lock::is_plain(&version)
                && *location == Location::Crate { name, version }
        };
        let strays = |pin: &Pin, fits: &dyn Fn(&Pin, &Location) -> bool| {
            pin.locations.is_empty() || !pin.locations.iter().all(|it| fits(pin, it))
        };
        let debian = self.debian.iter().find(|pin| strays(pin, &is_from_debian));
        debian.or_else(|| self.crates.iter().find(|pin| strays(pin, &is_a_crate)))
    }

    pub fn write(self, path: &Path) -> Result<()> {
        let body = toml::to_string(&Self { format: FORMAT, ..self })?;
        let text = format!(
            "# Written by `cargo xtask lock`. Review changes to it as you would code.\n{body}"
        );
        write_beside_recipe(path, text.as_bytes())
    }
}

pub fn find<'a>(pins: &'a [Pin], name: &str, version: &str) -> Option<&'a Pin> {
    pins.iter().find(|pin| pin.name == name && pin.version == version)
}

/// A lock that no longer matches its source is fatal: only `lock` may change a pin.
pub fn drift(lock: &Path, what: impl std::fmt::Display, argument: &str) -> anyhow::Error {
    anyhow::anyhow!(
        "{} does not pin {what}\n  hint: run `cargo xtask lock {argument}`, and review what changes",
        printable_path(lock)
    )
}

/// A stranger's recipe could make any of its files a link to one of the builder's own.
pub fn write_beside_recipe(path: &Path, contents: &[u8]) -> Result<()> {
    anyhow::ensure!(
        !path.is_symlink(),
        "{} is a link; replace it with a file",
        printable_path(path)
    );
    Ok(files::write_atomically(path, contents)?)
}

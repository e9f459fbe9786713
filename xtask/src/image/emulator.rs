//! The pinned QEMU that runs one program of another architecture during a build.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use ampoule_base::{Architecture, Digest};
use anyhow::{Context, Result};

use super::architecture::{architecture_of, facts};
use crate::cache::Cache;
use crate::pins::{Fetcher, Pin};
use crate::recipe::{Method, Recipe};
use crate::steps::unpack::Packaging;

/// The package that has an emulator for every architecture.
pub const PACKAGE: &str = "qemu-user-static";

/// A static program that runs another architecture's. What that one starts in turn is not emulated.
pub struct Emulator {
    pub pin: Pin,
    name: String,
}

impl Emulator {
    /// Finds the emulator's pin, unless this machine runs programs of `architecture` itself.
    pub fn of(checkout: &Path, architecture: Architecture) -> Result<Option<Self>> {
        let Some(kit) = facts(architecture)?.cross_kit else { return Ok(None) };
        let pin = kit.load(checkout)?.lock.debian.into_iter().find(|pin| pin.name == PACKAGE);
        let pin = pin.with_context(|| format!("{}.toml needs {PACKAGE}", kit.name()))?;
        Ok(Some(Self { pin, name: format!("qemu-{}-static", architecture.name()) }))
    }

    /// Does as [`Self::of`] for a recipe whose build runs programs of its image.
    pub fn for_recipe(checkout: &Path, recipe: &Recipe) -> Result<Option<Self>> {
        match &recipe.build.method {
            Method::Debian(request) if request.whole => {
                Self::of(checkout, architecture_of(recipe.platform))
            }
            _ => Ok(None),
        }
    }

    /// Takes the program out of its package, unless the cache has it, and returns its path.
    pub fn install(&self, cache: &Cache) -> Result<PathBuf> {
        let Self { pin, name } = self;
        let entry = cache.entry(name, Digest::of(pin.digest.hex()), |out| {
            let package = Fetcher(cache).fetch_one(pin)?;
            let is_wanted = |path: &Path| path.ends_with(format!("bin/{name}"));
            fs::write(out.join(name), Packaging::Debian.read_member_bytes(&package, is_wanted)?)?;
            Ok(fs::set_permissions(out.join(name), PermissionsExt::from_mode(0o755))?)
        })?;
        Ok(entry.join(name))
    }
}

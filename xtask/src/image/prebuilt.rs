//! Finds which of a `debian` recipe's packages give its image a file. The others are only
//! dependencies.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use ampoule_base::Digest;
use anyhow::{Context, Result};

use super::files;
use crate::cache::Cache;
use crate::debian::BinaryPackage;
use crate::debian::alternatives::Alternatives;
use crate::debian::install_script;
use crate::pins::{Fetcher, Pin};
use crate::recipe::Recipe;
use crate::steps::tree::read_output;
use crate::steps::unpack::{OWNERS, Packaging};
use crate::steps::{Runner, Step, unpack};

/// Returns the step that unpacks the recipe's packages.
pub fn unpack_step(recipe: &Recipe, pins: &[Pin]) -> Step {
    Step::unpack(&format!("tool-{}", recipe.tool.name), Packaging::Prebuilt, pins)
}

/// Returns the target of each link that the packages' install scripts would have made.
pub fn alternatives(cache: &Cache, pins: &[Pin]) -> Result<BTreeMap<String, String>> {
    let key = Digest::of(pins.iter().map(|pin| pin.digest.hex()).collect::<String>());
    let entry = cache.entry("alternatives", key, |out| {
        let mut alternatives = Alternatives::default();
        for pin in pins {
            alternatives.add_script(&install_script::of_package(&Fetcher(cache).fetch_one(pin)?));
        }
        Ok(std::fs::write(
            out.join("links"),
            serde_json::to_vec(&BTreeMap::from_iter(alternatives.links()))?,
        )?)
    })?;
    Ok(serde_json::from_slice(&read_output(&entry, "links")?)?)
}

/// Returns those of `pins` that would give the recipe's image a file. An image that takes every file
/// counts as holding them all.
pub fn packages_in_image<'a>(
    cache: &Cache,
    recipe: &Recipe,
    pins: &'a [Pin],
) -> Result<Vec<&'a Pin>> {
    if recipe.build.method.takes_every_file() {
        return Ok(pins.iter().collect());
    }
    let unpacked = Runner::new(cache).output_of(&unpack_step(recipe, pins))?;
    let files = files::declared(recipe, &unpacked, &alternatives(cache, pins)?)?;
    let contents =
        files.values().map(|(_mode, contents)| contents).filter(|contents| !contents.is_empty());
    owners(&unpacked, pins, &contents.map(Digest::of).collect())
}

/// Returns those of `pins` that brought a file with one of `digests` into `unpacked`.
pub fn owners<'a>(
    unpacked: &Path,
    pins: &'a [Pin],
    digests: &BTreeSet<Digest>,
) -> Result<Vec<&'a Pin>> {
    let listing = String::from_utf8(read_output(unpacked, OWNERS)?)?;
    let lines = listing.lines().filter_map(|line| line.split_once(' '));
    let is_used = |digest: &str| digest.parse().is_ok_and(|digest| digests.contains(&digest));
    let used: BTreeSet<_> =
        lines.filter(|(digest, _)| is_used(digest)).map(|(_, name)| name).collect();
    Ok(pins.iter().filter(|pin| used.contains(&*pin.name)).collect())
}

/// Returns what a pinned package's own control file says of it.
pub fn describe(cache: &Cache, pin: &Pin) -> Result<BinaryPackage> {
    let file = Fetcher(cache).fetch_one(pin)?;
    let control = unpack::control_file(&file, "control")?.parse().ok();
    let package = control.as_ref().and_then(BinaryPackage::from_record);
    let package = package.filter(|package| package.version.to_string() == pin.version);
    package.with_context(|| {
        format!("the file that is pinned as {} {} is another package", pin.name, pin.version)
    })
}

//! Reads the pins in a `Cargo.lock`, which already pins each crate by SHA-256.

use ampoule_base::Digest;
use ampoule_base::text::excerpt;
use anyhow::{Result, bail};
use serde::Deserialize;

use super::{Location, Pin};

#[derive(Deserialize)]
struct CargoLock {
    package: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    version: String,
    source: Option<String>,
    checksum: Option<String>,
}

/// Returns whether a crate's name or version is safe to use in a path or a URL.
pub fn is_plain(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.+".contains(c))
}

/// Returns a pin for each crate that is not part of the workspace itself.
pub fn pins(text: &str) -> Result<Vec<Pin>> {
    let mut pins = Vec::new();
    for Package { name, version, source, checksum } in toml::from_str::<CargoLock>(text)?.package {
        match (source, checksum) {
            (None, _) => {}
            (Some(_), Some(checksum)) if is_plain(&name) && is_plain(&version) => pins.push(Pin {
                digest: Digest::from_hex(&checksum)?,
                locations: vec![Location::Crate { name: name.clone(), version: version.clone() }],
                name,
                version,
            }),
            _ => bail!(
                "the crate {} is not pinned by a checksum; use a published version",
                excerpt(name)
            ),
        }
    }
    Ok(pins)
}

//! An upstream tarball, as recipes and the toolchain describe one.

use ampoule_attestations::{ToolName, Version};
use serde::Deserialize;

use super::RelativePath;
use crate::pins::{self, Location, Pin};

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Source {
    pub name: ToolName,
    pub version: Version,
    /// An SPDX expression.
    pub license: String,
    pub cpe: Option<Cpe>,
    pub locations: Vec<Location>,
    /// Files beside the recipe, applied in order with `patch -p1`.
    #[serde(default)]
    pub patches: Vec<RelativePath>,
    #[serde(default)]
    pub vendored: Vec<Vendored>,
}

/// A library that a tarball carries inside it, which a scanner would otherwise miss.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Vendored {
    pub name: ToolName,
    pub version: Version,
    pub license: String,
    pub cpe: Option<Cpe>,
}

/// `part:vendor:product`: what vulnerability databases call a product.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Cpe(String);

impl Cpe {
    pub fn at_version(&self, version: &Version) -> String {
        let version = version.as_str().replace('+', r"\+").replace('~', r"\~");
        format!("cpe:2.3:{}:{version}:*:*:*:*:*:*:*", self.0)
    }
}

impl TryFrom<String> for Cpe {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text.trim().split(':').collect::<Vec<_>>()[..] {
            ["a" | "o", vendor, product] if !vendor.is_empty() && !product.is_empty() => {
                Ok(Self(text.trim().into()))
            }
            _ => Err("write a CPE as part:vendor:product, like a:jqlang:jq"),
        }
    }
}

impl Source {
    /// This source's pin, unless the lock has drifted from it.
    pub fn pin_in<'a>(&self, pins: &'a [Pin]) -> Option<&'a Pin> {
        let pin = pins::find(pins, self.name.as_str(), self.version.as_str())?;
        let (declared, added) = pin.locations.split_at_checked(self.locations.len())?;
        let is_snapshot = |location: &Location| matches!(location, Location::DebianSnapshot { .. });
        (declared == self.locations && added.iter().all(is_snapshot)).then_some(pin)
    }
}

impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.name, self.version)
    }
}

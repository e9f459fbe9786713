//! Reads the sources that recipes and the toolchain describe.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use ampoule_admission::component::debian::{source_of_location, upstream_version};
use ampoule_admission::{ToolName, Version};
use ampoule_base::InvalidValue;
use serde::Deserialize;

use super::{DebianName, RelativePath};
use crate::advisory_names::{advisories_in, fixed_by_patch};
use crate::pins;
use crate::pins::{Location, Lock, Pin, SourcePackagePin};
use crate::steps::tree::read_output;

/// Code to compile: an upstream release, or a Debian source package with its patches.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Source {
    pub name: ToolName,
    /// Upstream's version, also for a Debian package.
    pub version: Version,
    /// The licence, as an SPDX expression.
    pub license: String,
    pub cpe: Option<Cpe>,
    /// The locations of upstream's release. A source has these or `debian`.
    #[serde(default)]
    pub locations: Vec<Location>,
    pub debian: Option<DebianSource>,
    /// Upstream's own address for the main tarball, which is tried when the pinned locations fail.
    pub upstream: Option<UpstreamUrl>,
    /// The patches of Debian's series that are left out, by the reason for it.
    #[serde(default)]
    pub skip_patches: BTreeMap<String, Vec<SkippedPatch>>,
    /// Debian's source package for an upstream release whose locations do not show it.
    debian_name: Option<DebianName>,
    /// Whether `outdated` and `update` look for new versions. It is false for code that nobody else
    /// publishes.
    #[serde(default = "yes")]
    pub check_updates: bool,
    /// Whether the tarball has its files at the top, and not in one folder.
    #[serde(default)]
    pub flat: bool,
    /// Files beside the recipe, applied in order with `patch -p1`, after Debian's.
    #[serde(default)]
    pub patches: Vec<RelativePath>,
    #[serde(default)]
    pub vendored: Vec<Vendored>,
}

fn yes() -> bool {
    true
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DebianSource {
    pub suite: DebianName,
    pub package: DebianName,
}

/// A URL in which `{version}` stands for the source's version, so that it outlasts an update.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct UpstreamUrl(String);

impl UpstreamUrl {
    pub fn at_version(&self, version: &Version) -> Location {
        Location::Upstream(Self::fill(&self.0, version.as_str()))
    }

    fn fill(template: &str, version: &str) -> String {
        let underscored = version.replace('.', "_");
        template.replace("{version}", version).replace("{underscored-version}", &underscored)
    }
}

impl TryFrom<String> for UpstreamUrl {
    type Error = InvalidValue;

    fn try_from(text: String) -> Result<Self, InvalidValue> {
        let filled = Self::fill(&text, "1");
        let is_url = matches!(Location::try_from(filled.clone()), Ok(Location::Url(_)));
        if !is_url || filled == text || filled.contains(['{', '}']) {
            let expected = "an https:// URL without a password, with {version} for the version";
            return Err(InvalidValue::new(&text, expected));
        }
        Ok(Self(text.trim().into()))
    }
}

/// A patch as Debian's series names it, or with a final `/` every patch in a folder.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct SkippedPatch(pub String);

impl TryFrom<String> for SkippedPatch {
    type Error = InvalidValue;

    fn try_from(text: String) -> Result<Self, InvalidValue> {
        let name = text.trim();
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-+@~,:=%/".contains(c);
        if name.is_empty() || !name.chars().all(is_plain) {
            return Err(InvalidValue::new(name, "a patch's name, as debian/patches/series has it"));
        }
        if !advisories_in(name).is_empty() {
            return Err(InvalidValue::new(
                name,
                "safe to leave out: the SBOM would claim a fix that the image lacks",
            ));
        }
        Ok(Self(name.into()))
    }
}

/// A library that a tarball carries inside it, which a scanner would otherwise miss.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Vendored {
    pub name: ToolName,
    pub version: Version,
    pub license: String,
    pub cpe: Option<Cpe>,
    /// Debian's source package for it, if that has another name.
    debian_name: Option<DebianName>,
    #[serde(default = "yes")]
    pub check_updates: bool,
}

impl Vendored {
    /// Returns the Debian source package that the recipe names for this library.
    pub fn debian_name(&self) -> Option<&str> {
        self.debian_name.as_ref().map(|name| name.0.as_str())
    }
}

/// The name that vulnerability databases give a product, written `part:vendor:product`.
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
    /// Returns what is wrong with the way in which the source says where it comes from, if
    /// anything.
    pub fn problem(&self) -> Option<&'static str> {
        match (&self.debian, &self.locations[..]) {
            (None, []) => Some("has no location; give it `locations`, or `debian`"),
            (None, _) if !self.skip_patches.is_empty() => {
                Some("has `skip-patches`, which need `debian`")
            }
            (Some(_), [_, ..]) => Some("has both `locations` and `debian`; keep one"),
            (Some(_), _) if self.debian_name.is_some() => {
                Some("has both `debian-name` and `debian`; keep one")
            }
            _ if self.skip_patches.keys().any(|reason| reason.trim().is_empty()) => {
                Some("skips a patch with no reason; write \"reason\" = [\"name\", …]")
            }
            _ => None,
        }
    }

    /// Returns the Debian source package that this source is, or that follows its releases.
    pub fn debian_name(&self) -> Option<String> {
        let stated =
            self.debian.as_ref().map(|debian| &debian.package).or(self.debian_name.as_ref());
        let in_pool = |location: &Location| {
            let name = source_of_location(&location.to_string())?.to_owned();
            DebianName::try_from(name).ok()
        };
        stated.cloned().or_else(|| self.locations.iter().find_map(in_pool)).map(|name| name.0)
    }

    /// Returns the advisories that the source's own patches fix.
    pub fn advisories_patched(&self, folder: &Path) -> anyhow::Result<BTreeSet<String>> {
        let mut advisories = BTreeSet::new();
        for path in &self.patches {
            let fixed = fixed_by_patch(path.as_str(), &read_output(folder, path.as_str())?);
            advisories.extend(fixed.iter().map(ToString::to_string));
        }
        Ok(advisories)
    }

    /// Returns whether the patch that Debian's series calls `name` is left out.
    pub fn skips(&self, name: &str) -> bool {
        let mut skipped = self.skip_patches.values().flatten().map(|patch| patch.0.as_str());
        skipped
            .any(|skipped| skipped == name || (skipped.ends_with('/') && name.starts_with(skipped)))
    }

    /// Returns the pin of an upstream release, unless the lock does not match this source.
    pub fn release_in<'a>(&self, lock: &'a Lock) -> Option<&'a Pin> {
        let pin = pins::find(&lock.source, self.name.as_str(), self.version.as_str())?;
        let (declared, added) = pin.locations.split_at_checked(self.locations.len())?;
        let is_snapshot = |location: &Location| matches!(location, Location::DebianSnapshot { .. });
        (self.debian.is_none() && declared == self.locations && added.iter().all(is_snapshot))
            .then_some(pin)
    }

    /// Returns the pin of a Debian source package, unless the lock does not match this source.
    pub fn package_in<'a>(&self, lock: &'a Lock) -> Option<&'a SourcePackagePin> {
        let DebianSource { suite, package } = self.debian.as_ref()?;
        lock.source_packages.iter().find(|pin| {
            (&pin.suite, &pin.package) == (&suite.0, &package.0)
                && upstream_version(&pin.version) == self.version.as_str()
        })
    }
}

impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.name, self.version)
    }
}

//! `toolchain.toml` and its like, with their locks: what images share, and what the tests use.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use ampoule_attestations::toml_file::TomlFile;
use anyhow::{Context, Result};
use serde::Deserialize;

use crate::pins::{self, Lock, Pin};
use crate::recipe::Source;

const FORMAT: u32 = 1;

/// Which of the files in `xtask/`.
#[derive(Clone, Copy)]
pub enum Kit {
    Toolchain,
    /// Adds to the toolchain.
    Wasi,
    /// The packages in the runtime's container image.
    Container,
    TestTools,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Wishes {
    #[serde(rename = "format")]
    _format: u32,
    #[serde(default)]
    pub source: Vec<Source>,
    pub debian: Option<DebianWishes>,
    /// Versions by package name.
    #[serde(default)]
    pub conda: BTreeMap<String, String>,
    #[serde(default)]
    pub crates: BTreeMap<String, String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DebianWishes {
    pub suite: String,
    pub packages: BTreeSet<String>,
    /// Leave out their dependencies.
    #[serde(default)]
    pub alone: bool,
}

impl DebianWishes {
    pub fn summary(&self) -> String {
        self.packages
            .iter()
            .fold(format!("{}:", self.suite), |text, package| format!("{text} {package}"))
    }
}

/// Wishes with a lock that matches them.
#[derive(Debug)]
pub struct Toolchain {
    pub wishes: Wishes,
    pub lock: Lock,
}

impl Kit {
    fn name(self) -> &'static str {
        match self {
            Self::Toolchain => "toolchain",
            Self::Wasi => "wasi-toolchain",
            Self::Container => "container",
            Self::TestTools => "test-tools",
        }
    }

    pub fn lock_path(self, root: &Path) -> PathBuf {
        root.join(format!("xtask/{}.lock", self.name()))
    }

    pub fn wishes(self, root: &Path) -> Result<Wishes> {
        Ok(TomlFile::read(&self.lock_path(root).with_extension("toml"))?.parse(FORMAT)?)
    }

    pub fn load(self, root: &Path) -> Result<Toolchain> {
        let (wishes, lock) = (self.wishes(root)?, Lock::read(&self.lock_path(root))?);
        let is_patched = wishes.source.iter().any(|source| !source.patches.is_empty());
        anyhow::ensure!(!is_patched, "only a recipe's sources take patches, not the toolchain's");
        let unpinned = |wanted: &BTreeMap<String, String>, pins| {
            let missing =
                wanted.iter().find(|(name, version)| pins::find(pins, name, version).is_none());
            missing.map(|(name, version)| format!("{name} {version}"))
        };
        let debian = wishes.debian.as_ref().map(DebianWishes::summary).unwrap_or_default();
        let drifted = (wishes
            .source
            .iter()
            .find(|source| source.pin_in(&lock.source).is_none())
            .map(Source::to_string))
        .or_else(|| unpinned(&wishes.conda, &lock.conda))
        .or_else(|| unpinned(&wishes.crates, &lock.crates))
        .or_else(|| {
            (debian != lock.debian_request).then(|| "the Debian packages that are asked for".into())
        });
        match drifted {
            Some(what) => {
                Err(pins::drift(&self.lock_path(root), what, &format!("--{}", self.name())))
            }
            None => Ok(Toolchain { wishes, lock }),
        }
    }
}

impl Toolchain {
    pub fn source(&self, name: &str) -> Result<(&Source, &Pin)> {
        let source = self.wishes.source.iter().find(|source| source.name.as_str() == name);
        let pinned = source.and_then(|source| Some((source, source.pin_in(&self.lock.source)?)));
        pinned.with_context(|| format!("the toolchain needs a [[source]] named {name}"))
    }
}

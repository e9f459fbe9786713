//! `toolchain.toml` and its like, with their locks: what images share, and what the tests use.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use ampoule_base::text::printable_path;
use ampoule_base::toml_file::TomlFile;
use anyhow::{Context, Result, bail};
use serde::Deserialize;

use crate::pinned_source::PinnedSource;
use crate::pins;
use crate::pins::Lock;
use crate::recipe::Source;

const FORMAT: u32 = 1;

/// Which of the files in `xtask/`.
#[derive(Clone, Copy, PartialEq, Eq)]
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

#[derive(Debug, Clone, Deserialize)]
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
    sources: Vec<PinnedSource>,
}

impl Kit {
    pub fn name(self) -> &'static str {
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

    pub fn wishes_path(self, root: &Path) -> PathBuf {
        self.lock_path(root).with_extension("toml")
    }

    pub fn wishes(self, root: &Path) -> Result<Wishes> {
        Wishes::parse(&TomlFile::read(&self.wishes_path(root))?)
    }

    /// Its patches are named from the checkout's root.
    pub fn load(self, root: &Path) -> Result<Toolchain> {
        let (wishes, lock) = (self.wishes(root)?, Lock::read(&self.lock_path(root))?);
        let drift = |what| pins::drift(&self.lock_path(root), what, &format!("--{}", self.name()));
        let sources =
            wishes.source.iter().map(|source| PinnedSource::new(source, &lock, root, drift));
        let sources = sources.collect::<Result<_>>()?;
        let unpinned = |wanted: &BTreeMap<String, String>, pins| {
            let missing =
                wanted.iter().find(|(name, version)| pins::find(pins, name, version).is_none());
            missing.map(|(name, version)| format!("{name} {version}"))
        };
        let debian = wishes.debian.as_ref().map(DebianWishes::summary).unwrap_or_default();
        let drifted = unpinned(&wishes.conda, &lock.conda)
            .or_else(|| unpinned(&wishes.crates, &lock.crates))
            .or_else(|| {
                (debian != lock.debian_request)
                    .then(|| "the Debian packages that are asked for".into())
            });
        match drifted {
            Some(what) => Err(drift(what)),
            None => Ok(Toolchain { wishes, lock, sources }),
        }
    }
}

impl Wishes {
    pub fn parse(file: &TomlFile) -> Result<Self> {
        let wishes: Self = file.parse(FORMAT)?;
        for source in &wishes.source {
            if let Some(problem) = source.problem() {
                bail!("{}: the source {} {problem}", printable_path(&file.path), source.name);
            }
        }
        Ok(wishes)
    }
}

impl Toolchain {
    pub fn sources(&self) -> &[PinnedSource] {
        &self.sources
    }

    pub fn source(&self, name: &str) -> Result<&PinnedSource> {
        let found = self.sources.iter().find(|pinned| pinned.source.name.as_str() == name);
        found.with_context(|| format!("the toolchain needs a [[source]] named {name}"))
    }
}

/// Whether this package of the build root holds the compiler's support code, which is linked into
/// every program. Nothing from the root's other packages enters an image.
pub fn is_linked_in(package: &str) -> bool {
    (package.starts_with("libgcc-") && package.ends_with("-dev"))
        || package.starts_with("libclang-rt-")
}

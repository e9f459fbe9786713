//! Reads `toolchain.toml` and its like, with their locks. They pin what images share, and what the
//! tests use.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use ampoule_base::Architecture;
use ampoule_base::text::printable_path;
use ampoule_base::toml_file::TomlFile;
use anyhow::{Context, Result, bail};
use serde::Deserialize;

use crate::image::architecture::BUILD_MACHINE;
use crate::pinned_source::PinnedSource;
use crate::pins;
use crate::pins::Lock;
use crate::recipe::Source;

const FORMAT: u32 = 1;

/// A set of pinned software that belongs to no recipe. Each has a `.toml` and a `.lock` in
/// `xtask/`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kit {
    /// The kernel, the C library and the compilers.
    Toolchain,
    /// What WebAssembly images need in addition to the toolchain.
    Wasi,
    /// What arm64 images and programs need in addition to the toolchain.
    Arm64,
    /// The packages in the runtime's container image for x86-64.
    Container,
    /// The packages in the runtime's container image for arm64.
    Arm64Container,
    /// The programs that resolve and identify other people's packages.
    PackageTools,
    /// The programs that only the tests use.
    TestTools,
    /// The kernel and the root of the emulated arm64 host, which only the tests use.
    Arm64TestHost,
}

/// The contents of a kit's `.toml` file, which says what its lock must pin.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KitSpec {
    #[serde(rename = "format")]
    _format: u32,
    #[serde(default)]
    pub source: Vec<Source>,
    pub debian: Option<DebianRequest>,
    /// The version of each conda package, by name.
    #[serde(default)]
    pub conda: BTreeMap<String, String>,
    #[serde(default)]
    pub crates: BTreeMap<String, String>,
}

/// The binary packages to take from one of Debian's suites.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DebianRequest {
    pub suite: String,
    pub packages: BTreeSet<String>,
    /// Whether to leave out their dependencies.
    #[serde(default)]
    pub alone: bool,
    /// Whether an image takes every file of them. Packages that only install others are then left
    /// out.
    #[serde(skip)]
    pub whole: bool,
    /// The dependencies to do without, along with all that only they need.
    #[serde(skip)]
    pub without: BTreeSet<String>,
}

impl DebianRequest {
    /// Returns the suite and the packages as one line, which a lock records as `debian-request`.
    pub fn summary(&self) -> String {
        let without = self.without.iter().map(|package| format!("-{package}"));
        let all = self.packages.iter().cloned().chain(without);
        all.fold(format!("{}:", self.suite), |text, package| format!("{text} {package}"))
    }
}

/// A kit's specification, with a lock that matches it.
#[derive(Debug)]
pub struct Toolchain {
    pub spec: KitSpec,
    pub lock: Lock,
    sources: Vec<PinnedSource>,
}

impl Kit {
    pub fn name(self) -> &'static str {
        match self {
            Self::Toolchain => "toolchain",
            Self::Wasi => "wasi-toolchain",
            Self::Arm64 => "arm64-toolchain",
            Self::Container => "container",
            Self::Arm64Container => "arm64-container",
            Self::PackageTools => "package-tools",
            Self::TestTools => "test-tools",
            Self::Arm64TestHost => "arm64-test-host",
        }
    }

    /// Returns the architecture on which its Debian packages run.
    pub fn architecture(self) -> Architecture {
        match self {
            Self::Arm64Container | Self::Arm64TestHost => Architecture::Aarch64,
            _ => BUILD_MACHINE,
        }
    }

    /// Returns whether its packages are those of a container image.
    pub fn is_container(self) -> bool {
        matches!(self, Self::Container | Self::Arm64Container)
    }

    pub fn lock_path(self, root: &Path) -> PathBuf {
        root.join(format!("xtask/{}.lock", self.name()))
    }

    pub fn spec_path(self, root: &Path) -> PathBuf {
        self.lock_path(root).with_extension("toml")
    }

    pub fn spec(self, root: &Path) -> Result<KitSpec> {
        KitSpec::parse(&TomlFile::read(&self.spec_path(root))?)
    }

    /// Reads the kit, and fails if its lock does not match. Its patches are named from the
    /// checkout's root.
    pub fn load(self, root: &Path) -> Result<Toolchain> {
        let spec = self.spec(root)?;
        let lock = Lock::read(&self.lock_path(root))?;
        let not_pinned =
            |what| pins::not_pinned(&self.lock_path(root), what, &format!("--{}", self.name()));
        let sources =
            spec.source.iter().map(|source| PinnedSource::new(source, &lock, root, not_pinned));
        let sources = sources.collect::<Result<_>>()?;
        let unpinned = |wanted: &BTreeMap<String, String>, pins| {
            let missing =
                wanted.iter().find(|(name, version)| pins::find(pins, name, version).is_none());
            missing.map(|(name, version)| format!("{name} {version}"))
        };
        let debian = spec.debian.as_ref().map(DebianRequest::summary).unwrap_or_default();
        let mismatch = unpinned(&spec.conda, &lock.conda)
            .or_else(|| unpinned(&spec.crates, &lock.crates))
            .or_else(|| {
                (debian != lock.debian_request)
                    .then(|| "the Debian packages that are asked for".into())
            });
        match mismatch {
            Some(what) => Err(not_pinned(what)),
            None => Ok(Toolchain { spec, lock, sources }),
        }
    }
}

impl KitSpec {
    pub fn parse(file: &TomlFile) -> Result<Self> {
        let spec: Self = file.parse(FORMAT)?;
        for source in &spec.source {
            if let Some(problem) = source.problem() {
                bail!("{}: the source {} {problem}", printable_path(&file.path), source.name);
            }
        }
        Ok(spec)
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

/// Returns whether this package of the build root holds the compiler's support code, which is
/// linked into every program. Nothing from the root's other packages enters an image.
pub fn is_linked_in(package: &str) -> bool {
    (package.starts_with("libgcc-") && package.contains("-dev"))
        || package.starts_with("libclang-rt-")
}

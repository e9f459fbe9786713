//! Reads the `[build]` table, which says how a tool or a library is made.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use ampoule_base::InvalidValue;
use ampoule_base::toml_file::TomlFile;
use anyhow::{Result, bail};
use serde::Deserialize;
use toml::Spanned;

use super::library::Library;
use super::packages::{ContainerSource, NpmRequirement, PackageRequest, PythonRequirement};
use super::{DataPath, RelativePath, Source};
use crate::toolchain::DebianRequest;

/// The checked description of how a tool or a library is made, and from what.
#[derive(Debug, Clone)]
pub struct Build {
    pub method: Method,
    /// The folder that holds the file which describes this build, its lock and its patches.
    pub folder: PathBuf,
    pub lock_path: PathBuf,
    pub sources: Vec<Source>,
    pub libraries: Vec<Library>,
    /// Debian packages that the build needs beside the toolchain's. None enters the image.
    pub packages: BTreeSet<String>,
    pub pypi: Option<PackageRequest<PythonRequirement>>,
    pub npm: Option<PackageRequest<NpmRequirement>>,
    /// Files and folders beside the recipe, which the image holds below `/app`.
    pub files: Vec<RelativePath>,
    /// Paths that an image of whole packages, or of a container, does not take.
    pub exclude: Vec<DataPath>,
}

/// The way in which a build makes its files.
#[derive(Debug, Clone)]
pub enum Method {
    /// A script that runs in the first source's folder, and installs under `/out`.
    Script(String),
    /// A Cargo package with its `Cargo.lock`, which is the source of that name, or else a folder.
    Cargo(RelativePath),
    /// Nothing is compiled: the files come from these packages and what they depend on.
    Debian(DebianRequest),
    /// Nothing is compiled: the files are those of a container image.
    Oci(ContainerSource),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RawBuild {
    script: Option<String>,
    cargo: Option<RelativePath>,
    debian: Option<RawDebian>,
    oci: Option<ContainerSource>,
    pypi: Option<PackageRequest<PythonRequirement>>,
    npm: Option<PackageRequest<NpmRequirement>>,
    #[serde(default)]
    files: Vec<RelativePath>,
    #[serde(default)]
    exclude: Vec<DataPath>,
    #[serde(default)]
    libraries: Vec<Spanned<String>>,
    #[serde(default)]
    packages: BTreeSet<DebianName>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawDebian {
    suite: DebianName,
    packages: BTreeSet<DebianName>,
    #[serde(default)]
    whole: bool,
    #[serde(default)]
    without: BTreeSet<DebianName>,
}

/// The checked name of a Debian package or suite. apt would read other text as a pattern or a
/// setting.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct DebianName(pub String);

impl TryFrom<String> for DebianName {
    type Error = InvalidValue;

    fn try_from(text: String) -> Result<Self, InvalidValue> {
        let name = text.trim();
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        let is_valid =
            name.starts_with(is_plain) && name.chars().all(|c| is_plain(c) || "+-.".contains(c));
        (is_valid && !name.ends_with('-'))
            .then(|| Self(name.into()))
            .ok_or_else(|| InvalidValue::new(name, "a Debian name, such as poppler-utils"))
    }
}

/// The checkout in which stock libraries are looked for, and the libraries that led to this build.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub checkout: &'a Path,
    pub users: &'a [PathBuf],
}

impl Method {
    /// Returns whether its files come built, and so are pinned for one architecture.
    pub fn is_prebuilt(&self) -> bool {
        matches!(self, Self::Debian(_) | Self::Oci(_))
    }

    /// Returns whether the image holds every file that it may, and not only those that are declared.
    pub fn takes_every_file(&self) -> bool {
        matches!(self, Self::Oci(_) | Self::Debian(DebianRequest { whole: true, .. }))
    }
}

impl Build {
    pub(super) fn resolve(
        file: &TomlFile,
        lock_name: &str,
        sources: Vec<Spanned<Source>>,
        raw: Spanned<RawBuild>,
        context: Context<'_>,
    ) -> Result<Self> {
        let span = raw.span();
        let RawBuild { script, cargo, debian, oci, pypi, npm, files, exclude, libraries, packages } =
            raw.into_inner();
        let names = |names: BTreeSet<DebianName>| names.into_iter().map(|name| name.0).collect();
        let method = match (script, cargo, debian, oci) {
            (Some(script), None, None, None) => Method::Script(script),
            (None, Some(folder), None, None) => Method::Cargo(folder),
            (None, None, Some(RawDebian { suite, packages, whole, without }), None)
                if !packages.is_empty() =>
            {
                Method::Debian(DebianRequest {
                    suite: suite.0,
                    packages: names(packages),
                    alone: false,
                    whole,
                    without: names(without),
                })
            }
            (None, None, None, Some(source)) => Method::Oci(source),
            _ => bail!(file.error_at(
                span,
                "give exactly one of `script`, `cargo`, `debian` and `oci`, and no empty list"
            )),
        };
        let is_whole_debian = matches!(&method, Method::Debian(request) if request.whole);
        if (pypi.is_some() || npm.is_some()) && !is_whole_debian {
            bail!(file.error_at(
                span,
                "`pypi` and `npm` need their interpreter from `debian`, with `whole = true`"
            ));
        }
        if pypi.iter().any(PackageRequest::is_empty) || npm.iter().any(PackageRequest::is_empty) {
            bail!(file.error_at(span, "`pypi` and `npm` each need `packages` or a `file`"));
        }
        if (!files.is_empty() || !exclude.is_empty()) && !method.takes_every_file() {
            bail!(file.error_at(
                span,
                "only `oci`, and `debian` with `whole = true`, take `files` and `exclude`"
            ));
        }
        if !matches!(method, Method::Script(_)) && (!libraries.is_empty() || !packages.is_empty()) {
            bail!(file.error_at(span, "only a `script` takes `libraries` and `packages`"));
        }
        check_sources(file, &sources, &method)?;

        let path = std::path::absolute(&file.path)?;
        let folder = path.parent().unwrap_or(&path).to_owned();
        let libraries = libraries.iter().map(|name| Library::find(file, &folder, name, context));
        let build = Self {
            method,
            libraries: libraries.collect::<Result<_>>()?,
            lock_path: folder.join(lock_name),
            folder,
            sources: sources.into_iter().map(Spanned::into_inner).collect(),
            packages: names(packages),
            pypi,
            npm,
            files,
            exclude,
        };
        // Provenance and the SBOM go by name, so one of two would be hidden.
        let libraries = build.all_libraries();
        let all = libraries.iter().flat_map(|library| &library.build.sources).chain(&build.sources);
        let mut seen = BTreeSet::from(["linux", "musl", "wasi-libc"]);
        if let Some(source) = all.into_iter().find(|source| !seen.insert(source.name.as_str())) {
            bail!(file.error_at(
                span,
                format!("two sources in this build are named {}; rename one", source.name)
            ));
        }
        Ok(build)
    }

    /// Returns the request that a lock's Debian pins must have been resolved from.
    pub fn debian_request(&self) -> String {
        match &self.method {
            Method::Debian(request) => request.summary(),
            _ => Vec::from_iter(self.packages.iter().map(String::as_str)).join(" "),
        }
    }

    /// Returns every library below this build, once, and each after those that it needs.
    pub fn all_libraries(&self) -> Vec<&Library> {
        let mut all = Vec::<&Library>::new();
        for library in &self.libraries {
            for needed in library.build.all_libraries().into_iter().chain([library]) {
                if all.iter().all(|known| known.build.folder != needed.build.folder) {
                    all.push(needed);
                }
            }
        }
        all
    }
}

fn check_sources(file: &TomlFile, sources: &[Spanned<Source>], method: &Method) -> Result<()> {
    for (index, source) in sources.iter().enumerate() {
        let Source { name, debian, .. } = source.get_ref();
        let problem = match method {
            _ if let Some(problem) = source.get_ref().problem() => problem,
            _ if sources[..index].iter().any(|earlier| earlier.get_ref().name == *name) => {
                "is named twice"
            }
            Method::Cargo(package) if package.as_str() != name.as_str() => {
                "would not be used: a Cargo build takes only the source that `cargo` names"
            }
            Method::Cargo(_) if debian.is_some() => {
                "needs `locations`, since Debian removes a Cargo.lock"
            }
            Method::Debian(_) => "would not be used: Debian's packages come built",
            Method::Oci(_) => "would not be used: a container image comes built",
            _ => continue,
        };
        bail!(file.error_at(source.span(), format!("the source {name} {problem}")));
    }
    Ok(())
}

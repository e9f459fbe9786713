//! The packages in an image, read from its signed statements.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use packageurl::PackageUrl;

use super::order::{Order, is_debian_version};
use super::range::{ComponentRange, Verdict};
use super::subject::{Cpe, NATIVE_PURL_TYPES, registry_name};
use super::{debian, names};
use crate::manifest::Tool;
use crate::statement::sbom::Component;
use crate::statement::{Predicate, Provenance};
use crate::text::excerpt;

/// The names of the SBOM properties that say what else a component is called.
pub mod property {
    /// What upstream calls a component that is listed under Debian's name.
    pub const UPSTREAM_NAME: &str = "ampoule:upstream-name";
    /// The upstream release, where that is not the one inside the component's Debian version.
    pub const UPSTREAM_VERSION: &str = "ampoule:upstream-version";
    /// Debian's source package for a component that is listed under upstream's name.
    pub const DEBIAN_SOURCE: &str = "ampoule:debian-source";
    /// The binary packages that Debian makes of a source package, separated by spaces.
    pub const DEBIAN_BINARIES: &str = "ampoule:debian-binaries";
    /// The `bom-ref` of the component that this one repeats under its source package's name.
    pub const SOURCE_OF: &str = "ampoule:source-of";
}

/// What an image holds, according to its manifest and to the statements that trusted parties signed.
#[derive(Debug, Clone)]
pub struct Inventory {
    packages: Vec<Package>,
    has_sbom: bool,
}

/// A library, program or kernel in an image, or the image's tool itself.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Package {
    name: String,
    version: Option<String>,
    purl: Option<String>,
    pub(super) ecosystem: Ecosystem,
    /// Every name that it goes by, in lower case.
    pub(super) names: BTreeSet<String>,
    /// Each is `vendor:product`.
    pub(super) cpes: BTreeSet<String>,
    /// Its purl's type, and its name as that registry compares names.
    pub(super) registry_name: Option<(String, String)>,
    source_name: Option<String>,
    /// Set for a Debian binary package whose source package has another version.
    source_version: Option<String>,
    /// Set for a Debian package whose patches were applied to another release than its own.
    upstream_version: Option<String>,
    /// How Debian spells an upstream release's version, if the tarball came from its pool.
    version_in_pool: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ecosystem {
    /// The image as a whole, under the name and version that its recipe gave it.
    Image,
    /// Built from a release as upstream made it.
    Upstream,
    /// With the release's number, where the SBOM states it.
    Debian { release: Option<String> },
    /// With the type of its purl.
    Registry(String),
}

/// A package that a range covers, or may cover.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Finding<'a> {
    pub package: &'a Package,
    /// Why its version could not be compared with the range, if it could not.
    pub doubt: Option<&'static str>,
}

impl Inventory {
    pub(crate) fn new<'a>(
        tool: &Tool,
        statements: impl Iterator<Item = &'a Predicate> + Clone,
    ) -> Self {
        let locations = pool_locations(statements.clone());
        let mut packages =
            BTreeSet::from([Package::image(tool.name.as_str(), Some(tool.version.as_str()))]);
        let mut has_sbom = false;
        for statement in statements {
            let Predicate::Sbom(sbom) = statement else { continue };
            has_sbom = true;
            let all = sbom.all_components();
            let (itself, components) = all.split_at(sbom.metadata.component.iter().len());
            let itself = itself.iter();
            packages
                .extend(itself.map(|image| Package::image(&image.name, image.version.as_deref())));

            let originals: BTreeSet<_> = components
                .iter()
                .filter(|component| component.property(property::SOURCE_OF).is_none())
                .map(|component| component.reference.as_str())
                .collect();
            let is_repeat = |component: &Component| {
                component.property(property::SOURCE_OF).is_some_and(|of| originals.contains(of))
            };
            let distinct = components.iter().filter(|component| !is_repeat(component));
            packages.extend(distinct.map(|component| Package::of(component, &locations)));
        }
        // The first WebAssembly images do not list the copy of musl that their C library holds.
        if packages
            .iter()
            .any(|package| package.purl() == Some("pkg:generic/wasi-libc@0.0.20241209"))
        {
            let musl = Component {
                name: "musl".into(),
                version: Some("1.2.3".into()),
                ..Component::default()
            };
            packages.insert(Package::of(&musl, &[]));
        }
        Self { packages: packages.into_iter().collect(), has_sbom }
    }

    /// Without an SBOM, an inventory knows of the tool alone.
    pub fn has_sbom(&self) -> bool {
        self.has_sbom
    }

    /// Every package, in order of name.
    pub fn packages(&self) -> &[Package] {
        &self.packages
    }

    /// The packages that are in `range`, and those that cannot be shown to be outside it.
    pub fn findings(&self, range: &ComponentRange) -> Vec<Finding<'_>> {
        let mut named: Vec<_> =
            self.packages.iter().filter(|package| range.names(package)).collect();
        // The tool's own version shows no patch level, so a Debian package of that release speaks for it.
        let is_debians =
            |package: &&&Package| matches!(package.ecosystem, Ecosystem::Debian { .. });
        let patched = named.iter().filter(is_debians).filter(|_| range.has_debian_bound());
        let releases: Vec<_> =
            patched.filter_map(|package| package.version()).map(debian::upstream_version).collect();
        named.retain(|package| {
            let is_spoken_for =
                |version| releases.iter().any(|release| release.starts_with(version));
            !(package.is_image() && package.version().is_some_and(is_spoken_for))
        });
        named.sort_by_key(|package| package.is_image());
        let finding = |package| match range.judge(package) {
            Verdict::Outside => None,
            Verdict::Inside => Some(Finding { package, doubt: None }),
            Verdict::Doubtful(reason) => Some(Finding { package, doubt: Some(reason) }),
        };
        named.into_iter().filter_map(finding).collect()
    }
}

/// Where in Debian's pool each input was, by its name, according to each provenance. The first
/// SBOMs name no source package, but provenance has always given these places.
fn pool_locations<'a>(statements: impl Iterator<Item = &'a Predicate>) -> Vec<Locations<'a>> {
    let of_build = |provenance: &'a Provenance| {
        // The last one stays, so they are reversed: an image's own inputs precede the compilers.
        let inputs = provenance.build_definition.resolved_dependencies.iter().rev();
        let in_pool = inputs.filter(|input| debian::source_of_location(&input.uri).is_some());
        in_pool.map(|input| (&*input.name, &*input.uri)).collect()
    };
    let builds = statements.filter_map(|statement| match statement {
        Predicate::Provenance(provenance) => Some(of_build(provenance)),
        _ => None,
    });
    builds.collect()
}

type Locations<'a> = BTreeMap<&'a str, &'a str>;

impl Package {
    fn image(name: &str, version: Option<&str>) -> Self {
        Self {
            name: name.into(),
            version: version.map(String::from),
            purl: None,
            ecosystem: Ecosystem::Image,
            names: [name.to_lowercase()].into(),
            cpes: BTreeSet::new(),
            source_name: None,
            source_version: None,
            upstream_version: None,
            version_in_pool: None,
            registry_name: None,
        }
    }

    fn of(component: &Component, locations: &[Locations<'_>]) -> Self {
        let purl = component.purl.as_deref().and_then(|text| PackageUrl::from_str(text).ok());
        let qualifier = |key| purl.as_ref()?.qualifiers().get(key).map(|value| &**value);
        let ecosystem = match &purl {
            Some(purl) if purl.ty() == "deb" => Ecosystem::Debian {
                release: qualifier("distro").and_then(debian::release_number).map(String::from),
            },
            Some(purl) if !NATIVE_PURL_TYPES.contains(&purl.ty()) => {
                Ecosystem::Registry(purl.ty().into())
            }
            _ => Ecosystem::Upstream,
        };
        let cpe = component.cpe.as_deref().and_then(Cpe::parse);
        let mut package = Self {
            purl: component.purl.clone(),
            ecosystem,
            registry_name: purl.as_ref().map(|purl| (purl.ty().into(), registry_name(purl))),
            upstream_version: component.property(property::UPSTREAM_VERSION).map(String::from),
            cpes: cpe.iter().map(|cpe| format!("{}:{}", cpe.vendor, cpe.product)).collect(),
            ..Self::image(&component.name, component.version.as_deref())
        };
        package.names.extend(purl.iter().map(|purl| purl.name().to_lowercase()));
        if matches!(package.ecosystem, Ecosystem::Registry(_)) {
            return package;
        }

        // The qualifier is `NAME`, or `NAME@VERSION` where the source has another version.
        let mut upstream = qualifier("upstream").into_iter().flat_map(|text| text.splitn(2, '@'));
        let stated = upstream.next().or(component.property(property::DEBIAN_SOURCE));
        package.source_version = upstream.next().map(String::from);
        let own = (qualifier("arch") == Some("source")).then_some(component.name.as_str());
        let places =
            locations.iter().filter_map(|build| build.get(component.name.as_str()).copied());
        // Parties that disagree on the spelling leave the SBOM's own version to decide.
        let spellings: BTreeSet<_> =
            places.clone().filter_map(debian::release_of_location).collect();
        package.version_in_pool = spellings.first().filter(|_| spellings.len() == 1).cloned();
        let in_pool = places.filter_map(debian::source_of_location);
        let source_names: Vec<_> = stated.into_iter().chain(own).chain(in_pool).collect();
        package.source_name = source_names.first().map(|&name| name.into());

        let listed =
            [property::UPSTREAM_NAME, property::DEBIAN_BINARIES].map(|key| component.property(key));
        let listed = listed.into_iter().flatten().flat_map(str::split_whitespace).map(String::from);
        let guessed = source_names.into_iter().flat_map(names::upstream_names_of);
        package.names.extend(listed.chain(guessed).map(|name| name.to_lowercase()));
        names::add_synonyms(&mut package.names, &mut package.cpes);
        package
    }

    /// The name that the SBOM gives it. It is the signer's text, and is not escaped.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The version that the SBOM gives it, which for a Debian package is the whole Debian version.
    pub fn version(&self) -> Option<&str> {
        self.version.as_deref()
    }

    /// Its package URL, if the SBOM gives one.
    pub fn purl(&self) -> Option<&str> {
        self.purl.as_deref()
    }

    /// The Debian source package that it comes from or corresponds to, if one is known.
    pub fn debian_source(&self) -> Option<&str> {
        self.source_name.as_deref()
    }

    /// Whether this stands for the image's tool as a whole, and not for something inside it.
    pub fn is_image(&self) -> bool {
        self.ecosystem == Ecosystem::Image
    }

    pub(super) fn order(&self) -> Order {
        match &self.ecosystem {
            Ecosystem::Image | Ecosystem::Upstream => Order::Upstream,
            Ecosystem::Debian { .. } => Order::Debian,
            Ecosystem::Registry(purl_type) => match purl_type.as_str() {
                "cargo" | "npm" => Order::Semver,
                "pypi" => Order::Pep440,
                _ => Order::Plain,
            },
        }
    }

    /// The version that is meant by a range which calls the package `name` and has this bound.
    pub(super) fn version_for(&self, name: &str, bound: &str) -> Option<&str> {
        let is_binary_name = self.name.eq_ignore_ascii_case(name);
        let other = match (&self.ecosystem, is_debian_version(bound)) {
            (Ecosystem::Debian { .. }, false) if self.upstream_version.is_some() => {
                &self.upstream_version
            }
            (Ecosystem::Debian { .. }, _) if !is_binary_name => &self.source_version,
            // Debian makes up a version for a project that has none, such as `0.0~git20241209`.
            (Ecosystem::Upstream, _) if bound.contains("~git") => &self.version_in_pool,
            _ => &None,
        };
        other.as_deref().or(self.version())
    }
}

/// The name and version, escaped for a terminal.
impl fmt::Display for Package {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let version = self.version().unwrap_or("of no stated version");
        f.write_str(&excerpt(format!("{} {version}", self.name)))
    }
}

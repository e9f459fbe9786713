//! The packages in an image, read from its signed statements.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use packageurl::PackageUrl;

use super::order::Order;
use super::range::{ComponentRange, Verdict};
use super::subject::{Cpe, registry_name};
use super::{debian, names};
use crate::manifest::Tool;
use crate::statement::Predicate;
use crate::statement::sbom::Component;
use crate::text::excerpt;

/// The names of the SBOM properties that say what else a component is called.
pub mod property {
    /// What upstream calls a component that is listed under Debian's name.
    pub const UPSTREAM_NAME: &str = "ampoule:upstream-name";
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
    source_name: Option<String>,
    /// Set for a Debian binary package whose source package has another version.
    source_version: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ecosystem {
    /// The image as a whole, under the name and version that its recipe gave it.
    Image,
    /// Built from a release as upstream made it.
    Upstream,
    /// With the release's number, where the SBOM states it.
    Debian {
        release: Option<String>,
    },
    Registry {
        purl_type: String,
        name: String,
    },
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
        let sources = debian_sources(statements.clone());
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
            packages.extend(distinct.map(|component| Package::of(component, &sources)));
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
        // The tool's own version shows no patch level, so a package of its name speaks for it.
        if named.iter().any(|package| !package.is_image()) && range.has_debian_bound() {
            named.retain(|package| !package.is_image());
        }
        named.sort_by_key(|package| package.is_image());
        let finding = |package| match range.judge(package) {
            Verdict::Outside => None,
            Verdict::Inside => Some(Finding { package, doubt: None }),
            Verdict::Doubtful(reason) => Some(Finding { package, doubt: Some(reason) }),
        };
        named.into_iter().filter_map(finding).collect()
    }
}

/// Source package names by the name of the input. The first SBOMs do not state them, but
/// provenance has always given each input's place in Debian's pool.
fn debian_sources<'a>(statements: impl Iterator<Item = &'a Predicate>) -> Sources<'a> {
    let mut sources = Sources::new();
    for statement in statements {
        let Predicate::Provenance(provenance) = statement else { continue };
        for input in &provenance.build_definition.resolved_dependencies {
            if let Some(source) = debian::source_of_location(&input.uri) {
                sources.entry(&input.name).or_default().insert(source);
            }
        }
    }
    sources
}

type Sources<'a> = BTreeMap<&'a str, BTreeSet<&'a str>>;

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
        }
    }

    fn of(component: &Component, sources: &Sources<'_>) -> Self {
        let purl = component.purl.as_deref().and_then(|text| PackageUrl::from_str(text).ok());
        let qualifier = |key| purl.as_ref()?.qualifiers().get(key).map(|value| &**value);
        let ecosystem = match &purl {
            Some(purl) if purl.ty() == "deb" => Ecosystem::Debian {
                release: qualifier("distro").and_then(debian::release_number).map(String::from),
            },
            Some(purl) if purl.ty() != "generic" => {
                Ecosystem::Registry { purl_type: purl.ty().into(), name: registry_name(purl) }
            }
            _ => Ecosystem::Upstream,
        };
        let cpe = component.cpe.as_deref().and_then(Cpe::parse);
        let mut package = Self {
            purl: component.purl.clone(),
            ecosystem,
            cpes: cpe.iter().map(|cpe| format!("{}:{}", cpe.vendor, cpe.product)).collect(),
            ..Self::image(&component.name, component.version.as_deref())
        };
        package.names.extend(purl.iter().map(|purl| purl.name().to_lowercase()));
        if matches!(package.ecosystem, Ecosystem::Registry { .. }) {
            return package;
        }

        // The qualifier is `NAME`, or `NAME@VERSION` where the source has another version.
        let mut upstream = qualifier("upstream").into_iter().flat_map(|text| text.splitn(2, '@'));
        let stated = upstream.next().or(component.property(property::DEBIAN_SOURCE));
        package.source_version = upstream.next().map(String::from);
        let own = (qualifier("arch") == Some("source")).then_some(component.name.as_str());
        let in_pool = sources.get(component.name.as_str()).into_iter().flatten().copied();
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
            Ecosystem::Registry { purl_type, .. } => match purl_type.as_str() {
                "cargo" | "npm" => Order::Semver,
                "pypi" => Order::Pep440,
                _ => Order::Plain,
            },
        }
    }

    /// An advisory that names anything but the binary package speaks of the source's version.
    pub(super) fn version_known_as(&self, name: &str) -> Option<&str> {
        let of_source = self.source_version.as_deref();
        of_source.filter(|_| !self.name.eq_ignore_ascii_case(name)).or(self.version())
    }
}

/// The name and version, escaped for a terminal.
impl fmt::Display for Package {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let version = self.version().unwrap_or("of no stated version");
        f.write_str(&excerpt(format!("{} {version}", self.name)))
    }
}

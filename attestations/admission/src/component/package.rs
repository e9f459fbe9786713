//! One package in an image, under every name that an advisory might use for it.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use ampoule_base::text::excerpt;
use packageurl::PackageUrl;

use super::selector::{Cpe, NATIVE_PURL_TYPES, PackageSelector, normalised, registry_name};
use super::version_order::{VersionOrder, is_debian_version};
use super::{debian, names};
use crate::AdvisoryId;
use crate::statement::sbom::Component;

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

/// A library, program or kernel in an image, or the image's tool itself.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Package {
    name: String,
    version: Option<String>,
    purl: Option<String>,
    /// The purl under which the SBOM repeats it, as a Debian source package.
    pub(super) source_purl: Option<String>,
    pub(super) ecosystem: Ecosystem,
    /// Every name that it goes by, in lower case.
    pub(super) names: BTreeSet<String>,
    /// Its CPEs, each as `vendor:product`.
    pub(super) cpes: BTreeSet<String>,
    /// Its purl's type, and its name as that registry compares names.
    pub(super) registry_name: Option<(String, String)>,
    /// The name of its Debian source package, if one is known.
    source_name: Option<String>,
    /// The version of a Debian binary package's source package, if that differs from its own.
    source_version: Option<String>,
    /// The release that a Debian package's patches were applied to, if that is not its own.
    upstream_version: Option<String>,
    /// How Debian spells an upstream release's version, if the tarball came from its pool.
    version_in_pool: Option<String>,
    /// The advisories that its patches fix, each with the last patch that does.
    patched: BTreeMap<AdvisoryId, Patch>,
}

/// A patch that was applied to a package.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Patch {
    /// Its file's name, escaped for a terminal.
    pub name: String,
    /// Whether it is Debian's series of patches, and not one of the recipe's own.
    pub is_debians: bool,
}

/// Where a package comes from, which decides how its names and versions are read.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ecosystem {
    /// The image as a whole, under the name and version that its recipe gave it.
    Image,
    /// The distribution whose advisories apply, which is not itself in the image.
    Distribution,
    /// A package that was built from a release as upstream made it.
    Upstream,
    /// A Debian package, with the number of Debian's release where the SBOM states it.
    Debian { release: Option<String> },
    /// A package from any other registry, with the type of its purl.
    Registry(String),
}

/// Where in Debian's pool each input of one build was, by the input's name.
pub(super) type Locations<'a> = BTreeMap<&'a str, &'a str>;

impl Package {
    /// Describes the image as a whole, under its tool's name and version.
    pub(super) fn image(name: &str, version: Option<&str>) -> Self {
        Self {
            name: name.into(),
            version: version.map(String::from),
            purl: None,
            source_purl: None,
            ecosystem: Ecosystem::Image,
            names: [name.to_lowercase()].into(),
            cpes: BTreeSet::new(),
            source_name: None,
            source_version: None,
            upstream_version: None,
            version_in_pool: None,
            registry_name: None,
            patched: BTreeMap::new(),
        }
    }

    /// Describes an SBOM's component, under every name that it, `locations` and the table of
    /// synonyms give it.
    pub(super) fn of(component: &Component, locations: &[Locations<'_>]) -> Self {
        let purl = component.purl.as_deref().and_then(|text| PackageUrl::from_str(text).ok());
        let qualifier = |key| purl.as_ref()?.qualifiers().get(key).map(|value| &**value);
        let ecosystem = match &purl {
            Some(purl) if purl.ty() == "deb" => Ecosystem::Debian {
                release: qualifier("distro").and_then(debian::release_number).map(String::from),
            },
            Some(purl) if !NATIVE_PURL_TYPES.contains(&purl.ty()) => {
                Ecosystem::Registry(purl.ty().into())
            }
            None if component.kind == "operating-system" && component.name == "debian" => {
                Ecosystem::Distribution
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
            patched: patched_advisories(component),
            ..Self::image(&component.name, component.version.as_deref())
        };
        package.names.extend(purl.iter().map(|purl| purl.name().to_lowercase()));
        if package.is_of_another_distribution() {
            // The qualifier is the source package's name, or for RPM `NAME-VERSION-RELEASE.src.rpm`.
            let source = qualifier("upstream").and_then(|text| match text.ends_with(".rpm") {
                true => text.rsplitn(3, '-').nth(2),
                false => Some(text),
            });
            package.names.extend(source.map(str::to_lowercase));
            names::add_synonyms(&mut package.names, &mut package.cpes);
        }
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

    /// Returns the name that the SBOM gives it. It is the signer's text, and is not escaped.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the version that the SBOM gives it. A Debian package has its whole Debian version.
    pub fn version(&self) -> Option<&str> {
        self.version.as_deref()
    }

    /// Returns its package URL, if the SBOM gives one.
    pub fn purl(&self) -> Option<&str> {
        self.purl.as_deref()
    }

    /// Returns the purl under which the SBOM repeats it for other scanners, if it does.
    pub fn source_purl(&self) -> Option<&str> {
        self.source_purl.as_deref()
    }

    /// Returns the Debian source package that it comes from or corresponds to, if one is known.
    pub fn debian_source(&self) -> Option<&str> {
        self.source_name.as_deref()
    }

    /// Returns whether this stands for the image's tool as a whole, and not for something in it.
    pub fn is_image(&self) -> bool {
        self.ecosystem == Ecosystem::Image
    }

    /// Returns whether this is code in the image, and not the image itself or its distribution.
    pub fn is_code(&self) -> bool {
        !matches!(self.ecosystem, Ecosystem::Image | Ecosystem::Distribution)
    }

    /// Returns the type of its purl, such as `cargo`, if it comes from a language's registry.
    pub fn registry(&self) -> Option<&str> {
        match &self.ecosystem {
            Ecosystem::Registry(purl_type) => Some(purl_type),
            _ => None,
        }
    }

    /// Returns whether it is a package of a container image's distribution, and not in Debian's format.
    fn is_of_another_distribution(&self) -> bool {
        matches!(self.registry(), Some("apk" | "rpm" | "alpm"))
    }

    /// Returns whether it is a Debian package, with Debian's patches.
    pub fn is_debian(&self) -> bool {
        matches!(self.ecosystem, Ecosystem::Debian { .. })
    }

    /// Returns the number of a Debian package's release, if its purl or its version gives one.
    pub fn debian_release(&self) -> Option<&str> {
        let Ecosystem::Debian { release } = &self.ecosystem else { return None };
        release.as_deref().or_else(|| debian::release_of_update(self.version()?))
    }

    /// Returns a patch of this package's that fixes the advisory `id`.
    pub fn patch_for(&self, id: &AdvisoryId) -> Option<&Patch> {
        self.patched.get(id)
    }

    /// Compares its version with `bound`, from an advisory that calls the package `name`. The error
    /// says why the two cannot be compared.
    pub fn compare(&self, name: &str, bound: &str) -> Result<Ordering, &'static str> {
        let version = self.version_for(name, bound).ok_or("it states no version")?;
        let ordering = self.version_order().position(version, bound).ordering()?;
        // Debian's patches bring an older release none of what upstream has fixed since.
        let lacks_upstream_fixes = |release: &String| {
            let of_release = VersionOrder::Upstream.position(release, bound).ordering();
            ordering.is_ge() && !of_release.is_ok_and(Ordering::is_ge)
        };
        match self.upstream_version.as_ref().is_some_and(lacks_upstream_fixes) {
            true => Err("it is an older release, which has only the patches of this version"),
            false => Ok(ordering),
        }
    }

    /// Compares two bounds from an advisory about this package, if they can be compared.
    pub fn compare_bounds(&self, left: &str, right: &str) -> Option<Ordering> {
        let is_debian = self.registry().is_none() && is_debian_version(left);
        let order = if is_debian { VersionOrder::Debian } else { self.version_order() };
        order.position(left, right).ordering().ok()
    }

    /// Returns whether `selector` means this package, whatever its version.
    pub(super) fn is_named_by(&self, selector: &PackageSelector) -> bool {
        let in_registry = self.registry_name.as_ref();
        match (selector, &self.ecosystem) {
            (PackageSelector::Name(name), _) => {
                self.names.contains(name)
                    || in_registry
                        .is_some_and(|(purl_type, own)| normalised(purl_type, name) == *own)
            }
            (PackageSelector::Registry { purl_type, name }, _) => {
                in_registry.is_some_and(|(own_type, own)| (purl_type, name) == (own_type, own))
            }
            (PackageSelector::Native { .. }, Ecosystem::Registry(_))
                if !self.is_of_another_distribution() =>
            {
                false
            }
            (
                PackageSelector::Native { debian_release: Some(wanted), .. },
                Ecosystem::Debian { release: Some(own) },
            ) if wanted != own => false,
            (PackageSelector::Native { name, .. }, _) => self.names.contains(name),
            (PackageSelector::Cpe { vendor, product }, _) => {
                let ending = format!(":{product}");
                let mut vendors =
                    self.cpes.iter().filter_map(|cpe| cpe.strip_suffix(&ending)).peekable();
                // Where no vendor is known for the product, its name alone decides.
                match vendors.peek() {
                    Some(_) => vendors.any(|known| vendor == known || vendor == "*"),
                    None => {
                        self.names.contains(product)
                            || self.names.contains(&product.replace('_', "-"))
                    }
                }
            }
        }
    }

    pub(super) fn version_order(&self) -> VersionOrder {
        match &self.ecosystem {
            Ecosystem::Image | Ecosystem::Distribution | Ecosystem::Upstream => {
                VersionOrder::Upstream
            }
            Ecosystem::Debian { .. } => VersionOrder::Debian,
            _ if self.is_of_another_distribution() => VersionOrder::Revised,
            Ecosystem::Registry(purl_type) => match purl_type.as_str() {
                "cargo" | "npm" => VersionOrder::Semver,
                "pypi" => VersionOrder::Pep440,
                _ => VersionOrder::Plain,
            },
        }
    }

    /// Returns the version to compare with `bound`, for a range that calls the package `name`.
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

/// Returns the advisories that the patches in a component's pedigree resolve, or have in their
/// file names, which is all that the earliest SBOMs give.
fn patched_advisories(component: &Component) -> BTreeMap<AdvisoryId, Patch> {
    let mut patched = BTreeMap::new();
    let patches = component.pedigree.as_ref().and_then(|pedigree| pedigree["patches"].as_array());
    for patch in patches.into_iter().flatten() {
        let url = patch["diff"]["url"].as_str().unwrap_or_default();
        let name = url.split('#').next().unwrap_or_default();
        let resolved = patch["resolves"].as_array().into_iter().flatten();
        let resolved = resolved.filter_map(|issue| issue["id"].as_str()?.parse().ok());
        let patch = Patch { name: excerpt(name), is_debians: patch["type"] == "backport" };
        patched.extend(resolved.chain(AdvisoryId::all_in(name)).map(|id| (id, patch.clone())));
    }
    patched
}

/// Shows the name and version, escaped for a terminal.
impl fmt::Display for Package {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let version = self.version().unwrap_or("of no stated version");
        f.write_str(&excerpt(format!("{} {version}", self.name)))
    }
}

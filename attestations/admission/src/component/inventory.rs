//! The packages in an image, read from its signed statements.

use std::collections::{BTreeMap, BTreeSet};

use super::debian;
use super::package::{Ecosystem, Locations, Package, property};
use super::range::{ComponentRange, Membership};
use crate::manifest::Tool;
use crate::statement::sbom::Component;
use crate::statement::{Predicate, Provenance};

/// What an image holds, according to its manifest and to the statements of trusted parties.
#[derive(Debug, Clone)]
pub struct Inventory {
    packages: Vec<Package>,
    has_sbom: bool,
}

/// A package that a range covers, or may cover.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Finding<'a> {
    /// The package that the range names.
    pub package: &'a Package,
    /// Why its version could not be compared with the range, if it could not.
    pub doubt: Option<&'static str>,
}

impl Inventory {
    /// Lists the tool itself, and the components of every SBOM among `statements`. It is for the
    /// caller to have verified them.
    pub fn new<'a>(tool: &Tool, statements: impl Iterator<Item = &'a Predicate> + Clone) -> Self {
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
            let source_purls: BTreeMap<_, _> = components
                .iter()
                .filter_map(|repeat| repeat.property(property::SOURCE_OF).zip(repeat.purl.as_ref()))
                .collect();
            packages.extend(distinct.map(|component| {
                let mut package = Package::of(component, &locations);
                package.source_purl = source_purls.get(&*component.reference).copied().cloned();
                package
            }));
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

    /// Returns whether a trusted party signed an SBOM. Without one, only the tool itself is listed.
    pub fn has_sbom(&self) -> bool {
        self.has_sbom
    }

    /// Returns every package, in order of name.
    pub fn packages(&self) -> &[Package] {
        &self.packages
    }

    /// Returns the packages that are in `range`, and those that cannot be shown to be outside it.
    pub fn findings(&self, range: &ComponentRange) -> Vec<Finding<'_>> {
        let mut named: Vec<_> =
            self.packages.iter().filter(|package| range.names(package)).collect();
        // The tool's own version shows no patch level. Against a Debian bound, a Debian package of
        // the same release is therefore compared in its place.
        let is_debian = |package: &&&Package| matches!(package.ecosystem, Ecosystem::Debian { .. });
        let patched = named.iter().filter(is_debian).filter(|_| range.has_debian_bound());
        let releases: Vec<_> =
            patched.filter_map(|package| package.version()).map(debian::upstream_version).collect();
        named.retain(|package| {
            let has_debian_package =
                |version| releases.iter().any(|release| release.starts_with(version));
            !(package.is_image() && package.version().is_some_and(has_debian_package))
        });
        named.sort_by_key(|package| package.is_image());
        let finding = |package| match range.membership_of(package) {
            Membership::Outside => None,
            Membership::Inside => Some(Finding { package, doubt: None }),
            Membership::Doubtful(reason) => Some(Finding { package, doubt: Some(reason) }),
        };
        named.into_iter().filter_map(finding).collect()
    }
}

/// Returns, for each provenance, where each input was in Debian's pool. The earliest SBOMs name no
/// source package, but every provenance gives these places.
fn pool_locations<'a>(statements: impl Iterator<Item = &'a Predicate>) -> Vec<Locations<'a>> {
    let of_build = |provenance: &'a Provenance| {
        // The map keeps the last input of each name. Reversing them makes the image's own inputs
        // win, since those precede the compilers.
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

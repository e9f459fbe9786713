//! Makes components under Debian's names. Debian's advisories are keyed by source package, and each
//! scanner looks for that in another place.

use ampoule_admission::component::debian::release_number;
use ampoule_admission::component::property;
use ampoule_admission::statement::sbom::Component;
use ampoule_base::{Architecture, Digest};
use anyhow::Result;
use packageurl::PackageUrl;

use super::component::{with_property, with_purl};
use crate::cache::Cache;
use crate::image::prebuilt;
use crate::pins::{Pin, SourcePackagePin};

/// A Debian release, named by its number if it has one. Scanners do not all know the code names.
pub struct Distribution(String);

impl Distribution {
    pub fn of(suite: &str) -> Self {
        let name = if suite == "sid" { "unstable" } else { suite };
        Self(release_number(name).unwrap_or(name).into())
    }

    /// Returns the component that names the distribution. syft and trivy take the distribution from
    /// it, and never read it as a package.
    pub fn operating_system(&self) -> Component {
        Component {
            kind: "operating-system".into(),
            reference: "distribution".into(),
            name: "debian".into(),
            version: Some(self.0.clone()),
            description: Some("The distribution whose advisories apply".into()),
            ..Component::default()
        }
    }

    /// Returns the component of a binary package, after `finish` has amended it, and one for its
    /// source package if that has another name or version.
    pub fn binary_package(
        &self,
        cache: &Cache,
        pin: &Pin,
        architecture: Architecture,
        license: Option<&str>,
        finish: impl FnOnce(Component) -> Component,
    ) -> Result<Vec<Component>> {
        let control = prebuilt::describe(cache, pin)?;
        let source = &control.source;
        let source_version = control.source_version.to_string();
        let is_independent = |file: &str| file.ends_with("_all.deb");
        let is_for_all =
            pin.locations.iter().filter_map(|place| place.debian_file()).any(is_independent);
        let architecture = if is_for_all { "all" } else { architecture.debian_name() };
        let mut purl = self.purl(&pin.name, &pin.version, architecture)?;
        let upstream = match source_version == pin.version {
            true => source.clone(),
            false => format!("{source}@{source_version}"),
        };
        let differs = upstream != pin.name;
        if differs {
            purl.add_qualifier("upstream", upstream)?;
        }
        // grype reads that qualifier, trivy these properties, and osv-scanner only a purl's name.
        let package = with_purl(&purl, pin.digest, license);
        let package = with_property(package, "aquasecurity:trivy:SrcName", source);
        let package =
            finish(with_property(package, "aquasecurity:trivy:SrcVersion", &source_version));
        let repeat =
            differs.then(|| self.source_of(&package, source, &source_version)).transpose()?;
        Ok([package].into_iter().chain(repeat).collect())
    }

    /// Returns `release`, and a component for the Debian source package that follows it, since
    /// trivy and osv-scanner pass over a component that no ecosystem names.
    pub fn upstream_release(
        &self,
        release: Component,
        debian_name: Option<&str>,
    ) -> Result<Vec<Component>> {
        let Some(name) = debian_name else { return Ok(vec![release]) };
        let repeat =
            self.source_of(&release, name, release.version.as_deref().unwrap_or_default())?;
        Ok(vec![with_property(release, property::DEBIAN_SOURCE, name), repeat])
    }

    /// Returns a component that repeats `original` under the name of a Debian source package.
    fn source_of(&self, original: &Component, name: &str, version: &str) -> Result<Component> {
        let purl = self.purl(name, version, "source")?.to_string();
        let repeat = Component {
            kind: "library".into(),
            reference: purl.clone(),
            name: name.into(),
            version: Some(version.into()),
            description: Some(format!(
                "{} again, under the name of Debian's source package",
                original.name
            )),
            hashes: original.hashes.clone(),
            licenses: original.licenses.clone(),
            purl: Some(purl),
            ..Component::default()
        };
        Ok(with_property(repeat, property::SOURCE_OF, &original.reference))
    }

    fn purl<'a>(
        &self,
        name: &'a str,
        version: &'a str,
        architecture: &'a str,
    ) -> Result<PackageUrl<'a>> {
        let mut purl = PackageUrl::new("deb", name)?;
        purl.with_namespace("debian")?.with_version(version)?;
        purl.add_qualifier("arch", architecture)?
            .add_qualifier("distro", format!("debian-{}", self.0))?;
        Ok(purl)
    }
}

/// Returns the component of a source package that was compiled with its patches. `digest` is that
/// of upstream's tarball.
pub fn source_package(
    pin: &SourcePackagePin,
    upstream_name: &str,
    digest: Digest,
    license: Option<&str>,
) -> Result<Component> {
    let purl = Distribution::of(&pin.suite).purl(&pin.package, &pin.version, "source")?;
    let component =
        with_property(with_purl(&purl, digest, license), property::UPSTREAM_NAME, upstream_name);
    Ok(with_property(component, property::DEBIAN_BINARIES, &pin.binaries.join(" ")))
}

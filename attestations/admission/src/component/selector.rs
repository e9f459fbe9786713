//! The part of a range that says which package is meant: a name, a purl or a CPE.

use std::str::FromStr;

use packageurl::PackageUrl;

use super::debian;

/// These purl types name C libraries and programs, whose names do not depend on the type.
pub(super) const NATIVE_PURL_TYPES: [&str; 4] = ["generic", "github", "gitlab", "conan"];

/// The packages that a range is about. Every name in it is in lower case.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum PackageSelector {
    /// Any package that goes by this name.
    Name(String),
    /// A C library or a program, and not a crate of the same name.
    Native { name: String, debian_release: Option<String> },
    /// A package in a language's registry, or in another distribution.
    Registry { purl_type: String, name: String },
    /// The product that a CPE names. The vendor may be `*`.
    Cpe { vendor: String, product: String },
}

impl PackageSelector {
    /// Reads a name, a purl or a CPE. It also returns the version that a purl or a CPE holds.
    pub(super) fn parse(text: &str) -> Option<(Self, Option<String>)> {
        if !text.chars().all(|c| c.is_ascii_graphic()) {
            return None;
        }
        if text.starts_with("pkg:") {
            let purl = PackageUrl::from_str(text).ok()?;
            return Some((Self::of_purl(&purl), purl.version().map(String::from)));
        }
        if text.starts_with("cpe:") {
            let Cpe { vendor, product, version } = Cpe::parse(text)?;
            return Some((Self::Cpe { vendor, product }, version));
        }
        let is_word = |word: &str| {
            !word.is_empty()
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.+".contains(c))
        };
        // An npm package can be named `@scope/name`.
        let scoped = text.strip_prefix('@').and_then(|rest| rest.split_once('/'));
        let is_name = scoped.map_or(is_word(text), |(scope, name)| is_word(scope) && is_word(name));
        is_name.then(|| (Self::Name(text.to_lowercase()), None))
    }

    fn of_purl(purl: &PackageUrl<'_>) -> Self {
        let is_debian = purl.ty() == "deb" && purl.namespace().is_none_or(|name| name == "debian");
        if !is_debian && !NATIVE_PURL_TYPES.contains(&purl.ty()) {
            return Self::Registry { purl_type: purl.ty().into(), name: registry_name(purl) };
        }
        let release = purl.qualifiers().get("distro").and_then(|name| debian::release_number(name));
        Self::Native { name: purl.name().to_lowercase(), debian_release: release.map(String::from) }
    }

    /// Returns the name alone, without any type, release or vendor.
    pub(super) fn name(&self) -> &str {
        match self {
            Self::Name(name) | Self::Native { name, .. } | Self::Registry { name, .. } => name,
            Self::Cpe { product, .. } => product,
        }
    }
}

/// Returns a purl's namespace and name, spelled as its registry compares them.
pub(super) fn registry_name(purl: &PackageUrl<'_>) -> String {
    let namespace = purl.namespace().map(|name| format!("{name}/")).unwrap_or_default();
    normalised(purl.ty(), &(namespace + purl.name()))
}

/// Returns a name as the registry for `purl_type` compares names.
pub(super) fn normalised(purl_type: &str, name: &str) -> String {
    match purl_type {
        "pypi" => name.to_lowercase().replace(['_', '.'], "-"),
        "cargo" => name.to_lowercase().replace('_', "-"),
        _ => name.to_lowercase(),
    }
}

/// The fields of a CPE that identify a release.
pub(super) struct Cpe {
    pub vendor: String,
    pub product: String,
    version: Option<String>,
}

impl Cpe {
    /// Reads `cpe:2.3:a:VENDOR:PRODUCT:VERSION:…` or `cpe:/a:VENDOR:PRODUCT:VERSION`, in which the
    /// fields after the product may be left out, as advisories often do.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let fields = text.strip_prefix("cpe:2.3:").or(text.strip_prefix("cpe:/"))?;
        let fields = fields.to_lowercase().replace('\\', "");
        let fields: Vec<_> = fields.split(':').collect();
        let ["a" | "o" | "*", vendor, product, rest @ ..] = &fields[..] else { return None };
        let is_literal = |field: &str| !field.is_empty() && !field.contains(['*', '?']);
        if !is_literal(product) || !(is_literal(vendor) || *vendor == "*") {
            return None;
        }
        // The field after the version holds the rest of it, such as `rc1`.
        let stated = rest.iter().take(2).take_while(|field| !["", "*", "-"].contains(field));
        let version = stated.copied().collect::<Vec<_>>().join("_");
        Some(Self {
            vendor: (*vendor).into(),
            product: (*product).into(),
            version: (!version.is_empty()).then_some(version),
        })
    }
}

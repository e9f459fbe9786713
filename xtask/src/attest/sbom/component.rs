//! Fills in the fields that every component of an SBOM has.

use ampoule_admission::statement::sbom::{Component, Hash, License};
use ampoule_base::Digest;
use anyhow::Result;
use packageurl::PackageUrl;
use serde_json::{Value, json};

/// Returns a component whose purl has a type, a name and a version, and nothing else.
pub fn library(
    purl_type: &str,
    name: &str,
    version: &str,
    digest: Digest,
    license: Option<&str>,
) -> Result<Component> {
    let mut purl = PackageUrl::new(purl_type, name)?;
    purl.with_version(version)?;
    Ok(with_purl(&purl, digest, license))
}

/// Returns the component that `purl` identifies.
pub fn with_purl(purl: &PackageUrl<'_>, digest: Digest, license: Option<&str>) -> Component {
    Component {
        kind: "library".into(),
        reference: purl.to_string(),
        name: purl.name().into(),
        version: purl.version().map(String::from),
        hashes: hashes(digest),
        licenses: Vec::from_iter(license.map(|text| License { expression: text.trim().into() })),
        purl: Some(purl.to_string()),
        ..Component::default()
    }
}

pub fn with_property(mut component: Component, name: &str, value: &str) -> Component {
    if let Value::Array(properties) = component.properties.get_or_insert(json!([])) {
        properties.push(json!({ "name": name, "value": value }));
    }
    component
}

pub fn hashes(digest: Digest) -> Vec<Hash> {
    vec![Hash { alg: "SHA-256".into(), content: digest.hex() }]
}

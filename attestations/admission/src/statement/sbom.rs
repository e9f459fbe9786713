//! The part of CycloneDX 1.6 that Ampoule writes, and that a policy reads.

use serde::{Deserialize, Serialize};

/// A software bill of materials, which lists the components of an image.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sbom {
    /// The name of the format, which is `CycloneDX`.
    pub bom_format: String,
    /// The version of CycloneDX that the document follows.
    pub spec_version: String,
    /// What the document describes.
    #[serde(default)]
    pub metadata: Metadata,
    /// The top-level components. [`Self::all_components`] includes the nested ones.
    pub components: Vec<Component>,
    /// Which components depend on which.
    #[serde(default)]
    pub dependencies: Vec<Dependency>,
}

/// What an SBOM describes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Metadata {
    /// The image itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub component: Option<Component>,
}

/// One library, program or kernel in an SBOM.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Component {
    /// CycloneDX's type for the component, such as `library`.
    #[serde(rename = "type")]
    pub kind: String,
    /// The identifier by which the rest of the SBOM refers to it.
    #[serde(rename = "bom-ref")]
    pub reference: String,
    /// The component's name.
    pub name: String,
    /// Its version, if one is stated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// A short account of what it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// Its scope, which is `excluded` for what ran during the build and is not in the image.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<String>,
    /// Its digests.
    pub hashes: Vec<Hash>,
    /// Its licences.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub licenses: Vec<License>,
    /// Its package URL.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub purl: Option<String>,
    /// Its CPE, by which vulnerability databases name it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpe: Option<String>,
    /// The patches that were applied to it, in CycloneDX's own shape.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pedigree: Option<serde_json::Value>,
    /// A list of names and values, which [`Self::property`] reads.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub properties: Option<serde_json::Value>,
    /// The components that it contains, such as vendored libraries.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub components: Vec<Component>,
}

/// One digest of a component.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hash {
    /// The algorithm, such as `SHA-256`.
    pub alg: String,
    /// The digest in hex.
    pub content: String,
}

/// The licence of a component.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct License {
    /// An SPDX licence expression.
    pub expression: String,
}

/// The components that one component depends on.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Dependency {
    /// The `bom-ref` of the dependent component.
    #[serde(rename = "ref")]
    pub reference: String,
    /// The `bom-ref` of each component that it depends on.
    pub depends_on: Vec<String>,
}

impl Component {
    /// Returns the value of the first property called `name`.
    pub fn property(&self, name: &str) -> Option<&str> {
        let properties = self.properties.as_ref()?.as_array()?;
        properties.iter().find(|property| property["name"] == name)?["value"].as_str()
    }
}

impl Sbom {
    /// Returns the image itself, if it is listed, and then every component, however deeply nested.
    pub fn all_components(&self) -> Vec<&Component> {
        let mut all: Vec<_> = self.metadata.component.iter().chain(&self.components).collect();
        let mut visited = 0;
        while let Some(&component) = all.get(visited) {
            all.extend(&component.components);
            visited += 1;
        }
        all
    }
}

//! The part of CycloneDX 1.6 that Ampoule writes, and that a policy reads.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sbom {
    pub bom_format: String,
    pub spec_version: String,
    #[serde(default)]
    pub metadata: Metadata,
    pub components: Vec<Component>,
    #[serde(default)]
    pub dependencies: Vec<Dependency>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Metadata {
    /// The image itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub component: Option<Component>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Component {
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(rename = "bom-ref")]
    pub reference: String,
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// `excluded` for what ran during the build and is not in the image.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<String>,
    pub hashes: Vec<Hash>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub licenses: Vec<License>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub purl: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpe: Option<String>,
    /// Patches, in CycloneDX's own shape.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pedigree: Option<serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub properties: Option<serde_json::Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub components: Vec<Component>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hash {
    pub alg: String,
    pub content: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct License {
    pub expression: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Dependency {
    #[serde(rename = "ref")]
    pub reference: String,
    pub depends_on: Vec<String>,
}

impl Component {
    /// The value of the first property called `name`.
    pub fn property(&self, name: &str) -> Option<&str> {
        let properties = self.properties.as_ref()?.as_array()?;
        properties.iter().find(|property| property["name"] == name)?["value"].as_str()
    }
}

impl Sbom {
    /// Every component, however deeply nested, and the image itself.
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

//! The parts of OCI's documents that Ampoule reads and writes.

use std::collections::BTreeMap;
use std::fmt;

use ampoule_base::{Architecture, Digest};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(super) const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
pub(super) const INDEX_TYPE: &str = "application/vnd.oci.image.index.v1+json";
const EMPTY_TYPE: &str = "application/vnd.oci.empty.v1+json";
/// The configuration of an artifact that has none.
pub(super) const EMPTY_CONFIG: &[u8] = b"{}";
const TITLE: &str = "org.opencontainers.image.title";

/// Names a blob or a manifest by its digest.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Descriptor {
    /// What kind of file it is.
    pub media_type: String,
    /// The digest of its bytes.
    pub digest: Digest,
    /// Its length in bytes.
    pub size: u64,
    /// For a manifest, what kind of artifact it lists.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub artifact_type: String,
    /// Further facts about it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    /// For a manifest in an index, what its image is said to be built for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) platform: Option<OciPlatform>,
}

/// A platform, as an index names it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct OciPlatform {
    architecture: String,
    os: String,
}

impl OciPlatform {
    pub fn linux(architecture: Architecture) -> Self {
        Self { architecture: architecture.debian_name().into(), os: "linux".into() }
    }
}

impl fmt::Display for OciPlatform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.os, self.architecture)
    }
}

/// Lists the blobs of one artifact. The order of its fields is fixed, since statements name an
/// image's manifest by its digest.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Manifest {
    schema_version: u32,
    #[serde(default)]
    media_type: String,
    /// What kind of artifact this is.
    #[serde(default)]
    pub artifact_type: String,
    config: Descriptor,
    /// The artifact's files.
    pub layers: Vec<Descriptor>,
    /// The manifest that this one refers to, if it is a referrer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subject: Option<Descriptor>,
    /// Further facts about the artifact.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

/// Lists manifests. Its entries stay as JSON, so that writing it again loses nothing that another
/// program put there.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Index {
    schema_version: u32,
    #[serde(default)]
    media_type: String,
    /// Go writes an empty list as `null`.
    #[serde(deserialize_with = "Option::deserialize")]
    manifests: Option<Vec<Value>>,
}

impl Descriptor {
    /// Describes a blob that has this digest and size.
    pub fn new(media_type: &str, digest: Digest, size: u64) -> Self {
        Self {
            media_type: media_type.into(),
            digest,
            size,
            artifact_type: String::new(),
            annotations: BTreeMap::new(),
            platform: None,
        }
    }

    /// Describes `contents`.
    pub fn of(media_type: &str, contents: &[u8]) -> Self {
        Self::new(media_type, Digest::of(contents), contents.len() as u64)
    }

    /// Describes the manifest whose bytes are `json`, as a list of referrers does.
    pub(super) fn of_manifest(manifest: &Manifest, json: &[u8]) -> Self {
        Self {
            artifact_type: manifest.artifact_type.clone(),
            annotations: manifest.annotations.clone(),
            ..Self::of(MANIFEST_TYPE, json)
        }
    }

    /// Gives the blob a file name, under which `oras pull` saves it.
    #[must_use]
    pub fn titled(mut self, title: &str) -> Self {
        self.annotations.insert(TITLE.into(), title.into());
        self
    }

    /// Returns the blob's file name, which is empty if it has none.
    pub fn title(&self) -> &str {
        self.annotation(TITLE)
    }

    pub(super) fn annotation(&self, name: &str) -> &str {
        self.annotations.get(name).map_or("", String::as_str)
    }
}

impl Manifest {
    /// Makes the manifest of an artifact that consists of `layers`.
    pub fn new(artifact_type: &str, layers: Vec<Descriptor>) -> Self {
        Self {
            schema_version: 2,
            media_type: MANIFEST_TYPE.into(),
            artifact_type: artifact_type.into(),
            config: Descriptor::of(EMPTY_TYPE, EMPTY_CONFIG),
            layers,
            subject: None,
            annotations: BTreeMap::new(),
        }
    }

    /// Reads a manifest, or returns `None` if `json` is something else.
    pub fn from_json(json: &[u8]) -> Option<Self> {
        serde_json::from_slice(json).ok()
    }

    /// Writes the manifest as it is uploaded.
    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a manifest has only text keys")
    }

    /// Describes the manifest as the subject of a referrer.
    pub fn descriptor(&self) -> Descriptor {
        Descriptor::of(MANIFEST_TYPE, &self.to_json())
    }
}

impl Default for Index {
    fn default() -> Self {
        Self { schema_version: 2, media_type: INDEX_TYPE.into(), manifests: Some(Vec::new()) }
    }
}

impl Index {
    pub fn from_json(json: &[u8]) -> Option<Self> {
        serde_json::from_slice(json).ok()
    }

    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("an index has only text keys")
    }

    /// Returns the entries that Ampoule can read.
    pub fn descriptors(&self) -> impl Iterator<Item = Descriptor> {
        self.manifests.iter().flatten().flat_map(Descriptor::deserialize)
    }

    pub fn push(&mut self, descriptor: &Descriptor) {
        let entry = serde_json::to_value(descriptor).expect("a descriptor has only text keys");
        self.manifests.get_or_insert_default().push(entry);
    }

    /// Removes the entries for which `is_replaced` holds.
    pub fn remove(&mut self, is_replaced: impl Fn(&Descriptor) -> bool) {
        let stays =
            |entry: &Value| !Descriptor::deserialize(entry).is_ok_and(|one| is_replaced(&one));
        self.manifests.get_or_insert_default().retain(stays);
    }
}

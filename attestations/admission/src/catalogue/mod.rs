//! A release's signed catalogue, which says which image of each tool is current.
//!
//! A catalogue is never a reason to run an image, since each must still pass the policy. It names
//! every other part of its release by digest, so parts of different releases cannot be mixed.

mod fault;
mod installed;
mod list;

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use ampoule_base::text::{excerpt, is_deceptive};
use ampoule_base::{Architecture, Digest, InvalidValue};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::fault::CatalogueFault;
pub use self::installed::InstalledRelease;
pub use self::list::LIST_SUBJECT;
use crate::manifest::Platform;
use crate::revocations::RevocationList;
use crate::statement::{Resource, Statement};
use crate::{ToolName, Version, limits};

/// The predicate type of a catalogue.
pub const PREDICATE_TYPE: &str = "urn:ampoule:catalogue:v1";
/// The text whose digest is every catalogue's subject. A catalogue is about no one file, but a
/// statement needs a subject.
pub const SUBJECT: &str = "ampoule catalogue";
const MAX_NAME: usize = 400;

/// The tools of one release.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Catalogue {
    /// The name that every release of this catalogue has. It keeps one of a publisher's catalogues
    /// from being served in place of another.
    pub name: CatalogueName,
    /// A number that rises with each release. A host never goes back to a lower one.
    pub serial: u64,
    /// When the release was made, which is later than the one before it.
    pub issued: Timestamp,
    /// When hosts stop accepting the release as the newest.
    pub expires: Timestamp,
    /// The bundle of the release's revocation list.
    pub revocations: Blob,
    /// When the publisher last dropped revocations on purpose, if it ever did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revocations_restarted: Option<Timestamp>,
    /// Each tool's current image for each platform. Platforms are text, so that a host can read a
    /// catalogue which also serves platforms that it does not know.
    pub tools: BTreeMap<ToolName, BTreeMap<String, Entry>>,
}

/// The current image of one tool on one platform.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Entry {
    /// The tool's version.
    pub version: Version,
    /// The image's revision of that version.
    pub revision: u32,
    /// The image's file, whose digest is its measurement.
    pub image: Blob,
    /// When the publisher last chose this image. A release that only carries it over keeps the time.
    pub chosen: Timestamp,
    /// The bundles that were published with it, which a registry therefore cannot withhold.
    pub bundles: Vec<Blob>,
}

/// One file of a release.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Blob {
    /// The digest of its bytes.
    pub digest: Digest,
    /// Its length in bytes.
    pub size: u64,
}

/// A catalogue and its revocation list, which one publisher signed.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Release {
    /// The release's tools.
    pub catalogue: Catalogue,
    /// What the release withdraws.
    pub list: RevocationList,
}

/// The two bundles of a release, before either is trusted.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ReleaseBundles {
    /// The bundle that should hold the catalogue.
    pub catalogue: Vec<u8>,
    /// The bundle that should hold the revocation list.
    pub list: Vec<u8>,
}

/// The name that a publisher signs into a catalogue, which is usually its address.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct CatalogueName(String);

impl Catalogue {
    /// Makes a catalogue with no tools, whose revocation list is in the bundle `list`.
    pub fn new(
        name: CatalogueName,
        serial: u64,
        issued: Timestamp,
        expires: Timestamp,
        list: &[u8],
    ) -> Self {
        let revocations = Blob::of(list);
        Self {
            name,
            serial,
            issued,
            expires,
            revocations,
            revocations_restarted: None,
            tools: BTreeMap::new(),
        }
    }

    /// Returns the statement to sign.
    pub fn to_statement(&self) -> Statement {
        Statement::new(Resource::new(SUBJECT, Digest::of(SUBJECT)), PREDICATE_TYPE, self)
    }

    /// Reads a catalogue, and checks that it is within the limits.
    pub fn from_statement(statement: &Statement) -> Result<Self, CatalogueFault> {
        if statement.predicate_type != PREDICATE_TYPE {
            return Err(CatalogueFault::OtherType(excerpt(&statement.predicate_type)));
        }
        let catalogue = Self::deserialize(&statement.predicate)
            .map_err(|error| CatalogueFault::Malformed(excerpt(error.to_string())))?;
        if let Some((tool, ..)) =
            catalogue.entries().find(|(.., entry)| entry.bundles.len() > limits::BUNDLES_PER_IMAGE)
        {
            return Err(CatalogueFault::Malformed(format!("{tool} has too many bundles")));
        }
        Ok(catalogue)
    }

    /// Lists each image with its tool and its platform.
    pub fn entries(&self) -> impl Iterator<Item = (&ToolName, &str, &Entry)> {
        self.tools.iter().flat_map(|(tool, images)| {
            images.iter().map(move |(platform, entry)| (tool, platform.as_str(), entry))
        })
    }

    /// Returns the image of `tool` for a host with `architecture`: its own, or else WebAssembly.
    pub fn entry_for(
        &self,
        tool: &ToolName,
        architecture: Option<Architecture>,
    ) -> Option<(Platform, &Entry)> {
        let images = self.tools.get(tool)?;
        let mut platforms = architecture.map(Platform::Linux).into_iter().chain([Platform::WasiP1]);
        platforms.find_map(|platform| Some((platform, images.get(&platform.to_string())?)))
    }

    /// Returns a digest of all that the catalogue says, however it was signed.
    pub fn digest(&self) -> Digest {
        Digest::of(self.to_statement().to_json())
    }
}

impl Entry {
    /// Describes an image that the publisher chose at the time `chosen`, with no bundles yet.
    pub fn new(version: Version, revision: u32, image: Blob, chosen: Timestamp) -> Self {
        Self { version, revision, image, chosen, bundles: Vec::new() }
    }
}

impl Blob {
    /// Describes a file with this digest and length.
    pub fn new(digest: Digest, size: u64) -> Self {
        Self { digest, size }
    }

    /// Describes `contents`.
    pub fn of(contents: &[u8]) -> Self {
        Self::new(Digest::of(contents), contents.len() as u64)
    }
}

impl ReleaseBundles {
    /// Pairs the bundle of a catalogue with that of a revocation list.
    pub fn new(catalogue: Vec<u8>, list: Vec<u8>) -> Self {
        Self { catalogue, list }
    }
}

impl CatalogueName {
    /// Returns the name as text, which is safe to print.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for CatalogueName {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        match text.trim() {
            name if name.is_empty() || name.len() > MAX_NAME || name.contains(is_deceptive) => Err(
                InvalidValue::new(text, "a catalogue's name: up to 400 bytes of printable text"),
            ),
            name => Ok(Self(name.into())),
        }
    }
}

impl fmt::Display for CatalogueName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

ampoule_base::serde_as_text!(CatalogueName);

//! What a sync tells its caller, while it runs and afterwards.

use std::collections::BTreeMap;
use std::fmt;

use ampoule_admission::catalogue::CatalogueName;
use ampoule_admission::statement::Kind;
use ampoule_admission::{Refusal, SignerName, ToolName};
use ampoule_base::error::Coded;
use ampoule_base::text::list;
use jiff::Timestamp;
use serde::Serialize;

use crate::StoredImage;

/// How far the download of one image has come.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// The tool whose image it is.
    pub tool: &'a ToolName,
    /// The bytes that have come so far.
    pub done: u64,
    /// The image's size.
    pub total: u64,
}

/// What a sync changed, and what it could not.
#[derive(Debug)]
#[non_exhaustive]
pub struct SyncReport {
    /// The catalogue's name.
    pub catalogue: CatalogueName,
    /// The serial of the release that is now installed.
    pub serial: u64,
    /// The serial of the release that was installed before, if there was one.
    pub previous_serial: Option<u64>,
    /// When the catalogue expires.
    pub expires: Timestamp,
    /// How many tools have the release's image as their current one.
    pub current: usize,
    /// The tools for which something changed.
    pub changes: BTreeMap<ToolName, ToolChange>,
    /// The tools that could not be brought up to date. Each keeps the image that it had.
    pub obstacles: BTreeMap<ToolName, Obstacle>,
    /// What this release revokes and the one before it did not.
    pub newly_revoked: Vec<String>,
    /// What the release before it revoked and this one does not.
    pub no_longer_revoked: Vec<String>,
    /// The earlier images that were removed, as the catalogue's `keep` asks.
    pub pruned: Vec<StoredImage>,
}

/// What a sync changed for one tool.
#[derive(Debug, Clone, Serialize)]
#[serde(tag = "change", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ToolChange {
    /// The tool had no current image, and now has this one.
    Added {
        /// The current image.
        to: StoredImage,
    },
    /// The tool's name now points at another image.
    Moved {
        /// The image that was current.
        from: StoredImage,
        /// The current image.
        to: StoredImage,
    },
    /// The current image has gained statements, such as a vote or a scan.
    NewStatements {
        /// The kinds of statement that each party has added.
        by: BTreeMap<SignerName, Vec<Kind>>,
    },
    /// The host no longer takes the tool from the catalogue, so its name points at no image.
    Withdrawn,
}

/// Why a tool cannot be brought up to date.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Obstacle {
    /// The policy refuses the release's image, as it does until enough parties have voted.
    #[error("the policy refuses its image: {0}\n  hint: {hint}", hint = .0.hint())]
    Refused(Refusal),
    /// The image is not what the catalogue lists it as, but this tool on this platform.
    #[error(
        "the image that is listed for it is {0}\n  hint: the catalogue is wrong; tell its publisher"
    )]
    Mislabelled(String),
    /// The host takes a tool of this name from this other catalogue.
    #[error(
        "this host takes a tool of that name from {0}\n  \
         hint: leave it out of one of the two, with `ampoule follow … --except NAME`"
    )]
    TakenFromCatalogue(CatalogueName),
    /// The store has a tool of this name that the publisher did not sign.
    #[error(
        "the store has a tool of that name which the publisher did not sign\n  \
         hint: `ampoule remove` that one, or keep it with `ampoule follow … --except NAME`"
    )]
    TakenInStore,
    /// The tool was asked for by name, and the catalogue has no image of it for this host. The text
    /// suggests a similar name, or is empty.
    #[error("the catalogue has no image of it for this host{0}")]
    Absent(String),
}

impl Coded for Obstacle {
    fn code(&self) -> &'static str {
        match self {
            Self::Refused(refusal) => refusal.code(),
            Self::Mislabelled(_) => "other-tool",
            Self::TakenFromCatalogue(_) | Self::TakenInStore => "name-clash",
            Self::Absent(_) => "not-found",
        }
    }

    fn is_refusal(&self) -> bool {
        matches!(self, Self::Refused(_) | Self::Mislabelled(_))
    }
}

impl SyncReport {
    /// Describes each change in a line of its own. There are none if nothing changed.
    pub fn change_lines(&self) -> Vec<String> {
        let changes = self.changes.iter().map(|(tool, change)| format!("{tool}: {change}"));
        let revoked = self.newly_revoked.iter().map(|entry| format!("revoked: {entry}"));
        let restored =
            self.no_longer_revoked.iter().map(|entry| format!("no longer revoked: {entry}"));
        let pruned =
            self.pruned.iter().map(|image| format!("{}: pruned {}", image.name, summary(image)));
        revoked.chain(restored).chain(changes).chain(pruned).collect()
    }
}

/// Says in one line which release is installed, and how many tools are at it.
impl fmt::Display for SyncReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: release {}", self.catalogue, self.serial)?;
        if let Some(previous) = self.previous_serial.filter(|&previous| previous != self.serial) {
            write!(f, " (was {previous})")?;
        }
        write!(f, ", valid until {}; {} tool(s) up to date", self.expires, self.current)?;
        match self.obstacles.len() {
            0 => Ok(()),
            count => write!(f, ", {count} not"),
        }
    }
}

impl fmt::Display for ToolChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Added { to } => write!(f, "added {}", summary(to)),
            Self::Moved { from, to } => write!(f, "{} → {}", summary(from), summary(to)),
            Self::NewStatements { by } => {
                let parts =
                    by.iter().map(|(party, kinds)| format!("{} from \"{party}\"", list(kinds)));
                write!(f, "new {}", parts.collect::<Vec<_>>().join("; "))
            }
            Self::Withdrawn => f.write_str("withdrawn"),
        }
    }
}

fn summary(image: &StoredImage) -> String {
    format!("{}-r{} ({})", image.version, image.revision, image.measurement.short_hex())
}

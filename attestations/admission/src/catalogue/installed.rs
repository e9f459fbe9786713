//! What a host remembers of the last release that it accepted, and which release may follow it.

use std::collections::{BTreeMap, BTreeSet};

use ampoule_base::Digest;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{CatalogueFault, Release};
use crate::ToolName;
use crate::revocations::RevocationList;

/// The last release of a catalogue that a host accepted.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct InstalledRelease {
    /// The release's serial.
    pub serial: u64,
    /// The digest of its catalogue.
    pub digest: Digest,
    /// When it was made.
    pub issued: Timestamp,
    /// When its catalogue expires.
    pub expires: Timestamp,
    /// Its revocation list.
    pub list: RevocationList,
    /// The measurement of each of its tools on each platform.
    pub images: BTreeMap<ToolName, BTreeMap<String, Digest>>,
    /// The tools that this host takes from the catalogue.
    pub followed: BTreeSet<ToolName>,
    /// The tools that this host took from an earlier release, and of which it still has images.
    pub withdrawn: BTreeSet<ToolName>,
}

impl InstalledRelease {
    /// Describes `release` on a host that takes the tools in `followed` from it.
    pub fn new(Release { catalogue, list }: &Release, followed: BTreeSet<ToolName>) -> Self {
        let mut images = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (tool, platform, entry) in catalogue.entries() {
            images.entry(tool.clone()).or_default().insert(platform.into(), entry.image.digest);
        }
        Self {
            serial: catalogue.serial,
            digest: catalogue.digest(),
            issued: catalogue.issued,
            expires: catalogue.expires,
            list: list.clone(),
            images,
            followed,
            withdrawn: BTreeSet::new(),
        }
    }

    /// Checks that `next` is this release or a later one.
    ///
    /// A serial alone is not enough. A registry that showed the publisher an old release could get
    /// it renewed until its serial passed this one. So whatever differs from this release must have
    /// been chosen after it.
    pub fn check_successor(&self, next: &Release) -> Result<(), CatalogueFault> {
        let Release { catalogue, list } = next;
        if catalogue.serial < self.serial {
            return Err(CatalogueFault::Rollback { found: catalogue.serial, minimum: self.serial });
        }
        if catalogue.serial == self.serial && catalogue.digest() != self.digest {
            return Err(CatalogueFault::ReusedSerial(self.serial));
        }

        let mut stale = Vec::new();
        for (tool, platform, entry) in catalogue.entries() {
            let installed = self.images.get(tool).and_then(|images| images.get(platform));
            if installed != Some(&entry.image.digest) && entry.chosen <= self.issued {
                stale.push(tool.clone());
            }
        }
        if !stale.is_empty() {
            return Err(CatalogueFault::StaleTools(stale));
        }
        let dropped = Vec::from_iter(&self.list.revoked.entries() - &list.revoked.entries());
        if !dropped.is_empty() && catalogue.revocations_restarted <= Some(self.issued) {
            return Err(CatalogueFault::DroppedRevocations(dropped));
        }
        Ok(())
    }
}

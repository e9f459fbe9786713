//! Remembers the last release that this machine published at one place.
//!
//! Without it, a registry could show the publisher an older release, and have that renewed in place
//! of one with a fix or a revocation which hosts have not seen yet.

use std::collections::BTreeSet;
use std::path::PathBuf;

use ampoule_admission::catalogue::{CatalogueName, InstalledRelease, Release};
use ampoule_base::text::printable_path;
use ampoule_base::{Digest, Size, files, json};
use ampoule_store::Home;
use ampoule_store::remote::Place;
use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;
const MAX_SIZE: Size = Size::mib(8);

/// The file that holds the last release which was published at one place.
pub struct LastReleaseFile(PathBuf);

#[derive(Serialize, Deserialize)]
pub struct LastRelease {
    format: u32,
    pub name: CatalogueName,
    pub release: InstalledRelease,
}

impl LastReleaseFile {
    pub fn of(home: &Home, place: &Place) -> Result<Self> {
        let key = match place {
            Place::Path(path) => Digest::of(path.canonicalize()?.as_os_str().as_encoded_bytes()),
            registry => Digest::of(registry.to_string()),
        };
        Ok(Self(home.folder().join("published").join(key.hex() + ".json")))
    }

    pub fn read(&self) -> Result<Option<LastRelease>> {
        match files::read_regular(&self.0, MAX_SIZE) {
            Err(error) if error.is_not_found() => Ok(None),
            bytes => match serde_json::from_slice(&bytes?) {
                Ok(last @ LastRelease { format: FORMAT, .. }) => Ok(Some(last)),
                _ => bail!(
                    "{} is damaged, or a later Ampoule wrote it; delete it",
                    printable_path(&self.0)
                ),
            },
        }
    }

    pub fn save(&self, release: &Release) -> Result<()> {
        let name = release.catalogue.name.clone();
        let last = LastRelease {
            format: FORMAT,
            name,
            release: InstalledRelease::new(release, BTreeSet::new()),
        };
        Ok(files::write_atomically(&self.0, &json::pretty(&last))?)
    }
}

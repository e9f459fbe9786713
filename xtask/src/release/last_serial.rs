//! Remembers the last release that this machine published, to notice a registry that went back.

use std::path::PathBuf;

use ampoule_base::{Digest, Size, files, json};
use ampoule_store::Home;
use ampoule_store::remote::Place;
use anyhow::Result;
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;

/// The file that holds the last serial which was published at one place.
pub struct LastSerial(PathBuf);

#[derive(Serialize, Deserialize)]
struct Contents {
    format: u32,
    serial: u64,
}

impl LastSerial {
    pub fn of(home: &Home, place: &Place) -> Result<Self> {
        let key = match place {
            Place::Path(path) => Digest::of(path.canonicalize()?.as_os_str().as_encoded_bytes()),
            registry => Digest::of(registry.to_string()),
        };
        Ok(Self(home.folder().join("published").join(key.hex() + ".json")))
    }

    /// Returns the serial, or 0 if none is known. Hosts do not depend on this check.
    pub fn read(&self) -> u64 {
        let bytes = files::read_regular(&self.0, Size::kib(1)).unwrap_or_default();
        serde_json::from_slice(&bytes).map_or(0, |contents: Contents| contents.serial)
    }

    pub fn save(&self, serial: u64) -> Result<()> {
        Ok(files::write_atomically(&self.0, &json::pretty(&Contents { format: FORMAT, serial }))?)
    }
}

//! The folder in which a host keeps what it knows of one followed catalogue.

use std::io;
use std::path::{Path, PathBuf};

use ampoule_admission::catalogue::{CatalogueName, InstalledRelease};
use ampoule_base::files::{self, failed_to};
use ampoule_base::{Digest, Size};
use serde::{Deserialize, Serialize};

const RELEASE_FILE: &str = "release.json";
const FORMAT: u32 = 1;
const MAX_SIZE: Size = Size::mib(8);

pub(crate) struct ReleaseFolder {
    pub path: PathBuf,
    name: CatalogueName,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct ReleaseFile {
    format: u32,
    /// The catalogue's name, for people who look at the file.
    catalogue: CatalogueName,
    release: InstalledRelease,
}

impl ReleaseFolder {
    /// Returns the folder that holds one of these for each catalogue.
    pub fn parent_in(home: &Path) -> PathBuf {
        home.join("catalogues")
    }

    pub fn of(home: &Path, name: &CatalogueName) -> Self {
        // A name is the publisher's text, so it is no part of a path.
        Self {
            path: Self::parent_in(home).join(Digest::of(name.as_str()).hex()),
            name: name.clone(),
        }
    }

    pub fn file(&self) -> PathBuf {
        self.path.join(RELEASE_FILE)
    }

    /// Returns the installed release, or `None` if the catalogue has never been synced.
    pub fn read(&self) -> io::Result<Option<InstalledRelease>> {
        let path = self.file();
        match files::read_regular(&path, MAX_SIZE) {
            Err(error) if error.is_not_found() => Ok(None),
            read => match serde_json::from_slice(&read.map_err(io::Error::other)?) {
                Ok(ReleaseFile { format: FORMAT, catalogue, release })
                    if catalogue == self.name =>
                {
                    Ok(Some(release))
                }
                _ => {
                    let cause = format!(
                        "the release of {} is damaged, or a later Ampoule wrote it",
                        self.name
                    );
                    Err(failed_to("read", &path, &io::Error::other(cause)))
                }
            },
        }
    }

    #[cfg(feature = "remote")]
    pub fn save(&self, release: &InstalledRelease) -> io::Result<()> {
        let file =
            ReleaseFile { format: FORMAT, catalogue: self.name.clone(), release: release.clone() };
        files::write_atomically(&self.file(), &ampoule_base::json::pretty(&file))
    }
}

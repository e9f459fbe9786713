//! The two files in which a host keeps its revocation list.

use std::fs::File;
use std::path::PathBuf;

use ampoule_admission::policy::{HighestSerials, ListFault, ListUpdate};
use ampoule_admission::{HostState, limits};
use ampoule_base::text::printable_path;
use ampoule_base::{files, json};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

const LIST_FILE: &str = "revocations.sigstore.json";
const SERIALS_FILE: &str = "revocation-serials.json";
const SERIALS_FORMAT: u32 = 1;

#[derive(Debug)]
pub(super) struct ListFolder(pub PathBuf);

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SerialsFile {
    format: u32,
    highest: HighestSerials,
}

impl ListFolder {
    pub fn files(&self) -> [PathBuf; 2] {
        [LIST_FILE, SERIALS_FILE].map(|name| self.0.join(name))
    }

    /// Keeps other updates out until the result is dropped.
    pub fn lock(&self) -> Result<File, ListFault> {
        files::lock_folder(&self.0).map_err(store_fault)
    }

    /// Reads the installed list and the highest serials seen. It fails only if the serials are
    /// unusable: a missing or unreadable list is part of the result.
    pub fn read(&self, now: Timestamp) -> Result<HostState, ListFault> {
        let mut host = HostState::at(now);
        // An update writes the serials last, so reading them first never sees a false rollback.
        host.highest_serials = self.serials()?;
        host.list_bundle = match files::read_regular(&self.0.join(LIST_FILE), limits::BUNDLE) {
            Err(error) if error.is_not_found() => Err(ListFault::Missing),
            read => read.map_err(store_fault),
        };
        Ok(host)
    }

    pub fn save(
        &self,
        bundle: &[u8],
        update: &ListUpdate,
        mut highest: HighestSerials,
    ) -> Result<(), ListFault> {
        if update.is_new {
            files::write_atomically(&self.0.join(LIST_FILE), bundle).map_err(store_fault)?;
        }
        highest.insert(update.signer.clone(), update.list.serial);
        let serials = json::pretty(&SerialsFile { format: SERIALS_FORMAT, highest });
        files::write_atomically(&self.0.join(SERIALS_FILE), &serials).map_err(store_fault)
    }

    fn serials(&self) -> Result<HighestSerials, ListFault> {
        let path = self.0.join(SERIALS_FILE);
        match files::read_regular(&path, limits::BUNDLE) {
            Err(error) if error.is_not_found() => Ok(HighestSerials::new()),
            read => match serde_json::from_slice(&read.map_err(store_fault)?) {
                Ok(SerialsFile { format: SERIALS_FORMAT, highest }) => Ok(highest),
                _ => Err(store_fault(format!(
                    "{} is damaged or from a later release; remove it",
                    printable_path(&path)
                ))),
            },
        }
    }
}

fn store_fault(error: impl ToString) -> ListFault {
    ListFault::Store(error.to_string())
}

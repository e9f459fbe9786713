//! Installs the signed revocation list, and checks it at every admission.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{ListRule, Policy};
use crate::bundle::{Bundle, Credential};
use crate::statement::revocations::{RevocationListV2, Revocations, SUBJECT};
use crate::statement::{RevocationList, pretty_json};
use crate::text::printable_path;
use crate::{BundleFault, Digest, SignerName, files, limits};

const LIST_FILE: &str = "revocations.sigstore.json";
const SERIALS_FILE: &str = "revocation-serials.json";
const SERIALS_FORMAT: u32 = 1;

/// The folder where a host keeps its list.
#[derive(Debug, Clone)]
pub struct ListStore(pub PathBuf);

/// The highest serial ever installed from each signer. It outlives the list, so that putting an
/// older list back does not roll the host back.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Serials {
    format: u32,
    highest: BTreeMap<SignerName, u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ListFault {
    #[error(
        "the policy has no [revocation-list] section to say who signs one; add it, with `signer = \"NAME\"`"
    )]
    NotConfigured,
    #[error("the policy requires a revocation list, and none is installed")]
    Missing,
    #[error("the revocation list is invalid: {0}")]
    Invalid(String),
    #[error("the revocation list is signed by \"{found}\", not by \"{expected}\"")]
    WrongSigner { expected: SignerName, found: SignerName },
    #[error("the revocation list is signed by a revoked key, {0}")]
    RevokedKey(Digest),
    #[error("the revocation list has serial {found}, and this host needs at least {minimum}")]
    TooOld { found: u64, minimum: u64 },
    #[error(
        "a different revocation list with serial {0} is already installed; extend that one, or issue a higher serial"
    )]
    ReusedSerial(u64),
    #[error("the revocation list expired at {0}")]
    Expired(Timestamp),
    #[error("{0}")]
    Store(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Update {
    /// With what the list before it revoked, and this one does not.
    Installed(RevocationList, Vec<String>),
    Unchanged(RevocationList),
}

impl Policy {
    /// The list in force, or `None` if the policy asks for none. Any keyless identities that it
    /// revokes are enforced, but only [`Self::revocations`] shows them.
    pub fn revocation_list(&self) -> Result<Option<RevocationList>, ListFault> {
        Ok(self.list_in_force()?.map(RevocationListV2::without_keyless))
    }

    /// What the policy and the list in force revoke together.
    pub fn revocations(&self) -> Result<Revocations, ListFault> {
        let mut all = self.revoked.clone();
        all.extend(self.list_in_force()?.map(|list| list.revoked).unwrap_or_default());
        Ok(all)
    }

    pub(crate) fn list_in_force(&self) -> Result<Option<RevocationListV2>, ListFault> {
        let Some(rule) = &self.list_rule else { return Ok(None) };
        let store = self.list_store.as_ref().ok_or(ListFault::Missing)?;
        // Serials first: an update writes them last, so this order never sees a false rollback.
        let serials = store.serials()?;
        let (list, _) = self.authenticate(rule, &store.list()?)?;
        check_is_current(&list, rule, &serials)?;
        Ok(Some(list))
    }

    /// As [`Self::read_revocation_list_v2`], but it fails on a list that revokes a keyless identity.
    pub fn read_revocation_list(&self, bundle: &[u8]) -> Result<RevocationList, ListFault> {
        self.read_revocation_list_v2(bundle)?.try_into().map_err(ListFault::Invalid)
    }

    /// Verifies `bundle` as this policy's list, however old it is.
    pub fn read_revocation_list_v2(&self, bundle: &[u8]) -> Result<RevocationListV2, ListFault> {
        let rule = self.list_rule.as_ref().ok_or(ListFault::NotConfigured)?;
        Ok(self.authenticate(rule, bundle)?.0)
    }

    /// Verifies `bundle`, and makes it the list in force.
    pub fn install_revocation_list(&self, bundle: &[u8]) -> Result<Update, ListFault> {
        let (Some(rule), Some(store)) = (&self.list_rule, &self.list_store) else {
            return Err(ListFault::NotConfigured);
        };
        let _lock = files::lock_folder(&store.0).map_err(store_fault)?;
        let mut serials = store.serials()?;
        let (list, credential) = self.authenticate(rule, bundle)?;
        check_is_current(&list, rule, &serials)?;

        let installed = store.list().and_then(|bytes| self.authenticate(rule, &bytes));
        let update = match installed.map(|(installed, _)| installed) {
            Ok(installed) if installed == list => Update::Unchanged(installed.without_keyless()),
            Ok(installed) if installed.revoked.has_credential(&credential) => {
                return Err(signed_by_revoked(&credential));
            }
            Ok(installed) if installed.serial > list.serial => {
                return Err(ListFault::TooOld { found: list.serial, minimum: installed.serial });
            }
            Ok(installed) if installed.serial == list.serial => {
                return Err(ListFault::ReusedSerial(list.serial));
            }
            installed => {
                files::write_atomically(&store.0.join(LIST_FILE), bundle).map_err(store_fault)?;
                let earlier =
                    installed.map(|earlier| earlier.revoked.entries()).unwrap_or_default();
                Update::Installed(
                    list.clone().without_keyless(),
                    earlier.difference(&list.revoked.entries()).cloned().collect(),
                )
            }
        };
        serials.highest.insert(rule.signer.clone(), list.serial);
        files::write_atomically(&store.0.join(SERIALS_FILE), &pretty_json(&serials))
            .map_err(store_fault)?;
        Ok(update)
    }

    fn authenticate(
        &self,
        rule: &ListRule,
        bytes: &[u8],
    ) -> Result<(RevocationListV2, Credential), ListFault> {
        let invalid = |fault: BundleFault| ListFault::Invalid(fault.to_string());
        let bundle = Bundle::parse(bytes).map_err(invalid)?;
        let signed = bundle.verify(Digest::of(SUBJECT), self.keys(), &self.sigstore_root);
        let signed = signed.map_err(invalid)?;
        let untrusted = || invalid(BundleFault::UntrustedIdentity(signed.credential.to_string()));
        let found = &self.signer_of(&signed.credential).ok_or_else(untrusted)?.name;
        if *found != rule.signer {
            return Err(ListFault::WrongSigner {
                expected: rule.signer.clone(),
                found: found.clone(),
            });
        }
        if self.revoked.has_credential(&signed.credential) {
            return Err(signed_by_revoked(&signed.credential));
        }
        let list = RevocationListV2::from_statement(&signed.statement().map_err(invalid)?);
        Ok((list.map_err(ListFault::Invalid)?, signed.credential))
    }
}

fn signed_by_revoked(credential: &Credential) -> ListFault {
    match credential {
        Credential::Key(key) => ListFault::RevokedKey(*key),
        identity => ListFault::Invalid(format!("it is signed by a revoked identity, {identity}")),
    }
}

fn check_is_current(
    list: &RevocationListV2,
    rule: &ListRule,
    serials: &Serials,
) -> Result<(), ListFault> {
    let minimum = rule.minimum_serial.max(serials.highest.get(&rule.signer).copied().unwrap_or(0));
    if list.serial < minimum {
        return Err(ListFault::TooOld { found: list.serial, minimum });
    }
    if list.expires <= Timestamp::now() {
        return Err(ListFault::Expired(list.expires));
    }
    Ok(())
}

impl ListStore {
    fn list(&self) -> Result<Vec<u8>, ListFault> {
        files::read_regular(&self.0.join(LIST_FILE), limits::BUNDLE).map_err(|error| match error {
            error if error.is_not_found() => ListFault::Missing,
            error => store_fault(error),
        })
    }

    fn serials(&self) -> Result<Serials, ListFault> {
        let path = self.0.join(SERIALS_FILE);
        match files::read_regular(&path, limits::BUNDLE) {
            Err(error) if error.is_not_found() => {
                Ok(Serials { format: SERIALS_FORMAT, highest: BTreeMap::new() })
            }
            read => serde_json::from_slice(&read.map_err(store_fault)?)
                .ok()
                .filter(|serials: &Serials| serials.format == SERIALS_FORMAT)
                .ok_or_else(|| {
                    let path = printable_path(&path);
                    store_fault(format!("{path} is damaged or from a later release; remove it"))
                }),
        }
    }
}

fn store_fault(error: impl ToString) -> ListFault {
    ListFault::Store(error.to_string())
}

//! Checks the signed revocation list: at every admission, and before a new one is installed.

use std::collections::BTreeMap;

use ampoule_base::Digest;
use jiff::Timestamp;

use super::{ListRule, Policy};
use crate::bundle::{Bundle, Credential};
use crate::catalogue::{CatalogueName, InstalledRelease};
use crate::revocations::{RevocationList, Revocations, SUBJECT};
use crate::{BundleFault, SignerName};

/// The highest serial that a host has ever installed from each signer. A host keeps these apart
/// from the list, so that putting an older list back does not roll the host back.
pub type HighestSerials = BTreeMap<SignerName, u64>;

/// What admission needs to know of a host, beyond its policy.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct HostState {
    /// The current time, against which ages and expiry dates are judged.
    pub now: Timestamp,
    /// The bundle of the installed revocation list, or why it could not be read.
    pub list_bundle: Result<Vec<u8>, ListFault>,
    /// The serials below which a revocation list is refused.
    pub highest_serials: HighestSerials,
    /// Why the host cannot keep the newest scans of the image, or read those that it kept. An older
    /// scan could then pass for the newest.
    pub scan_keeping_fault: Option<String>,
    /// The installed release of each followed catalogue that has one, or why it cannot be read.
    pub releases: BTreeMap<CatalogueName, Result<InstalledRelease, String>>,
}

impl HostState {
    /// Describes a host that has no revocation list. A policy that needs one admits nothing there.
    pub fn at(now: Timestamp) -> Self {
        Self {
            now,
            list_bundle: Err(ListFault::Missing),
            highest_serials: HighestSerials::new(),
            scan_keeping_fault: None,
            releases: BTreeMap::new(),
        }
    }
}

/// Why a revocation list cannot be used or installed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ListFault {
    /// The policy does not say who signs a list.
    #[error(
        "the policy has no [revocation-list] section to say who signs one; add it, with `signer = \"NAME\"`"
    )]
    NotConfigured,
    /// The policy needs a list, and none is installed.
    #[error("the policy requires a revocation list, and none is installed")]
    Missing,
    /// The bundle does not hold a list with a trusted signature, for this reason.
    #[error("the revocation list is invalid: {0}")]
    Invalid(String),
    /// The list is signed by a trusted party, but not by the one that the policy names for it.
    #[error("the revocation list is signed by \"{found}\", not by \"{expected}\"")]
    WrongSigner {
        /// The party that must sign the list.
        expected: SignerName,
        /// The party that signed it.
        found: SignerName,
    },
    /// The list is signed by the revoked key with this fingerprint.
    #[error("the revocation list is signed by a revoked key, {0}")]
    RevokedKey(Digest),
    /// The list's serial is below the policy's minimum, or below one that the host has installed.
    #[error("the revocation list has serial {found}, and this host needs at least {minimum}")]
    TooOld {
        /// The list's serial.
        found: u64,
        /// The lowest serial that the host accepts.
        minimum: u64,
    },
    /// A different list with this serial is installed already.
    #[error(
        "a different revocation list with serial {0} is already installed; extend that one, or issue a higher serial"
    )]
    ReusedSerial(u64),
    /// The list expired at this time.
    #[error("the revocation list expired at {0}")]
    Expired(Timestamp),
    /// The host could not read or save the list, for this reason.
    #[error("{0}")]
    Store(String),
}

/// A revocation list that a host may install, and what installing it would change.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ListUpdate {
    /// The list, whose signature has been checked.
    pub list: RevocationList,
    /// The party that signed it.
    pub signer: SignerName,
    /// Whether it differs from the list that is installed.
    pub is_new: bool,
    /// What the installed list revokes and this one does not.
    pub no_longer_revoked: Vec<String>,
}

impl Policy {
    /// Returns whether the policy admits nothing without a current revocation list.
    pub fn needs_revocation_list(&self) -> bool {
        self.list_rule.is_some()
    }

    /// Returns the list in force on `host`, or `None` if the policy asks for none.
    pub fn revocation_list(&self, host: &HostState) -> Result<Option<RevocationList>, ListFault> {
        let Some(rule) = &self.list_rule else { return Ok(None) };
        let (list, _) =
            self.authenticate(rule, host.list_bundle.as_ref().map_err(Clone::clone)?)?;
        check_is_current(&list, rule, host)?;
        Ok(Some(list))
    }

    /// Returns what the policy and the list in force on `host` revoke together.
    pub fn revocations(&self, host: &HostState) -> Result<Revocations, ListFault> {
        let mut all = self.revoked.clone();
        all.extend(self.revocation_list(host)?.map(|list| list.revoked).unwrap_or_default());
        Ok(all)
    }

    /// Verifies `bundle` as this policy's list, however old it is.
    pub fn read_revocation_list(&self, bundle: &[u8]) -> Result<RevocationList, ListFault> {
        let rule = self.list_rule.as_ref().ok_or(ListFault::NotConfigured)?;
        Ok(self.authenticate(rule, bundle)?.0)
    }

    /// Decides whether `bundle` may replace the list that `host` has installed.
    pub fn check_list_update(
        &self,
        bundle: &[u8],
        host: &HostState,
    ) -> Result<ListUpdate, ListFault> {
        let rule = self.list_rule.as_ref().ok_or(ListFault::NotConfigured)?;
        let (list, credential) = self.authenticate(rule, bundle)?;
        check_is_current(&list, rule, host)?;

        let installed =
            host.list_bundle.iter().find_map(|bytes| self.read_revocation_list(bytes).ok());
        let is_new = installed.as_ref() != Some(&list);
        let revoked_before = match installed.filter(|_| is_new) {
            Some(installed) if installed.revoked.has_credential(&credential) => {
                return Err(signed_by_revoked(&credential));
            }
            Some(installed) if installed.serial > list.serial => {
                return Err(ListFault::TooOld { found: list.serial, minimum: installed.serial });
            }
            Some(installed) if installed.serial == list.serial => {
                return Err(ListFault::ReusedSerial(list.serial));
            }
            installed => installed.map(|installed| installed.revoked.entries()).unwrap_or_default(),
        };
        let no_longer_revoked =
            revoked_before.difference(&list.revoked.entries()).cloned().collect();
        Ok(ListUpdate { list, signer: rule.signer.clone(), is_new, no_longer_revoked })
    }

    /// Verifies that `rule`'s signer signed the list in `bytes`, with a credential that the policy
    /// itself does not revoke. It checks neither the serial nor the expiry date.
    fn authenticate(
        &self,
        rule: &ListRule,
        bytes: &[u8],
    ) -> Result<(RevocationList, Credential), ListFault> {
        let invalid = |fault: BundleFault| ListFault::Invalid(fault.to_string());
        let bundle = Bundle::parse(bytes).map_err(invalid)?;
        let (signer, signed) =
            self.verify(&bundle, Digest::of(SUBJECT), &mut 1).map_err(invalid)?;
        let found = &signer.name;
        if *found != rule.signer {
            return Err(ListFault::WrongSigner {
                expected: rule.signer.clone(),
                found: found.clone(),
            });
        }
        if self.revoked.has_credential(&signed.credential) {
            return Err(signed_by_revoked(&signed.credential));
        }
        let list = RevocationList::from_statement(&signed.statement().map_err(invalid)?);
        Ok((list.map_err(ListFault::Invalid)?, signed.credential))
    }
}

fn signed_by_revoked(credential: &Credential) -> ListFault {
    match credential {
        Credential::Key(key) => ListFault::RevokedKey(*key),
        identity => ListFault::Invalid(format!("it is signed by a revoked identity, {identity}")),
    }
}

/// Checks that `list` has not expired, and that its serial would not roll `host` back.
fn check_is_current(
    list: &RevocationList,
    rule: &ListRule,
    host: &HostState,
) -> Result<(), ListFault> {
    let minimum =
        rule.minimum_serial.max(host.highest_serials.get(&rule.signer).copied().unwrap_or(0));
    if list.serial < minimum {
        return Err(ListFault::TooOld { found: list.serial, minimum });
    }
    if list.expires <= host.now {
        return Err(ListFault::Expired(list.expires));
    }
    Ok(())
}

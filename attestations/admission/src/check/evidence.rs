//! Sorts an image's bundles into trusted statements about it, and the rest.

use std::collections::BTreeSet;

use ampoule_base::Digest;
use ampoule_base::text::excerpt;
use jiff::Timestamp;

use crate::bundle::{Bundle, Credential};
use crate::candidate::BundleFile;
use crate::policy::CatalogueRule;
use crate::statement::{Kind, Predicate};
use crate::verified_bundles::VerifiedBundle;
use crate::{Attestation, BundleFault, Candidate, Policy, Refusal, SignerName, ToolName};

/// How many of an image's bundles may name no key, and so be tried against all of a large policy's.
const KEY_SEARCHES: usize = 8;

impl Attestation {
    /// Returns whether the policy trusts the signer for such a statement about `tool`. `source` is
    /// the catalogue that the host takes the tool from, if any.
    pub fn is_in_scope(
        &self,
        policy: &Policy,
        tool: &ToolName,
        source: Option<&CatalogueRule>,
    ) -> bool {
        let Some(signer) = policy.signer_of(&self.credential) else { return false };
        // A party with no tools of its own is there to scan, or to vote for a catalogue's tools.
        let may_sign =
            signer.tools.as_ref().is_some_and(BTreeSet::is_empty) || signer.may_sign(tool);
        match (&*self.predicate, &policy.scan, source) {
            (Predicate::Scan(_), Some(rule), _) => rule.signers.contains(&signer.name) && may_sign,
            (_, _, Some(catalogue)) => catalogue.signers.contains(&signer.name) && may_sign,
            _ => signer.may_sign(tool),
        }
    }
}

/// What one bundle turned out to be.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct BundleReport {
    /// The bundle's file name.
    pub file: String,
    /// Its statement, or why it does not count.
    pub outcome: Result<Attestation, BundleFault>,
}

/// What an image's bundles turned out to be.
pub(super) struct Evidence {
    pub bundles: Vec<BundleReport>,
    /// The revoked identities that signed any of them, each with the party that it belonged to.
    pub revoked_identities: Vec<(SignerName, Credential)>,
}

impl Evidence {
    /// Verifies each of the candidate's bundles. One that a revoked credential signed does not
    /// count.
    pub fn examine(
        candidate: &Candidate,
        policy: &Policy,
        now: Timestamp,
        is_revoked: impl Fn(&SignerName, &Credential) -> bool,
    ) -> Self {
        let mut searches = KEY_SEARCHES;
        let mut revoked_identities = Vec::new();
        let mut check_credential =
            |signer: &SignerName, credential: &Credential| match is_revoked(signer, credential) {
                true => Err(revoked_fault(signer, credential, &mut revoked_identities)),
                false => Ok(()),
            };
        let mut verified = Vec::new();
        let mut examine = |file: &BundleFile| {
            let bytes =
                file.contents.as_ref().map_err(|cause| BundleFault::Unreadable(cause.clone()))?;
            let known = candidate.verified_bundles.find(bytes, policy, now);
            let bundle = match known.filter(|known| searches > 0 || !known.took_search) {
                Some(known) => {
                    searches -= usize::from(known.took_search);
                    check_credential(&known.attestation.signer, &known.attestation.credential)?;
                    known
                }
                None => {
                    let before = searches;
                    let measurement = candidate.measurement();
                    let attestation = attestation_in(
                        bytes,
                        measurement,
                        policy,
                        &mut searches,
                        &mut check_credential,
                    )?;
                    VerifiedBundle::new(bytes, policy, now, searches < before, attestation).into()
                }
            };
            Ok(verified.push_mut(bundle).attestation.clone())
        };
        let report =
            |file: &BundleFile| BundleReport { file: file.name.clone(), outcome: examine(file) };
        let bundles = candidate.bundles().iter().map(report).collect();
        candidate.verified_bundles.replace(verified);
        Self { bundles, revoked_identities }
    }

    /// Stops counting the statements that were signed with a credential for which `is_revoked` holds.
    pub fn revoke(&mut self, is_revoked: impl Fn(&SignerName, &Credential) -> bool) {
        for BundleReport { outcome, .. } in &mut self.bundles {
            if let Ok(Attestation { signer, credential, .. }) = outcome
                && is_revoked(signer, credential)
            {
                *outcome = Err(revoked_fault(signer, credential, &mut self.revoked_identities));
            }
        }
    }

    /// Returns the statements of trusted parties, whichever tools those parties are trusted for.
    pub fn trusted(&self) -> impl Iterator<Item = &Attestation> {
        self.bundles.iter().flat_map(|bundle| &bundle.outcome)
    }

    /// Returns the parties that signed with a credential which has since been revoked.
    pub fn revoked_signers(&self) -> BTreeSet<&SignerName> {
        let by_key = self.bundles.iter().filter_map(|bundle| match &bundle.outcome {
            Err(BundleFault::RevokedKey { signer, .. }) => Some(signer),
            _ => None,
        });
        by_key.chain(self.revoked_identities.iter().map(|(signer, _)| signer)).collect()
    }

    /// Returns the most specific reason why no provenance counts.
    pub fn why_no_provenance(&self, measured: Digest) -> Refusal {
        if let Some((signer, identity)) = self.revoked_identities.first() {
            return Refusal::RevokedIdentity {
                signer: signer.clone(),
                identity: identity.to_string(),
            };
        }
        let faults = self.bundles.iter();
        let faults =
            faults.filter_map(|bundle| Some((bundle.outcome.as_ref().err()?, &bundle.file)));
        match faults.max() {
            Some((BundleFault::OtherImage { signed, signer }, _)) => {
                Refusal::OtherImage { measured, signed: *signed, signer: signer.clone() }
            }
            Some((fault, file)) => {
                Refusal::UnusableBundle { file: file.clone(), fault: fault.clone() }
            }
            None if self.bundles.is_empty() => Refusal::NoBundle,
            None => Refusal::MissingAttestation(Kind::Provenance),
        }
    }
}

/// Returns why a revoked credential's bundle does not count, and notes a keyless one in `identities`.
fn revoked_fault(
    signer: &SignerName,
    credential: &Credential,
    identities: &mut Vec<(SignerName, Credential)>,
) -> BundleFault {
    match credential {
        &Credential::Key(key) => BundleFault::RevokedKey { signer: signer.clone(), key },
        identity => {
            identities.push((signer.clone(), identity.clone()));
            BundleFault::UntrustedIdentity(format!("the revoked identity {identity}"))
        }
    }
}

/// Returns the statement in `bytes`, if a party in the policy signed it, `check_credential` accepts
/// the credential, and the statement is about `measurement`.
fn attestation_in(
    bytes: &[u8],
    measurement: Digest,
    policy: &Policy,
    searches: &mut usize,
    check_credential: &mut impl FnMut(&SignerName, &Credential) -> Result<(), BundleFault>,
) -> Result<Attestation, BundleFault> {
    let bundle = Bundle::parse(bytes)?;
    if !bundle.is_attestation() {
        return Err(BundleFault::PlainSignature);
    }
    let (signer, signed) = policy.verify(&bundle, measurement, searches)?;
    let signer = signer.name.clone();
    check_credential(&signer, &signed.credential)?;

    let statement = signed.statement()?;
    let other_type = || BundleFault::PredicateType(excerpt(&statement.predicate_type));
    let kind = statement.kind().ok_or_else(other_type)?;
    if statement.subjects().all(|subject| subject != measurement) {
        let signed = statement.subjects().next().ok_or(BundleFault::NotAStatement)?;
        return Err(BundleFault::OtherImage { signed, signer });
    }
    let predicate = Predicate::parse(kind, &statement.predicate).map_err(|error| {
        BundleFault::MalformedPredicate { kind, cause: excerpt(error.to_string()) }
    })?;
    let credential = signed.credential;
    let timestamp = signed.timestamp;
    Ok(Attestation {
        signer,
        credential,
        timestamp,
        statement: statement.into(),
        predicate: predicate.into(),
    })
}

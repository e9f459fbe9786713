//! The policy's rules. One whose evidence is missing fails.

use std::collections::BTreeSet;
use std::fmt;

use ampoule_base::text::{excerpt, list};
use ampoule_base::{Digest, Span};
use jiff::Timestamp;

use super::Expected;
use super::evidence::{Attestation, Evidence};
use crate::bundle::Credential;
use crate::component::{Finding, Inventory};
use crate::revocations::Revocations;
use crate::statement::provenance::Repository;
use crate::statement::{Kind, Predicate, Provenance};
use crate::{HostState, Manifest, Policy, Refusal, SignerName};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rule {
    RevocationList,
    Signature,
    Format,
    Requested,
    RevokedMeasurements,
    Quorum,
    SourceRepository,
    CleanTree,
    MaxAge,
    Attestations,
    RevokedComponents,
    Minimum,
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::RevocationList => "revocation-list",
            Self::Signature => "signature",
            Self::Format => "format",
            Self::Requested => "requested",
            Self::RevokedMeasurements => "revoked-measurements",
            Self::Quorum => "quorum",
            Self::SourceRepository => "source-repository",
            Self::CleanTree => "clean-tree",
            Self::MaxAge => "max-age",
            Self::Attestations => "attestations",
            Self::RevokedComponents => "revoked-components",
            Self::Minimum => "minimum",
        })
    }
}

/// Why a rule passed, or why it failed.
type Outcome = Result<String, Refusal>;

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Check {
    pub rule: Rule,
    pub outcome: Outcome,
}

impl Check {
    pub(super) fn passed(rule: Rule, reason: &str) -> Self {
        Self { rule, outcome: Ok(reason.into()) }
    }
}

/// The policy's own revocations and the list's together.
pub(super) fn revocations_in_force(
    policy: &Policy,
    host: &HostState,
    checks: &mut Vec<Check>,
) -> Revocations {
    let mut revoked = policy.revoked.clone();
    if let Some(list) = policy.revocation_list(host).transpose() {
        let outcome = list.map_err(Refusal::RevocationList).map(|list| {
            revoked.extend(list.revoked);
            format!("serial {} is valid until {}", list.serial, list.expires)
        });
        checks.push(Check { rule: Rule::RevocationList, outcome });
    }
    revoked
}

/// The distinct parties with provenance among `attestations`.
pub(super) fn voters(attestations: &[Attestation]) -> Vec<SignerName> {
    parties(attestations, Kind::Provenance)
}

fn parties(attestations: &[Attestation], kind: Kind) -> Vec<SignerName> {
    let of_kind = attestations.iter().filter(|it| it.predicate.kind() == kind);
    of_kind.map(|it| it.signer.clone()).collect::<BTreeSet<_>>().into_iter().collect()
}

/// All that a rule may look at. The image's signature has been checked already.
pub(super) struct RuleContext<'a> {
    pub measurement: Digest,
    pub manifest: &'a Manifest,
    pub policy: &'a Policy,
    pub revoked: &'a Revocations,
    pub now: Timestamp,
}

impl RuleContext<'_> {
    /// Records every rule that applies, and returns the attestations that count.
    pub fn apply_rules(
        &self,
        expected: &Expected,
        evidence: &Evidence,
        checks: &mut Vec<Check>,
    ) -> Vec<Attestation> {
        let mut record = |rule, outcome| checks.push(Check { rule, outcome });
        let require = &self.policy.require;
        if expected.name.is_some() || expected.measurement.is_some() {
            record(Rule::Requested, self.is_requested(expected));
        }
        if !self.revoked.measurements.is_empty() {
            record(Rule::RevokedMeasurements, self.is_not_revoked());
        }

        let trusted = evidence.trusted().cloned();
        let (mut counted, out_of_scope): (Vec<_>, Vec<_>) = trusted.partition(|attestation| {
            attestation.is_in_scope(self.policy, &self.manifest.tool.name)
        });
        record(Rule::Quorum, self.has_quorum(&counted, &out_of_scope, evidence));
        if let Some(allowed) = &require.source_repositories {
            let kept = self.keep_votes(&mut counted, |vote, build| is_from(allowed, vote, build));
            record(Rule::SourceRepository, kept.map(|()| format!("built from {}", list(allowed))));
        }
        if require.clean_tree {
            let kept = self.keep_votes(&mut counted, is_clean);
            record(Rule::CleanTree, kept.map(|()| "built from committed files alone".into()));
        }
        if let Some(max_age) = require.max_age {
            let kept = self
                .keep_votes(&mut counted, |vote, build| is_recent(max_age, self.now, vote, build));
            record(Rule::MaxAge, kept.map(|()| format!("signed within {max_age}")));
        }

        if !require.attestations.is_empty() {
            record(Rule::Attestations, self.has_attestations(&counted));
        }
        if !self.revoked.components.is_empty() {
            record(Rule::RevokedComponents, self.has_no_revoked_component(&counted));
        }
        if let Some(outcome) = self.meets_minimum() {
            record(Rule::Minimum, outcome);
        }
        counted
    }

    fn is_requested(&self, expected: &Expected) -> Outcome {
        let found = &self.manifest.tool.name;
        if let Some(expected) = expected.name.clone().filter(|name| name != found) {
            return Err(Refusal::OtherTool { expected, found: found.clone() });
        }
        match expected.measurement.filter(|&it| it != self.measurement) {
            Some(expected) => {
                Err(Refusal::OtherMeasurement { expected, measured: self.measurement })
            }
            None => Ok("it is the image that was asked for".into()),
        }
    }

    fn is_not_revoked(&self) -> Outcome {
        if self.revoked.measurements.contains(&self.measurement) {
            return Err(Refusal::RevokedImage(self.measurement));
        }
        Ok("this measurement is not revoked".into())
    }

    fn has_quorum(
        &self,
        counted: &[Attestation],
        out_of_scope: &[Attestation],
        evidence: &Evidence,
    ) -> Outcome {
        let (found, needed) = (voters(counted), self.policy.require.quorum);
        if found.len() >= needed {
            return Ok(format!("attested by {} ({needed} needed)", list(&found)));
        }
        if let ([], [signer, ..]) = (&found[..], &voters(out_of_scope)[..]) {
            let tool = self.manifest.tool.name.clone();
            return Err(Refusal::OutOfScope { signer: signer.clone(), tool });
        }
        let revoked = evidence.revoked_signers().into_iter();
        let revoked = revoked.filter(|signer| !found.contains(signer)).cloned().collect();
        Err(Refusal::NoQuorum { needed, found, revoked })
    }

    /// Drops the provenance that fails `test`. That refuses the image only if it costs the quorum,
    /// so that one party's unusable build cannot veto everyone else's.
    fn keep_votes(
        &self,
        counted: &mut Vec<Attestation>,
        test: impl Fn(&Attestation, &Provenance) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let fault = |attestation: &Attestation| match &attestation.predicate {
            Predicate::Provenance(build) => test(attestation, build).err(),
            _ => None,
        };
        let kept: Vec<_> = counted.iter().filter(|it| fault(it).is_none()).cloned().collect();
        let still_voting = voters(&kept);
        let mut lost = counted.iter().filter(|it| !still_voting.contains(&it.signer));
        match lost.find_map(fault) {
            Some(refusal) if still_voting.len() < self.policy.require.quorum => Err(refusal),
            _ => {
                *counted = kept;
                Ok(())
            }
        }
    }

    /// Evidence needs a quorum too. Otherwise one party could write a flattering SBOM or audit,
    /// and leave the others' out.
    fn has_evidence(&self, kind: Kind, counted: &[Attestation]) -> Result<(), Refusal> {
        match (parties(counted, kind), self.policy.require.quorum) {
            (found, _) if found.is_empty() => Err(Refusal::MissingAttestation(kind)),
            (found, needed) if found.len() < needed => {
                Err(Refusal::TooFewAttestations { kind, needed, found })
            }
            _ => Ok(()),
        }
    }

    fn has_attestations(&self, counted: &[Attestation]) -> Outcome {
        let required = &self.policy.require.attestations;
        required.iter().try_for_each(|&kind| self.has_evidence(kind, counted))?;
        let failed =
            |it: &&Attestation| matches!(&it.predicate, Predicate::Audit(audit) if !audit.passed());
        match counted.iter().find(failed).filter(|_| required.contains(&Kind::Audit)) {
            Some(audit) => Err(Refusal::FailedAudit { signer: audit.signer.clone() }),
            None => Ok(format!("signed: {}", list(required))),
        }
    }

    fn has_no_revoked_component(&self, counted: &[Attestation]) -> Outcome {
        self.has_evidence(Kind::Sbom, counted)?;
        let statements = counted.iter().map(|attestation| &attestation.predicate);
        let inventory = Inventory::new(&self.manifest.tool, statements);
        let mut unjudged = None;
        for range in &self.revoked.components {
            for Finding { package, doubt } in inventory.findings(range) {
                let (component, range) = (package.to_string(), range.clone());
                let Some(reason) = doubt else {
                    return Err(Refusal::RevokedComponent { component, range });
                };
                unjudged.get_or_insert(Refusal::UnjudgedComponent { component, range, reason });
            }
        }
        unjudged.map_or(Ok(()), Err)?;
        Ok("no trusted SBOM lists a revoked component".into())
    }

    fn meets_minimum(&self) -> Option<Outcome> {
        let tool = &self.manifest.tool;
        let minimum = self.policy.minimums.get(&tool.name)?;
        let wanted = match minimum.revision {
            0 => minimum.version.to_string(),
            revision => format!("{} (revision {revision})", minimum.version),
        };
        Some(if (&tool.version, tool.revision) < (&minimum.version, minimum.revision) {
            Err(Refusal::BelowMinimum { found: tool.to_string(), minimum: wanted })
        } else {
            Ok(format!("{tool} is at least {wanted}"))
        })
    }
}

/// A recipe kept elsewhere has a checkout of its own, and the kernel still comes from the builder's.
fn is_from(allowed: &[Repository], vote: &Attestation, build: &Provenance) -> Result<(), Refusal> {
    let is_allowed = |found: &Option<&str>| {
        found.and_then(|it| it.parse().ok()).is_some_and(|it| allowed.contains(&it))
    };
    let checkouts = build.checkouts().map(|checkout| checkout.repository.as_deref());
    match checkouts.chain(build.builder_repository().map(Some)).find(|found| !is_allowed(found)) {
        None => Ok(()),
        Some(found) => Err(Refusal::OtherRepository {
            signer: vote.signer.clone(),
            expected: allowed.into(),
            found: found.map(excerpt),
        }),
    }
}

fn is_clean(vote: &Attestation, build: &Provenance) -> Result<(), Refusal> {
    if build.checkouts().all(|checkout| checkout.dirty == Some(false)) && !build.has_dirty_builder()
    {
        return Ok(());
    }
    Err(Refusal::DirtyTree { signer: vote.signer.clone() })
}

fn is_recent(
    max_age: Span,
    now: Timestamp,
    vote: &Attestation,
    build: &Provenance,
) -> Result<(), Refusal> {
    let signed = match vote.credential {
        // The timestamp had to fall within the certificate's few minutes.
        Credential::Certificate(_) => vote.timestamp,
        // Anyone can get a fresh timestamp for an old signature, so the signer's own date binds too.
        Credential::Key(_) => {
            vote.timestamp.zip(build.run_details.metadata.finished_on).map(|(a, b)| a.min(b))
        }
    };
    let signer = vote.signer.clone();
    let Some(signed) = signed else { return Err(Refusal::NoTimestamp { signer }) };
    if now.duration_since(signed).unsigned_abs() > max_age.duration() {
        return Err(Refusal::TooOld { signer, signed, max_age });
    }
    Ok(())
}

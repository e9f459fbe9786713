//! The policy's rules. A rule fails if the evidence that it needs is missing.
//!
//! A party's provenance for an image is its vote, and the quorum is the number of votes needed.

use std::collections::BTreeSet;
use std::fmt;

use ampoule_base::text::{excerpt, list};
use ampoule_base::{Digest, Span};
use jiff::Timestamp;

use super::Expected;
use super::evidence::Evidence;
use super::followed::Installed;
use crate::bundle::Credential;
use crate::component::{Finding, Inventory};
use crate::policy::CatalogueRule;
use crate::revocations::Revocations;
use crate::statement::provenance::Repository;
use crate::statement::{Kind, Predicate, Provenance};
use crate::{Attestation, HostState, Manifest, Policy, Refusal, SignerName};

/// A rule of admission.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rule {
    /// The revocation list that the policy needs is installed and current.
    RevocationList,
    /// A trusted party's provenance covers the image's bytes.
    Signature,
    /// The archive and its manifest are well formed.
    Format,
    /// The image is the tool and the digest that were asked for.
    Requested,
    /// The image itself is not revoked.
    RevokedMeasurements,
    /// Enough parties attest to the image.
    Quorum,
    /// The image was built from a repository that the policy names.
    SourceRepository,
    /// The image was built from committed files alone.
    CleanTree,
    /// The image's provenance is recent enough.
    MaxAge,
    /// The image has the kinds of statement that the policy requires, and passed a required audit.
    Attestations,
    /// The image holds no revoked component.
    RevokedComponents,
    /// The tool is at least the policy's minimum version.
    Minimum,
    /// The image has no grant that the policy denies.
    Grants,
    /// Enough parties scanned the image recently, and found no more than the policy allows.
    Scan,
    /// The revocation list of a followed catalogue that the image answers to is current.
    Catalogue,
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
            Self::Grants => "grants",
            Self::Scan => "scan",
            Self::Catalogue => "catalogue",
        })
    }
}

/// Why a rule passed, or why it failed.
type Outcome = Result<String, Refusal>;

/// How one rule judged an image.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Check {
    /// The rule that was applied.
    pub rule: Rule,
    /// Why it passed, or why it failed.
    pub outcome: Outcome,
}

impl Check {
    pub(super) fn passed(rule: Rule, reason: &str) -> Self {
        Self { rule, outcome: Ok(reason.into()) }
    }
}

/// Returns what the policy and the host's list revoke together. If the policy needs a list, this
/// records a check, which fails if that list is unusable.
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

/// Checks that the list of a release which the image answers to has not expired.
pub(super) fn check_release(Installed { rule, release }: Installed<'_>, now: Timestamp) -> Check {
    let expires = release.list.expires;
    let outcome = match now < expires {
        true => Ok(format!(
            "{}, release {}, has a revocation list until {expires}",
            rule.name, release.serial
        )),
        false => Err(Refusal::ExpiredRelease { catalogue: rule.name.clone(), expired: expires }),
    };
    Check { rule: Rule::Catalogue, outcome }
}

/// Returns the distinct parties with provenance among `attestations`.
pub(super) fn voters(attestations: &[Attestation]) -> Vec<SignerName> {
    parties(attestations, Kind::Provenance)
}

/// Returns the distinct parties with a statement of `kind` among `attestations`.
fn parties(attestations: &[Attestation], kind: Kind) -> Vec<SignerName> {
    let of_kind = attestations.iter().filter(|attestation| attestation.predicate.kind() == kind);
    let signers: BTreeSet<_> = of_kind.map(|attestation| attestation.signer.clone()).collect();
    signers.into_iter().collect()
}

/// All that a rule may look at. The image's signature has been checked already.
pub(super) struct RuleContext<'a> {
    pub measurement: Digest,
    pub manifest: &'a Manifest,
    pub policy: &'a Policy,
    /// The catalogue that the host takes the tool from, if any.
    pub source: Option<&'a CatalogueRule>,
    /// How many parties must vote for the image.
    pub quorum: usize,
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
            record(Rule::Requested, self.check_requested(expected));
        }
        if !self.revoked.measurements.is_empty() {
            record(Rule::RevokedMeasurements, self.check_not_revoked());
        }

        let trusted = evidence.trusted().cloned();
        let (mut counted, out_of_scope): (Vec<_>, Vec<_>) = trusted.partition(|attestation| {
            attestation.is_in_scope(self.policy, &self.manifest.tool.name, self.source)
        });
        record(Rule::Quorum, self.check_quorum(&counted, &out_of_scope, evidence));
        if let Some(allowed) = &require.source_repositories {
            let kept =
                self.keep_votes(&mut counted, |vote, build| check_repository(allowed, vote, build));
            record(Rule::SourceRepository, kept.map(|()| format!("built from {}", list(allowed))));
        }
        if require.clean_tree {
            let kept = self.keep_votes(&mut counted, check_clean_tree);
            record(Rule::CleanTree, kept.map(|()| "built from committed files alone".into()));
        }
        if let Some(max_age) = require.max_age {
            let kept = self
                .keep_votes(&mut counted, |vote, build| check_age(max_age, self.now, vote, build));
            record(Rule::MaxAge, kept.map(|()| format!("signed within {max_age}")));
        }

        if !require.attestations.is_empty() {
            record(Rule::Attestations, self.check_attestations(&counted));
        }
        if !self.revoked.components.is_empty() {
            record(Rule::RevokedComponents, self.check_components(&counted));
        }
        if let Some(outcome) = self.check_minimum() {
            record(Rule::Minimum, outcome);
        }
        if !self.policy.grants.deny.is_empty() {
            record(Rule::Grants, self.check_grants());
        }
        counted
    }

    fn check_requested(&self, expected: &Expected) -> Outcome {
        let found = &self.manifest.tool.name;
        if let Some(expected) = expected.name.clone().filter(|name| name != found) {
            return Err(Refusal::OtherTool { expected, found: found.clone() });
        }
        match expected.measurement.filter(|&digest| digest != self.measurement) {
            Some(expected) => {
                Err(Refusal::OtherMeasurement { expected, measured: self.measurement })
            }
            None => Ok("it is the image that was asked for".into()),
        }
    }

    fn check_not_revoked(&self) -> Outcome {
        if self.revoked.measurements.contains(&self.measurement) {
            return Err(Refusal::RevokedImage(self.measurement));
        }
        Ok("this measurement is not revoked".into())
    }

    /// Checks that enough parties vote for the image. `out_of_scope` and `evidence` only serve to
    /// explain a refusal.
    fn check_quorum(
        &self,
        counted: &[Attestation],
        out_of_scope: &[Attestation],
        evidence: &Evidence,
    ) -> Outcome {
        let found = voters(counted);
        let needed = self.quorum;
        if found.len() >= needed {
            return Ok(format!("attested by {} ({needed} needed)", list(&found)));
        }
        if let ([], [signer, ..]) = (&found[..], &voters(out_of_scope)[..]) {
            let tool = self.manifest.tool.name.clone();
            let signer = signer.clone();
            return Err(match self.source.filter(|rule| !rule.signers.contains(&signer)) {
                Some(rule) => {
                    Refusal::OutsideCatalogue { signer, tool, catalogue: rule.name.clone() }
                }
                None => Refusal::OutOfScope { signer, tool },
            });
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
        let fault = |attestation: &Attestation| match &*attestation.predicate {
            Predicate::Provenance(build) => test(attestation, build).err(),
            _ => None,
        };
        let kept: Vec<_> =
            counted.iter().filter(|attestation| fault(attestation).is_none()).cloned().collect();
        let still_voting = voters(&kept);
        let mut lost =
            counted.iter().filter(|attestation| !still_voting.contains(&attestation.signer));
        match lost.find_map(fault) {
            Some(refusal) if still_voting.len() < self.quorum => Err(refusal),
            _ => {
                *counted = kept;
                Ok(())
            }
        }
    }

    /// Checks that a quorum of parties signed a statement of `kind`. Otherwise one party could
    /// write a flattering SBOM or audit, and leave the others' out.
    fn check_statement_quorum(&self, kind: Kind, counted: &[Attestation]) -> Result<(), Refusal> {
        match (parties(counted, kind), self.quorum) {
            (found, _) if found.is_empty() => Err(Refusal::MissingAttestation(kind)),
            (found, needed) if found.len() < needed => {
                Err(Refusal::TooFewAttestations { kind, needed, found })
            }
            _ => Ok(()),
        }
    }

    /// Checks that each required kind of statement has a quorum. If audits are required, every one
    /// that counts must also have passed.
    fn check_attestations(&self, counted: &[Attestation]) -> Outcome {
        let required = &self.policy.require.attestations;
        required.iter().try_for_each(|&kind| self.check_statement_quorum(kind, counted))?;
        let failed = |attestation: &&Attestation| match &*attestation.predicate {
            Predicate::Audit(audit) => !audit.passed(),
            _ => false,
        };
        match counted.iter().find(failed).filter(|_| required.contains(&Kind::Audit)) {
            Some(audit) => Err(Refusal::FailedAudit { signer: audit.signer.clone() }),
            None => Ok(format!("signed: {}", list(required))),
        }
    }

    /// Checks that a quorum signed SBOMs, and that the image holds nothing in a revoked range. A
    /// version that cannot be compared refuses the image too, but a certain match is reported
    /// first.
    fn check_components(&self, counted: &[Attestation]) -> Outcome {
        self.check_statement_quorum(Kind::Sbom, counted)?;
        let statements = counted.iter().map(|attestation| &*attestation.predicate);
        let inventory = Inventory::new(&self.manifest.tool, statements);
        let mut unjudged = None;
        for range in &self.revoked.components {
            for Finding { package, doubt } in inventory.findings(range) {
                let component = package.to_string();
                let range = range.clone();
                let Some(reason) = doubt else {
                    return Err(Refusal::RevokedComponent { component, range });
                };
                unjudged.get_or_insert(Refusal::UnjudgedComponent { component, range, reason });
            }
        }
        unjudged.map_or(Ok(()), Err)?;
        Ok("no trusted SBOM lists a revoked component".into())
    }

    fn check_grants(&self) -> Outcome {
        let rules = &self.policy.grants;
        let tool = &self.manifest.tool.name;
        let allowed = rules.allow.get(tool).cloned().unwrap_or_default();
        let denied = &(&self.manifest.capabilities.all_grants() & &rules.deny) - &allowed;
        if denied.is_empty() {
            return Ok("the image has no grant that the policy denies it".into());
        }
        Err(Refusal::DeniedGrants { tool: tool.clone(), grants: denied.into_iter().collect() })
    }

    /// Checks the tool's version and revision, or returns `None` if the policy sets no minimum.
    fn check_minimum(&self) -> Option<Outcome> {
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

/// Checks that every checkout, and any repository that the builder states, is in `allowed`. A
/// recipe kept elsewhere has a checkout of its own, and the kernel still comes from the builder's.
fn check_repository(
    allowed: &[Repository],
    vote: &Attestation,
    build: &Provenance,
) -> Result<(), Refusal> {
    let is_allowed = |found: &Option<&str>| {
        found
            .and_then(|text| text.parse().ok())
            .is_some_and(|repository| allowed.contains(&repository))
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

/// Checks that every checkout is known to be clean, and that the builder is not marked as dirty.
fn check_clean_tree(vote: &Attestation, build: &Provenance) -> Result<(), Refusal> {
    if build.checkouts().all(|checkout| checkout.dirty == Some(false)) && !build.has_dirty_builder()
    {
        return Ok(());
    }
    Err(Refusal::DirtyTree { signer: vote.signer.clone() })
}

/// Checks that the provenance has a verified time within `max_age` of `now`, before it or after it.
fn check_age(
    max_age: Span,
    now: Timestamp,
    vote: &Attestation,
    build: &Provenance,
) -> Result<(), Refusal> {
    let signed = match vote.credential {
        // The timestamp had to fall within the certificate's few minutes.
        Credential::Certificate(_) => vote.timestamp,
        // Anyone can get a fresh timestamp for an old signature, so the earlier of that and the
        // signer's own date counts.
        Credential::Key(_) => vote
            .timestamp
            .zip(build.run_details.metadata.finished_on)
            .map(|(stamped, finished)| stamped.min(finished)),
    };
    let signer = vote.signer.clone();
    let Some(signed) = signed else { return Err(Refusal::NoTimestamp { signer }) };
    if now.duration_since(signed).unsigned_abs() > max_age.duration() {
        return Err(Refusal::TooOld { signer, signed, max_age });
    }
    Ok(())
}

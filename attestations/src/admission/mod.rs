//! The gate. Signatures are checked first; only then is the image decompressed or parsed.

mod evidence;
mod refusal;
mod rules;

use std::sync::Arc;

pub use self::evidence::{Attestation, BundleFault, BundleReport};
pub use self::refusal::Refusal;
pub use self::rules::{Check, Rule};
use crate::archive::{self, Contents, Member};
use crate::policy::egress::EgressPolicy;
use crate::statement::Kind;
use crate::{Candidate, Digest, Manifest, Policy, SignerName, ToolName};

/// An image that the policy accepts, and the very bytes that were measured.
#[derive(Debug)]
pub struct VerifiedImage {
    measurement: Digest,
    contents: Contents,
    signers: Vec<SignerName>,
    attestations: Vec<Attestation>,
    egress: Arc<EgressPolicy>,
}

impl VerifiedImage {
    pub fn measurement(&self) -> Digest {
        self.measurement
    }

    pub fn manifest(&self) -> &Manifest {
        &self.contents.manifest
    }

    /// A WebAssembly image has none.
    pub fn kernel(&self) -> Option<&Member> {
        self.contents.kernel.as_ref()
    }

    pub fn kernel_config(&self) -> Option<&Member> {
        self.contents.kernel_config.as_ref()
    }

    pub fn initrd(&self) -> &Member {
        &self.contents.initrd
    }

    /// The parties whose provenance counted towards the quorum.
    pub fn signers(&self) -> &[SignerName] {
        &self.signers
    }

    /// From the policy that admitted it, so that no call can be made under other rules.
    pub fn egress_policy(&self) -> &Arc<EgressPolicy> {
        &self.egress
    }

    /// The statements that counted.
    pub fn attestations(&self) -> &[Attestation] {
        &self.attestations
    }
}

/// What the caller asked for by name. A valid image of something else must not answer for it.
#[derive(Debug, Clone, Default)]
pub struct Expected {
    pub name: Option<ToolName>,
    pub measurement: Option<Digest>,
}

/// A verdict, and how it was reached.
#[derive(Debug)]
pub struct Assessment {
    pub measurement: Digest,
    /// Present once a trusted signature has made the image safe to open.
    pub manifest: Option<Manifest>,
    pub bundles: Vec<BundleReport>,
    /// The rules that applied, in order.
    pub checks: Vec<Check>,
    /// The image, or the first rule that failed.
    pub verdict: Result<VerifiedImage, Refusal>,
}

/// Admits `candidate`, or says why not.
pub fn admit(
    candidate: &Candidate,
    policy: &Policy,
    expected: &Expected,
) -> Result<VerifiedImage, Refusal> {
    assess(candidate, policy, expected).verdict
}

/// [`admit`], with an account of every bundle and rule.
pub fn assess(candidate: &Candidate, policy: &Policy, expected: &Expected) -> Assessment {
    let measurement = candidate.measurement();
    let mut checks = Vec::new();
    let revoked = rules::revocations_in_force(policy, &mut checks);
    let bundles = evidence::examine(candidate, policy, &revoked);
    let mut manifest = None;

    let verdict = open(candidate, &bundles, &mut checks).and_then(|contents| {
        manifest = Some(contents.manifest.clone());
        let case =
            rules::Case { measurement, manifest: &contents.manifest, policy, revoked: &revoked };
        let attestations = case.apply_rules(expected, &bundles, &mut checks);
        match checks.iter().find_map(|check| check.outcome.as_ref().err()) {
            Some(refusal) => Err(refusal.clone()),
            None => {
                let signers = rules::voters(&attestations);
                let egress = policy.egress.clone();
                Ok(VerifiedImage { measurement, contents, signers, attestations, egress })
            }
        }
    });
    Assessment { measurement, manifest, bundles, checks, verdict }
}

/// Unpacks the image if, and only if, a trusted party's provenance covers its bytes.
fn open(
    candidate: &Candidate,
    bundles: &[BundleReport],
    checks: &mut Vec<Check>,
) -> Result<Contents, Refusal> {
    let is_provenance =
        |attestation: &Attestation| attestation.predicate.kind() == Kind::Provenance;
    let (rule, refusal) = if bundles.iter().flat_map(|bundle| &bundle.outcome).any(is_provenance) {
        checks.push(Check::passed(
            Rule::Signature,
            "a trusted signer's provenance covers these bytes",
        ));
        match archive::unpack(&candidate.image) {
            Ok(contents) => return Ok(contents),
            Err(fault) => (Rule::Format, Refusal::MalformedImage(fault)),
        }
    } else {
        (Rule::Signature, evidence::why_uncovered(candidate.measurement(), bundles))
    };
    checks.push(Check { rule, outcome: Err(refusal.clone()) });
    Err(refusal)
}

//! Admission at the current time, with its result as views.

use std::fmt;
use std::sync::{Arc, OnceLock};

use ampoule_admission as current;
use ampoule_admission::archive::Member;
use ampoule_admission::bundle::Credential;
use ampoule_admission::policy::egress::EgressPolicy;
use ampoule_admission::{Expected, SignerName};
use ampoule_base::Digest;
use jiff::Timestamp;

use crate::statement::{Predicate, Statement};
use crate::{BundleFault, Candidate, Manifest, Policy, Refusal};

/// An image that the policy accepts, and the very bytes that were measured.
#[derive(Debug)]
pub struct VerifiedImage {
    image: current::VerifiedImage,
    manifest: Manifest,
    /// The views of the statements. They are made on first use, since an SBOM is large.
    attestations: OnceLock<Vec<Attestation>>,
}

/// A verdict, and how it was reached.
#[derive(Debug)]
pub struct Assessment {
    /// The SHA-256 of the image's bytes.
    pub measurement: Digest,
    /// The manifest, once a trusted signature has made the image safe to open.
    pub manifest: Option<Manifest>,
    /// What each bundle turned out to be.
    pub bundles: Vec<BundleReport>,
    /// The rules that applied, in order. One that [`Rule`] cannot name counts only in the verdict.
    pub checks: Vec<Check>,
    /// The image, or the first rule that failed.
    pub verdict: Result<VerifiedImage, Refusal>,
}

/// A statement about an image, signed by a party in the policy.
#[derive(Debug, Clone)]
pub struct Attestation {
    /// The party that signed it.
    pub signer: SignerName,
    /// The key or the certificate that it was signed with.
    pub credential: Credential,
    /// The earliest time that a trusted log or timestamp authority vouches for.
    pub timestamp: Option<Timestamp>,
    /// The statement as it was signed.
    pub statement: Statement,
    /// What the statement says.
    pub predicate: Predicate,
}

/// What one bundle turned out to be.
#[derive(Debug, Clone)]
pub struct BundleReport {
    /// The bundle's file name.
    pub file: String,
    /// Its statement, or why it does not count.
    pub outcome: Result<Attestation, BundleFault>,
}

/// How one rule judged an image.
#[derive(Debug, Clone)]
pub struct Check {
    /// The rule that was applied.
    pub rule: Rule,
    /// Why it passed, or why it failed.
    pub outcome: Result<String, Refusal>,
}

/// A rule of admission.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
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
    /// It was built from a repository that the policy names.
    SourceRepository,
    /// It was built from committed files alone.
    CleanTree,
    /// Its provenance is recent enough.
    MaxAge,
    /// It has the kinds of statement that the policy requires.
    Attestations,
    /// It holds no revoked component.
    RevokedComponents,
    /// The tool is at least the policy's minimum version.
    Minimum,
}

/// Each rule of the first release, with its successor.
const RULES: [(Rule, current::Rule); 12] = [
    (Rule::RevocationList, current::Rule::RevocationList),
    (Rule::Signature, current::Rule::Signature),
    (Rule::Format, current::Rule::Format),
    (Rule::Requested, current::Rule::Requested),
    (Rule::RevokedMeasurements, current::Rule::RevokedMeasurements),
    (Rule::Quorum, current::Rule::Quorum),
    (Rule::SourceRepository, current::Rule::SourceRepository),
    (Rule::CleanTree, current::Rule::CleanTree),
    (Rule::MaxAge, current::Rule::MaxAge),
    (Rule::Attestations, current::Rule::Attestations),
    (Rule::RevokedComponents, current::Rule::RevokedComponents),
    (Rule::Minimum, current::Rule::Minimum),
];

/// Admits `candidate`, or says why not.
pub fn admit(
    candidate: &Candidate,
    policy: &Policy,
    expected: &Expected,
) -> Result<VerifiedImage, Refusal> {
    policy.as_ref().admit(candidate.as_ref(), expected)?.try_into()
}

/// Judges `candidate` as [`admit`] does, with an account of every bundle and rule.
pub fn assess(candidate: &Candidate, policy: &Policy, expected: &Expected) -> Assessment {
    let assessment = policy.as_ref().assess(candidate.as_ref(), expected);
    let report = |bundle: current::BundleReport| BundleReport {
        file: bundle.file,
        outcome: bundle.outcome.map_err(BundleFault::from).and_then(Attestation::view_of),
    };
    let check = |check: current::Check| {
        let (rule, _) = RULES.into_iter().find(|(_, rule)| *rule == check.rule)?;
        Some(Check { rule, outcome: check.outcome.map_err(Refusal::from) })
    };
    let mut checks: Vec<_> = assessment.checks.into_iter().filter_map(check).collect();
    let manifest = assessment.manifest.as_ref().map(Manifest::try_from).transpose();
    let manifest = manifest.unwrap_or_else(|fault| {
        checks.push(Check { rule: Rule::Format, outcome: Err(Refusal::MalformedImage(fault)) });
        None
    });
    Assessment {
        measurement: assessment.measurement,
        manifest,
        bundles: assessment.bundles.into_iter().map(report).collect(),
        checks,
        verdict: assessment.verdict.map_err(Refusal::from).and_then(VerifiedImage::try_from),
    }
}

impl VerifiedImage {
    /// Returns the SHA-256 of the image's bytes.
    pub fn measurement(&self) -> Digest {
        self.image.measurement()
    }

    /// Returns what the image is, and the most that its tool may do.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// Returns the kernel, which a WebAssembly image lacks.
    pub fn kernel(&self) -> Option<&Member> {
        self.image.kernel()
    }

    /// Returns the kernel's configuration, which a WebAssembly image lacks.
    pub fn kernel_config(&self) -> Option<&Member> {
        self.image.kernel_config()
    }

    /// Returns the guest's root, as a cpio archive.
    pub fn initrd(&self) -> &Member {
        self.image.initrd()
    }

    /// Returns the parties whose provenance counted towards the quorum.
    pub fn signers(&self) -> &[SignerName] {
        self.image.signers()
    }

    /// Returns the egress rules of the policy that admitted the image.
    pub fn egress_policy(&self) -> &Arc<EgressPolicy> {
        self.image.egress_policy()
    }

    /// Returns the statements that counted, of the kinds that [`Predicate`] has.
    pub fn attestations(&self) -> &[Attestation] {
        self.attestations.get_or_init(|| {
            self.image.attestations().iter().cloned().flat_map(Attestation::view_of).collect()
        })
    }
}

/// Refuses an image whose manifest a [`Manifest`] cannot describe.
impl TryFrom<current::VerifiedImage> for VerifiedImage {
    type Error = Refusal;

    fn try_from(image: current::VerifiedImage) -> Result<Self, Refusal> {
        let manifest = Manifest::try_from(image.manifest()).map_err(Refusal::MalformedImage)?;
        Ok(Self { image, manifest, attestations: OnceLock::new() })
    }
}

impl AsRef<current::VerifiedImage> for VerifiedImage {
    fn as_ref(&self) -> &current::VerifiedImage {
        &self.image
    }
}

impl Attestation {
    /// Makes the view of an attestation. A statement of a later kind is reported as the first
    /// release would have reported it.
    fn view_of(attestation: current::Attestation) -> Result<Self, BundleFault> {
        let current::Attestation { signer, credential, timestamp, statement, predicate, .. } =
            attestation;
        let other_type = BundleFault::PredicateType(predicate.kind().predicate_type().into());
        let predicate = Predicate::view_of(Arc::unwrap_or_clone(predicate)).ok_or(other_type)?;
        Ok(Self {
            signer,
            credential,
            timestamp,
            statement: Arc::unwrap_or_clone(statement).into(),
            predicate,
        })
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        RULES.iter().filter(|(view, _)| view == self).try_for_each(|(_, rule)| rule.fmt(f))
    }
}

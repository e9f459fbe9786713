//! Decides whether an image may run. Signatures are checked first, and only then is the image
//! decompressed or parsed.

mod evidence;
mod followed;
mod rules;
mod scan;

use std::sync::Arc;

use ampoule_base::Digest;

pub use self::evidence::BundleReport;
use self::evidence::Evidence;
use self::followed::Followed;
pub use self::rules::{Check, Rule};
pub use self::scan::{ScanAllowance, SignedScan, newest_scans};
use crate::archive::{Contents, Member};
use crate::bundle::Credential;
use crate::component::Inventory;
use crate::policy::CatalogueRule;
use crate::policy::egress::EgressPolicy;
use crate::policy::{GatewayRules, McpRules};
use crate::statement::Kind;
use crate::{Attestation, Candidate, HostState, Manifest, Policy, Refusal, SignerName, ToolName};

/// An image that the policy accepts, and the very bytes that were measured.
#[derive(Debug)]
pub struct VerifiedImage {
    measurement: Digest,
    contents: Arc<Contents>,
    signers: Vec<SignerName>,
    quorum: usize,
    attestations: Vec<Attestation>,
    scan_allowance: Option<ScanAllowance>,
    egress: Arc<EgressPolicy>,
    gateway: Arc<GatewayRules>,
    mcp: Arc<McpRules>,
    may_share_preparation: bool,
}

impl VerifiedImage {
    /// Returns the SHA-256 of the image's bytes.
    pub fn measurement(&self) -> Digest {
        self.measurement
    }

    /// Returns what the image is, and the most that its tool may do.
    pub fn manifest(&self) -> &Manifest {
        &self.contents.manifest
    }

    /// Returns the kernel, which a WebAssembly image lacks.
    pub fn kernel(&self) -> Option<&Member> {
        self.contents.kernel.as_ref()
    }

    /// Returns the kernel's configuration, which a WebAssembly image lacks.
    pub fn kernel_config(&self) -> Option<&Member> {
        self.contents.kernel_config.as_ref()
    }

    /// Returns the files that the kernel starts with, as a cpio archive. Without a root disk, they
    /// are all the guest's files.
    pub fn initrd(&self) -> &Member {
        &self.contents.initrd
    }

    /// Returns the guest's root disk, if its manifest has one.
    pub fn root(&self) -> Option<&Member> {
        self.contents.root.as_ref()
    }

    /// Returns all that the image holds.
    pub fn contents(&self) -> &Contents {
        &self.contents
    }

    /// Returns the parties whose provenance counted towards the quorum.
    pub fn signers(&self) -> &[SignerName] {
        &self.signers
    }

    /// Returns how many parties had to vote for the image.
    pub fn quorum(&self) -> usize {
        self.quorum
    }

    /// Returns the egress rules of the policy that admitted the image. They stay with the image, so
    /// that no call can be made under other rules.
    pub fn egress_policy(&self) -> &Arc<EgressPolicy> {
        &self.egress
    }

    /// Returns the rest of that policy's egress rules.
    pub fn gateway_rules(&self) -> &Arc<GatewayRules> {
        &self.gateway
    }

    /// Returns what that policy lets MCP servers do.
    pub fn mcp_rules(&self) -> &McpRules {
        &self.mcp
    }

    /// Returns whether that policy lets this tool's calls start from one prepared snapshot.
    pub fn may_share_preparation(&self) -> bool {
        self.may_share_preparation
    }

    /// Returns the statements that counted.
    pub fn attestations(&self) -> &[Attestation] {
        &self.attestations
    }

    /// Returns what the policy's scan rule let pass, if it has one.
    pub fn scan_allowance(&self) -> Option<&ScanAllowance> {
        self.scan_allowance.as_ref()
    }
}

/// What the caller asked for by name. A valid image of something else must not answer for it.
#[derive(Debug, Clone, Default)]
pub struct Expected {
    /// The tool that the manifest must name, if the caller asked for one.
    pub name: Option<ToolName>,
    /// The digest that the image must have, if the caller asked for one.
    pub measurement: Option<Digest>,
}

/// A verdict, and how it was reached.
#[derive(Debug)]
#[non_exhaustive]
pub struct Assessment {
    /// The SHA-256 of the image's bytes.
    pub measurement: Digest,
    /// The manifest, once a trusted signature has made the image safe to open.
    pub manifest: Option<Manifest>,
    /// The catalogue that the host takes the tool from, if any.
    pub source: Option<CatalogueRule>,
    /// What each bundle turned out to be.
    pub bundles: Vec<BundleReport>,
    /// The rules that applied, in order.
    pub checks: Vec<Check>,
    /// The admitted image, or the reason to refuse it. A missing signature or a malformed image
    /// comes first, and then the first rule that failed.
    pub verdict: Result<VerifiedImage, Refusal>,
}

impl Assessment {
    /// Returns what the image holds, even if a rule refuses it. It is `None` unless a trusted
    /// signature made the image safe to open.
    pub fn inventory(&self, policy: &Policy) -> Option<Inventory> {
        let tool = &self.manifest.as_ref()?.tool;
        Some(Inventory::new(tool, self.in_scope(policy).map(|attestation| &*attestation.predicate)))
    }

    /// Returns the statements whose signers are trusted for this tool, even if a rule refuses it.
    pub fn in_scope(&self, policy: &Policy) -> impl Iterator<Item = &Attestation> + Clone {
        let tool = self.manifest.as_ref().map(|manifest| &manifest.tool.name);
        let trusted = self.bundles.iter().flat_map(|bundle| &bundle.outcome);
        trusted.filter(move |one| {
            tool.is_some_and(|tool| one.is_in_scope(policy, tool, self.source.as_ref()))
        })
    }

    /// Returns whether the image would be admitted, but for an open finding in a scan.
    pub fn is_refused_only_for_findings(&self) -> bool {
        let mut refusals = self.checks.iter().filter_map(|check| check.outcome.as_ref().err());
        self.verdict.is_err() && refusals.all(|refusal| matches!(refusal, Refusal::OpenFinding(_)))
    }
}

/// An image that a trusted party signed, and that the policy's other rules may still refuse.
/// It can be read but not run, since every back end wants a [`VerifiedImage`].
#[derive(Debug)]
#[non_exhaustive]
pub struct SignedImage {
    /// The SHA-256 of the image's bytes.
    pub measurement: Digest,
    /// The image's manifest and its other members.
    pub contents: Arc<Contents>,
    /// The packages that the image holds, according to trusted statements.
    pub inventory: Inventory,
    /// The statements whose signers are trusted for this tool.
    pub attestations: Vec<Attestation>,
    /// How many parties must vote for this tool.
    pub quorum: usize,
    /// The first rule that it fails, if any.
    pub refusal: Option<Refusal>,
}

/// Opens an image for review. A revoked image opens too, but one with no trusted signature does
/// not.
pub fn open_signed(
    candidate: &Candidate,
    policy: &Policy,
    expected: &Expected,
    host: &HostState,
) -> Result<SignedImage, Refusal> {
    let assessment = assess(candidate, policy, expected, host);
    let attestations = assessment.in_scope(policy).cloned().collect();
    let (inventory, refusal) = match (assessment.inventory(policy), assessment.verdict) {
        (Some(inventory), verdict) => (inventory, verdict.err()),
        (None, verdict) => return Err(verdict.err().unwrap_or(Refusal::NoBundle)),
    };
    let contents = candidate.unpack().map_err(Refusal::MalformedImage)?;
    Ok(SignedImage {
        measurement: assessment.measurement,
        contents,
        inventory,
        attestations,
        quorum: quorum_for(policy, assessment.source.as_ref()),
        refusal,
    })
}

/// Admits `candidate`, or says why not.
pub fn admit(
    candidate: &Candidate,
    policy: &Policy,
    expected: &Expected,
    host: &HostState,
) -> Result<VerifiedImage, Refusal> {
    assess(candidate, policy, expected, host).verdict
}

/// Judges `candidate` as [`admit`] does, with an account of every bundle and rule.
pub fn assess(
    candidate: &Candidate,
    policy: &Policy,
    expected: &Expected,
    host: &HostState,
) -> Assessment {
    let measurement = candidate.measurement();
    let mut checks = Vec::new();
    let mut revoked = rules::revocations_in_force(policy, host, &mut checks);
    let followed = Followed::new(policy, host);
    let is_revoked_for_all = |signer: &SignerName, credential: &Credential| {
        revoked.has_credential(credential) || followed.revokes_for_every_tool(signer, credential)
    };
    let mut evidence = Evidence::examine(candidate, policy, host.now, is_revoked_for_all);
    let mut manifest = None;
    let mut source = None;

    let verdict = unpack_if_signed(candidate, &evidence, &mut checks).and_then(|contents| {
        manifest = Some(contents.manifest.clone());
        let tool = &contents.manifest.tool.name;
        source = followed.source_of(tool).unwrap_or_else(|refusal| {
            checks.push(Check { rule: Rule::Catalogue, outcome: Err(refusal) });
            None
        });
        let signers = evidence.trusted().map(|attestation| &attestation.signer).collect();
        for installed in followed.with_lists_for(source, &signers) {
            checks.push(rules::check_release(installed, host.now));
            revoked.extend(installed.release.list.revoked.clone());
            evidence.revoke(|signer, credential| installed.revokes(signer, credential));
        }
        let quorum = quorum_for(policy, source);
        let context = rules::RuleContext {
            measurement,
            manifest: &contents.manifest,
            policy,
            source,
            quorum,
            revoked: &revoked,
            now: host.now,
        };
        let attestations = context.apply_rules(expected, &evidence, &mut checks);
        let scanned = policy.scan.as_ref().map(|rule| scan::check(rule, tool, &attestations, host));
        checks.extend(scanned.iter().map(|outcome| Check {
            rule: Rule::Scan,
            outcome: outcome.as_ref().map(ToString::to_string).map_err(Clone::clone),
        }));
        match checks.iter().find_map(|check| check.outcome.as_ref().err()) {
            Some(refusal) => Err(refusal.clone()),
            None => {
                let signers = rules::voters(&attestations);
                let egress = policy.egress.clone();
                let scan_allowance = scanned.transpose()?;
                Ok(VerifiedImage {
                    may_share_preparation: policy.preparation.shared.contains(tool),
                    measurement,
                    contents,
                    signers,
                    quorum,
                    attestations,
                    scan_allowance,
                    egress,
                    gateway: policy.gateway.clone(),
                    mcp: policy.mcp.clone(),
                })
            }
        }
    });
    let source = source.cloned();
    Assessment { measurement, manifest, source, bundles: evidence.bundles, checks, verdict }
}

fn quorum_for(policy: &Policy, source: Option<&CatalogueRule>) -> usize {
    source.map_or(policy.quorum(), |catalogue| catalogue.quorum)
}

/// Unpacks the image if, and only if, a trusted party's provenance covers its bytes.
fn unpack_if_signed(
    candidate: &Candidate,
    evidence: &Evidence,
    checks: &mut Vec<Check>,
) -> Result<Arc<Contents>, Refusal> {
    let is_provenance =
        |attestation: &Attestation| attestation.predicate.kind() == Kind::Provenance;
    let (rule, refusal) = if evidence.trusted().any(is_provenance) {
        checks.push(Check::passed(
            Rule::Signature,
            "a trusted signer's provenance covers these bytes",
        ));
        match candidate.unpack() {
            Ok(contents) => return Ok(contents),
            Err(fault) => (Rule::Format, Refusal::MalformedImage(fault)),
        }
    } else {
        (Rule::Signature, evidence.why_no_provenance(candidate.measurement()))
    };
    checks.push(Check { rule, outcome: Err(refusal.clone()) });
    Err(refusal)
}

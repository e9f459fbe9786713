//! The trust policy: whose word a host takes, and what they must have said.

mod catalogue;
mod credentials;
pub mod egress;
mod gateway;
mod mcp;
mod parse;
mod revocation_list;
pub(crate) mod scan;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use ampoule_base::files::ReadError;
use ampoule_base::toml_file::{LineError, TomlFile};
use ampoule_base::{Digest, Span};
use serde::Deserialize;

pub use self::catalogue::CatalogueRule;
use self::credentials::CredentialIndex;
pub use self::gateway::{DummyRule, GatewayRules, SecretPlace};
pub use self::mcp::McpRules;
pub use self::revocation_list::{HighestSerials, HostState, ListFault, ListUpdate};
pub use self::scan::Exception;
use self::scan::ScanRule;
use crate::bundle::{Bundle, Credential, Signed, SigstoreRoot};
use crate::identity::Identity;
use crate::manifest::{Grant, Isolation};
use crate::revocations::Revocations;
use crate::statement::Kind;
use crate::statement::provenance::Repository;
use crate::{BundleFault, PublicKey, SignerName, ToolName, Version};

/// The version of `policy.toml`'s format that this release reads.
pub const FORMAT: u32 = 1;
/// With up to this many keys in the policy, every key is tried on every bundle.
const FEW_KEYS: usize = 8;

/// A policy that has been checked. It cannot be changed, only read.
#[derive(Debug)]
pub struct Policy {
    digest: Digest,
    signers: Vec<Signer>,
    credentials: CredentialIndex,
    catalogues: Vec<CatalogueRule>,
    pub(crate) require: Requirements,
    pub(crate) minimums: BTreeMap<ToolName, Minimum>,
    pub(crate) revoked: Revocations,
    pub(crate) sigstore_root: SigstoreRoot,
    list_rule: Option<ListRule>,
    pub(crate) scan: Option<ScanRule>,
    isolation: IsolationRules,
    pub(crate) grants: GrantRules,
    pub(crate) egress: Arc<egress::EgressPolicy>,
    pub(crate) gateway: Arc<GatewayRules>,
    pub(crate) mcp: Arc<McpRules>,
    pub(crate) preparation: PreparationRules,
}

/// A party that the policy trusts. However many credentials it has, it has one vote.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Signer {
    /// The party's name, which is unique in the policy.
    pub name: SignerName,
    /// The keys that it signs with.
    pub keys: Vec<PublicKey>,
    /// The keyless identities that it signs under.
    pub identities: Vec<Identity>,
    /// The tools that it is trusted for. `None` means every tool.
    pub tools: Option<BTreeSet<ToolName>>,
}

/// The policy's `[require]` section, once it has been checked.
#[derive(Debug, Clone)]
pub(crate) struct Requirements {
    pub quorum: usize,
    pub attestations: BTreeSet<Kind>,
    pub source_repositories: Option<Vec<Repository>>,
    pub clean_tree: bool,
    pub max_age: Option<Span>,
}

/// The oldest release of one tool that the policy allows.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Minimum {
    pub version: Version,
    /// The lowest revision of exactly `version`. A later version starts counting again.
    #[serde(default)]
    pub revision: u32,
}

/// The policy's `[revocation-list]` section: who must sign the list, and its lowest serial.
#[derive(Debug, Clone)]
struct ListRule {
    signer: SignerName,
    minimum_serial: u64,
}

/// The policy's `[grants]` section: the grants that no image may have, and the exceptions.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct GrantRules {
    pub deny: BTreeSet<Grant>,
    /// The denied grants that each named tool may have after all.
    pub allow: BTreeMap<ToolName, BTreeSet<Grant>>,
}

/// The policy's `[preparation]` section.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct PreparationRules {
    /// The tools whose calls may all start from one snapshot of their preparation.
    pub shared: BTreeSet<ToolName>,
}

/// What the runtime may boot an admitted image on.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct IsolationRules {
    /// Whether emulation, which is not a security boundary, may be used where KVM does not work.
    pub allow_emulation: bool,
    /// Whether WebAssembly images may run, which they may unless this says otherwise.
    pub allow_wasm: Option<bool>,
    /// The weakest isolation that any Linux image may run in. It can only raise an image's own.
    pub minimum: Option<Isolation>,
    /// The weakest isolation for each named tool, of either platform. It too can only raise it.
    pub tools: BTreeMap<ToolName, Isolation>,
    /// Whether snapshots are forbidden, so that no two guests' kernels share a secret.
    pub cold_boot: bool,
    /// The only VMM executables that may be started. `None` allows any.
    pub vmm_digests: Option<VmmDigests>,
}

/// The digests of the only VMM executables that may be started.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "BTreeSet<Digest>")]
pub struct VmmDigests(BTreeSet<Digest>);

impl VmmDigests {
    /// Returns the digests, of which there is at least one.
    pub fn to_set(&self) -> BTreeSet<Digest> {
        self.0.clone()
    }

    /// Returns whether the executable with `digest` may be started.
    pub fn contains(&self, digest: Digest) -> bool {
        self.0.contains(&digest)
    }
}

impl TryFrom<BTreeSet<Digest>> for VmmDigests {
    type Error = &'static str;

    fn try_from(digests: BTreeSet<Digest>) -> Result<Self, Self::Error> {
        if digests.is_empty() {
            return Err(
                "an empty list would allow no VMM; add what `ampoule doctor` shows, or remove it",
            );
        }
        Ok(Self(digests))
    }
}

impl Policy {
    /// Reads a policy. If it names a Sigstore trusted root, `read_file` is asked for that text.
    pub fn parse(
        file: &TomlFile,
        read_file: impl FnOnce(&Path) -> Result<String, ReadError>,
    ) -> Result<Self, LineError> {
        parse::policy(file, read_file)
    }

    /// Returns the digest of the policy's text, for logs.
    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// Returns digests of all that decides whose signature a bundle has: the policy's text, and that
    /// of any trusted root which it names.
    pub(crate) fn trust_digests(&self) -> (Digest, Option<Digest>) {
        (self.digest, self.sigstore_root.digest)
    }

    /// Returns the parties that the policy trusts.
    pub fn signers(&self) -> &[Signer] {
        &self.signers
    }

    /// Returns how many parties must attest to an image.
    pub fn quorum(&self) -> usize {
        self.require.quorum
    }

    /// Returns the rules on the network requests of every call.
    pub fn egress(&self) -> &egress::EgressPolicy {
        &self.egress
    }

    /// Returns the rest of those rules.
    pub fn gateway(&self) -> &GatewayRules {
        &self.gateway
    }

    /// Returns the rules on what an admitted image may run in.
    pub fn isolation(&self) -> &IsolationRules {
        &self.isolation
    }

    /// Returns whether `identity` is, or could be, one that a signer is trusted under.
    pub fn trusts_identity(&self, identity: &Identity) -> bool {
        self.credentials.overlapping(identity).is_some()
    }

    /// Returns whether `party` signs the policy's revocation list, or scans that it counts.
    pub fn signs_lists_or_scans(&self, party: &SignerName) -> bool {
        self.list_rule.as_ref().is_some_and(|rule| rule.signer == *party)
            || self.scan.as_ref().is_some_and(|rule| rule.signers.contains(party))
    }

    /// Returns whether the policy admits no image without a scan.
    pub fn needs_scan(&self) -> bool {
        self.scan.is_some()
    }

    /// Returns the age beyond which a scan's feeds are too old, if the policy needs a scan.
    pub fn max_scan_age(&self) -> Option<Span> {
        self.scan.as_ref().map(|rule| rule.max_age)
    }

    /// Returns the open findings that the policy accepts, including those that have expired.
    pub fn scan_exceptions(&self) -> &[Exception] {
        self.scan.as_ref().map_or(&[], |rule| &rule.exceptions)
    }

    /// Returns the components that the scan rule names.
    pub fn components_in_scan_rule(&self) -> BTreeSet<&str> {
        let lists =
            self.scan.iter().flat_map(|rule| [&rule.unrated, &rule.unfixed, &rule.unscanned]);
        lists.flat_map(|allowed| allowed.names()).collect()
    }

    /// Returns the tools that have a minimum version, an isolation or an exception of their own in
    /// the policy.
    pub fn tools_with_rules(&self) -> BTreeSet<&ToolName> {
        let excepted = self.scan_exceptions().iter().flat_map(|exception| &exception.tools);
        let excepted = excepted.chain(self.grants.allow.keys()).chain(self.mcp.servers());
        let excepted = excepted.chain(self.gateway.dummies.iter().flat_map(|rule| &rule.tools));
        let excepted = excepted.chain(&self.preparation.shared);
        self.minimums.keys().chain(self.isolation.tools.keys()).chain(excepted).collect()
    }

    /// Returns the credential with which `bundle` signs `measurement`, if the policy trusts it. The
    /// bundle may be of any kind, and this does not ask whether the credential is revoked.
    pub fn trusted_credential(&self, bundle: &Bundle, measurement: Digest) -> Option<Credential> {
        let (_, signed) = self.verify(bundle, measurement, &mut 1).ok()?;
        signed.covers().then_some(signed.credential)
    }

    /// Checks the bundle's signature, and returns it with the party that made it.
    ///
    /// Among many keys, only the one that the bundle names is tried. If it names none, all are, and
    /// that uses up one of `searches`. Bundles from strangers thus cannot multiply the work.
    pub(crate) fn verify<'b>(
        &self,
        bundle: &'b Bundle,
        artifact: Digest,
        searches: &mut usize,
    ) -> Result<(&Signer, Signed<'b>), BundleFault> {
        let all = self.credentials.keys();
        let keys: Vec<_> = match bundle.named_key() {
            _ if all.len() <= FEW_KEYS => all.collect(),
            Some(named) => self.credentials.key(named).map(|(_, key)| key).into_iter().collect(),
            None if bundle.is_keyless() || *searches == 0 => Vec::new(),
            None => {
                *searches -= 1;
                all.collect()
            }
        };
        let signed = bundle.verify(artifact, keys, &self.sigstore_root)?;
        let untrusted = || BundleFault::UntrustedIdentity(signed.credential.to_string());
        Ok((self.signer_of(&signed.credential).ok_or_else(untrusted)?, signed))
    }

    /// Returns the party that holds `credential`. Only the first match counts, so no credential
    /// ever votes twice.
    pub fn signer_of(&self, credential: &Credential) -> Option<&Signer> {
        match credential {
            Credential::Key(key) => Some(&self.signers[self.credentials.key(*key)?.0]),
            Credential::Certificate(claims) => self
                .signers
                .iter()
                .find(|signer| signer.identities.iter().any(|identity| identity.matches(claims))),
        }
    }
}

impl Signer {
    /// Returns whether this party is trusted for `tool`.
    pub fn may_sign(&self, tool: &ToolName) -> bool {
        self.tools.as_ref().is_none_or(|tools| tools.contains(tool))
    }
}

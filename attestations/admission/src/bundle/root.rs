//! The Sigstore instance against which keyless signatures and timestamps are checked.

use std::fmt;
use std::sync::OnceLock;

use ampoule_base::Digest;
use ampoule_base::text::excerpt;
use sigstore_verify::trust_root::{SIGSTORE_PRODUCTION_TRUSTED_ROOT, TrustedRoot};
use sigstore_verify::{VerificationPolicy, Verifier};

use super::fault::BundleFault;

/// The certificate authorities, logs and timestamp authorities behind keyless signatures.
/// The default is Sigstore's public instance, as pinned by `Cargo.lock`.
#[derive(Default)]
pub struct SigstoreRoot {
    verifier: OnceLock<Result<Verifier, String>>,
    /// The digest of the root's JSON, unless it is the default.
    pub(crate) digest: Option<Digest>,
    /// Whether a timestamp will do in place of a log entry.
    is_log_optional: bool,
    /// Whether the root has no certificate transparency log, so that no certificate can be in one.
    lacks_certificate_log: bool,
}

impl SigstoreRoot {
    /// Reads a Sigstore trusted root, such as that of a private instance.
    pub fn from_json(json: &str) -> Result<Self, String> {
        let root = parse_root(json)?;
        Ok(Self {
            verifier: OnceLock::from(Ok(verifier_for(&root)?)),
            digest: Some(Digest::of(json)),
            is_log_optional: false,
            lacks_certificate_log: root.ctlogs.is_empty(),
        })
    }

    /// Lets a keyless bundle have a timestamp and no log entry, as those of an instance without a
    /// log do.
    pub(crate) fn with_optional_log(self) -> Self {
        Self { is_log_optional: true, ..self }
    }

    /// Returns what is asked of a keyless bundle. A log entry that is present must always verify,
    /// and without one only a verified timestamp can date the certificate.
    pub(super) fn keyless_policy(&self, has_log_entry: bool) -> VerificationPolicy {
        let mut policy = VerificationPolicy::any_identity();
        if self.is_log_optional && !has_log_entry {
            policy = policy.skip_tlog_unsafe();
        }
        if self.is_log_optional && self.lacks_certificate_log {
            policy = policy.skip_sct();
        }
        policy
    }

    /// Returns the verifier. The default is loaded on first use, since a host that trusts only keys
    /// never needs it.
    pub(super) fn verifier(&self) -> Result<&Verifier, BundleFault> {
        let loaded = self
            .verifier
            .get_or_init(|| verifier_for(&parse_root(SIGSTORE_PRODUCTION_TRUSTED_ROOT)?));
        loaded.as_ref().map_err(|cause| BundleFault::Sigstore(cause.clone()))
    }
}

impl fmt::Debug for SigstoreRoot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SigstoreRoot").finish_non_exhaustive()
    }
}

fn parse_root(json: &str) -> Result<TrustedRoot, String> {
    TrustedRoot::from_json(json).map_err(|error| excerpt(error.to_string()))
}

fn verifier_for(root: &TrustedRoot) -> Result<Verifier, String> {
    Verifier::new(root).map_err(|error| excerpt(error.to_string()))
}

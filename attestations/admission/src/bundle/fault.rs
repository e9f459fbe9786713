//! Every reason why a bundle does not count, with its remedy.

use ampoule_base::Digest;

use crate::SignerName;
use crate::statement::Kind;

/// Why a bundle does not count. A later variant means that the bundle passed more checks, so the
/// greatest fault is the most specific.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[non_exhaustive]
pub enum BundleFault {
    /// The bundle's file cannot be read, for this reason.
    #[error("{0}")]
    Unreadable(String),
    /// The file is not a Sigstore bundle, for this reason.
    #[error("it is not a Sigstore bundle: {0}")]
    Malformed(String),
    /// The bundle holds a plain signature, and no statement.
    #[error("it is a plain signature, not an attestation")]
    PlainSignature,
    /// Its certificate, log entry or timestamp does not verify, for this reason.
    #[error("its certificate, log entry or timestamp does not verify: {0}")]
    Sigstore(String),
    /// No trusted key verifies it. The digest is of the key that it names, if any.
    #[error(
        "it is signed by a key that the policy does not trust{}",
        .0.map(|key| format!(" ({key})")).unwrap_or_default()
    )]
    UntrustedKey(Option<Digest>),
    /// It is signed by this keyless identity, which the policy does not trust.
    #[error("it is signed by {0}, whom the policy does not trust")]
    UntrustedIdentity(String),
    /// It names the trusted key with this fingerprint, and does not verify under it.
    #[error("its signature does not verify under the key that it names ({0})")]
    BadSignature(Digest),
    /// It is signed by a key that has been revoked.
    #[error("it is signed by a revoked key of \"{signer}\" ({key})")]
    RevokedKey {
        /// The party that the key belonged to.
        signer: SignerName,
        /// The key's fingerprint.
        key: Digest,
    },
    /// Its payload has this type, which is not in-toto's.
    #[error("its payload has type `{0}`, not in-toto's")]
    PayloadType(String),
    /// Its payload is not an in-toto statement.
    #[error("its payload is not an in-toto statement")]
    NotAStatement,
    /// It is a statement of this type, which admission does not read.
    #[error("it is a statement of another type, `{0}`")]
    PredicateType(String),
    /// Its predicate does not have the shape that its type promises.
    #[error("its {kind} is malformed: {cause}")]
    MalformedPredicate {
        /// The kind of statement that it claims to be.
        kind: Kind,
        /// What is wrong with it.
        cause: String,
    },
    /// It is a trusted statement about another image.
    #[error("it is about another image, {signed}")]
    OtherImage {
        /// The digest that was signed.
        signed: Digest,
        /// The party that signed the statement.
        signer: SignerName,
    },
}

impl BundleFault {
    /// Returns the fault's stable name, for programs.
    pub fn code(&self) -> &'static str {
        self.code_and_hint().0
    }

    pub(crate) fn code_and_hint(&self) -> (&'static str, &'static str) {
        const AGAIN: &str = "the bundle is damaged; pull or build the image again";
        const PROVENANCE: &str =
            "an image needs signed SLSA provenance; `cargo xtask sign` writes it";
        match self {
            Self::Unreadable(_) => ("unreadable-bundle", AGAIN),
            Self::Malformed(_) => ("malformed-bundle", AGAIN),
            Self::BadSignature(_) => ("bad-signature", AGAIN),
            Self::Sigstore(_) => (
                "sigstore",
                "if it comes from a private or newer Sigstore, set the policy's `trusted-root`",
            ),
            Self::UntrustedKey(_) => {
                ("untrusted-key", "if you trust its owner, run `ampoule trust add FILE.pub`")
            }
            Self::UntrustedIdentity(_) => (
                "untrusted-identity",
                "if you trust them, run `ampoule trust add --issuer URL --identity ID`",
            ),
            Self::RevokedKey { .. } => {
                ("revoked-key", "get a copy that is signed with a current key")
            }
            Self::PlainSignature => ("plain-signature", PROVENANCE),
            Self::PayloadType(_) => ("payload-type", PROVENANCE),
            Self::NotAStatement => ("not-a-statement", PROVENANCE),
            Self::PredicateType(_) => ("predicate-type", PROVENANCE),
            Self::MalformedPredicate { .. } => ("malformed-predicate", PROVENANCE),
            Self::OtherImage { .. } => ("other-image", AGAIN),
        }
    }
}

//! Every reason why a bundle does not count, with its remedy.

use ampoule_base::Digest;

use crate::SignerName;
use crate::statement::Kind;

/// Why a bundle does not count. Later variants got further, and so say more.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[non_exhaustive]
pub enum BundleFault {
    #[error("{0}")]
    Unreadable(String),
    #[error("it is not a Sigstore bundle: {0}")]
    Malformed(String),
    #[error("it is a plain signature, not an attestation")]
    PlainSignature,
    #[error("its certificate, log entry or timestamp does not verify: {0}")]
    Sigstore(String),
    #[error(
        "it is signed by a key that the policy does not trust{}",
        .0.map(|key| format!(" ({key})")).unwrap_or_default()
    )]
    UntrustedKey(Option<Digest>),
    #[error("it is signed by {0}, whom the policy does not trust")]
    UntrustedIdentity(String),
    #[error("its signature does not verify under the key that it names ({0})")]
    BadSignature(Digest),
    #[error("it is signed by a revoked key of \"{signer}\" ({key})")]
    RevokedKey { signer: SignerName, key: Digest },
    #[error("its payload has type `{0}`, not in-toto's")]
    PayloadType(String),
    #[error("its payload is not an in-toto statement")]
    NotAStatement,
    #[error("it is a statement of another type, `{0}`")]
    PredicateType(String),
    #[error("its {kind} is malformed: {cause}")]
    MalformedPredicate { kind: Kind, cause: String },
    #[error("it is about another image, {signed}")]
    OtherImage { signed: Digest, signer: SignerName },
}

impl BundleFault {
    /// A stable name for programs.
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

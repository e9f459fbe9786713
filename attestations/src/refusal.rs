//! The reasons to refuse an image. Each takes its message, code and hint from its successor.

use ampoule_admission as current;
use ampoule_admission::archive::ArchiveFault;
use ampoule_admission::policy::ListFault;
use ampoule_admission::statement::provenance::Repository;
use ampoule_admission::{ComponentRange, SignerName, ToolName};
use ampoule_base::{Digest, Size, Span};
use jiff::Timestamp;

use crate::statement::Kind;

/// Why the policy refuses an image.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}", current::Refusal::from(self.clone()))]
#[non_exhaustive]
pub enum Refusal {
    /// The image file is over the limit.
    ImageTooLarge {
        /// The largest image that is read.
        limit: Size,
    },
    /// The folder has too many bundles.
    TooManyBundles {
        /// The most bundles that an image may have.
        limit: usize,
    },
    /// The image came with no bundle.
    NoBundle,
    /// No bundle counts, and this one came closest.
    UnusableBundle {
        /// The bundle's file name.
        file: String,
        /// Why it does not count.
        fault: BundleFault,
    },
    /// A trusted party signed another image than this one.
    OtherImage {
        /// This image's digest.
        measured: Digest,
        /// The digest that was signed.
        signed: Digest,
        /// The party that signed the statement.
        signer: SignerName,
    },
    /// The image is signed, but its archive or its manifest is unusable.
    MalformedImage(ArchiveFault),
    /// The image under a name in the store is another tool.
    OtherTool {
        /// The tool that was asked for.
        expected: ToolName,
        /// The tool that the manifest names.
        found: ToolName,
    },
    /// The image is not the one whose digest was asked for.
    OtherMeasurement {
        /// The digest that was asked for.
        expected: Digest,
        /// This image's digest.
        measured: Digest,
    },
    /// The signer is trusted, but not for this tool.
    OutOfScope {
        /// The party that signed the statement.
        signer: SignerName,
        /// The tool that the manifest names.
        tool: ToolName,
    },
    /// Too few parties attest to the image.
    NoQuorum {
        /// The policy's quorum.
        needed: usize,
        /// The parties whose provenance counts.
        found: Vec<SignerName>,
        /// The parties that signed only with a revoked credential.
        revoked: Vec<SignerName>,
    },
    /// No trusted party supplied a statement of this kind.
    MissingAttestation(Kind),
    /// Too few parties supplied a statement of one kind.
    TooFewAttestations {
        /// The kind of statement.
        kind: Kind,
        /// The policy's quorum.
        needed: usize,
        /// The parties that supplied one.
        found: Vec<SignerName>,
    },
    /// A signed audit has findings.
    FailedAudit {
        /// The party that signed the statement.
        signer: SignerName,
    },
    /// The image was built from a repository that the policy does not name.
    OtherRepository {
        /// The party that signed the statement.
        signer: SignerName,
        /// The repositories that the policy names.
        expected: Vec<Repository>,
        /// The repository that the provenance states, if any.
        found: Option<String>,
    },
    /// The image was built from files that were not known to be committed.
    DirtyTree {
        /// The party that signed the statement.
        signer: SignerName,
    },
    /// The policy sets a maximum age, and the provenance has no verified time.
    NoTimestamp {
        /// The party that signed the statement.
        signer: SignerName,
    },
    /// The provenance is outside the policy's maximum age.
    TooOld {
        /// The party that signed the statement.
        signer: SignerName,
        /// When it was signed.
        signed: Timestamp,
        /// The policy's maximum age.
        max_age: Span,
    },
    /// The image with this digest is revoked.
    RevokedImage(Digest),
    /// The image holds a revoked version of a component.
    RevokedComponent {
        /// The component's name and version.
        component: String,
        /// The revoked range that covers it.
        range: ComponentRange,
    },
    /// The tool is older than the policy's minimum.
    BelowMinimum {
        /// The tool's name, version and revision.
        found: String,
        /// The oldest version that the policy allows.
        minimum: String,
    },
    /// The policy needs a revocation list, and none is usable.
    RevocationList(ListFault),
    /// A reason that was added after the first release.
    Other(current::Refusal),
}

/// Why a bundle does not count. A later variant means that the bundle passed more checks.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[error("{}", current::BundleFault::from(self.clone()))]
pub enum BundleFault {
    /// The bundle's file cannot be read, for this reason.
    Unreadable(String),
    /// The file is not a Sigstore bundle, for this reason.
    Malformed(String),
    /// The bundle holds a plain signature, and no statement.
    PlainSignature,
    /// Its certificate, log entry or timestamp does not verify, for this reason.
    Sigstore(String),
    /// No trusted key verifies it. The digest is of the key that it names, if any.
    UntrustedKey(Option<Digest>),
    /// It is signed by this keyless identity, which the policy does not trust.
    UntrustedIdentity(String),
    /// It names the trusted key with this fingerprint, and does not verify under it.
    BadSignature(Digest),
    /// It is signed by a key that has been revoked.
    RevokedKey {
        /// The party that the key belonged to.
        signer: SignerName,
        /// The key's fingerprint.
        key: Digest,
    },
    /// Its payload has this type, which is not in-toto's.
    PayloadType(String),
    /// Its payload is not an in-toto statement.
    NotAStatement,
    /// It is a statement of this type, which admission does not read.
    PredicateType(String),
    /// Its predicate does not have the shape that its type promises.
    MalformedPredicate {
        /// The kind of statement that it claims to be.
        kind: Kind,
        /// What is wrong with it.
        cause: String,
    },
    /// It is a trusted statement about another image.
    OtherImage {
        /// The digest that was signed.
        signed: Digest,
        /// The party that signed the statement.
        signer: SignerName,
    },
}

impl Refusal {
    /// Returns the refusal's stable name, for programs.
    pub fn code(&self) -> &'static str {
        current::Refusal::from(self.clone()).code()
    }

    /// Says what to do about it.
    pub fn hint(&self) -> &'static str {
        current::Refusal::from(self.clone()).hint()
    }
}

impl BundleFault {
    /// Returns the fault's stable name, for programs.
    pub fn code(&self) -> &'static str {
        current::BundleFault::from(self.clone()).code()
    }
}

/// Converts an enum to its view and back. The variants in `same` have the same fields in both.
macro_rules! convert_both_ways {
    ($name:ident; same { $([$($variant:tt)+])+ } to_view { $($to_view:tt)+ } from_view { $($from_view:tt)+ }) => {
        impl From<current::$name> for $name {
            fn from(value: current::$name) -> Self {
                match value {
                    $(current::$name::$($variant)+ => Self::$($variant)+,)+
                    $($to_view)+
                }
            }
        }

        impl From<$name> for current::$name {
            fn from(view: $name) -> Self {
                match view {
                    $($name::$($variant)+ => Self::$($variant)+,)+
                    $($from_view)+
                }
            }
        }
    };
}

convert_both_ways! {
    Refusal;
    same {
        [ImageTooLarge { limit }]
        [TooManyBundles { limit }]
        [NoBundle]
        [OtherImage { measured, signed, signer }]
        [MalformedImage(cause)]
        [OtherTool { expected, found }]
        [OtherMeasurement { expected, measured }]
        [OutOfScope { signer, tool }]
        [NoQuorum { needed, found, revoked }]
        [FailedAudit { signer }]
        [OtherRepository { signer, expected, found }]
        [DirtyTree { signer }]
        [NoTimestamp { signer }]
        [TooOld { signer, signed, max_age }]
        [RevokedImage(cause)]
        [RevokedComponent { component, range }]
        [BelowMinimum { found, minimum }]
        [RevocationList(cause)]
    }
    to_view {
        current::Refusal::UnusableBundle { file, fault } => {
            Self::UnusableBundle { file, fault: fault.into() }
        }
        current::Refusal::MissingAttestation(kind) if let Some(kind) = Kind::view_of(kind) => {
            Self::MissingAttestation(kind)
        }
        current::Refusal::TooFewAttestations { kind, needed, found }
            if let Some(kind) = Kind::view_of(kind) =>
        {
            Self::TooFewAttestations { kind, needed, found }
        }
        other => Self::Other(other),
    }
    from_view {
        Refusal::UnusableBundle { file, fault } => {
            Self::UnusableBundle { file, fault: fault.into() }
        }
        Refusal::MissingAttestation(kind) => Self::MissingAttestation(kind.into()),
        Refusal::TooFewAttestations { kind, needed, found } => {
            Self::TooFewAttestations { kind: kind.into(), needed, found }
        }
        Refusal::Other(refusal) => refusal,
    }
}

convert_both_ways! {
    BundleFault;
    same {
        [Unreadable(cause)]
        [Malformed(cause)]
        [PlainSignature]
        [Sigstore(cause)]
        [UntrustedKey(cause)]
        [UntrustedIdentity(cause)]
        [BadSignature(cause)]
        [RevokedKey { signer, key }]
        [PayloadType(cause)]
        [NotAStatement]
        [PredicateType(cause)]
        [OtherImage { signed, signer }]
    }
    to_view {
        current::BundleFault::MalformedPredicate { kind, cause } => match Kind::view_of(kind) {
            Some(kind) => Self::MalformedPredicate { kind, cause },
            None => Self::PredicateType(kind.predicate_type().into()),
        },
        other => Self::Unreadable(other.to_string()),
    }
    from_view {
        BundleFault::MalformedPredicate { kind, cause } => {
            Self::MalformedPredicate { kind: kind.into(), cause }
        }
    }
}

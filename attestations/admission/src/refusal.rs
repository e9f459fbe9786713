//! Every reason to refuse an image, with its remedy.

use ampoule_base::text::list;
use ampoule_base::{Digest, Size, Span};
use jiff::Timestamp;

use crate::archive::ArchiveFault;
use crate::policy::ListFault;
use crate::statement::Kind;
use crate::statement::provenance::Repository;
use crate::{BundleFault, ComponentRange, SignerName, ToolName};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    #[error("the image is over the limit of {limit}")]
    ImageTooLarge { limit: Size },
    #[error("the image has more than {limit} bundles")]
    TooManyBundles { limit: usize },
    #[error("the image is unsigned: its folder has no *.sigstore.json bundle")]
    NoBundle,
    #[error("no trusted signature covers this image\n  {file}: {fault}")]
    UnusableBundle { file: String, fault: BundleFault },
    #[error(
        "no trusted signature covers this image\n  \
         measured  {measured}\n  signed    {signed} (signer \"{signer}\")"
    )]
    OtherImage { measured: Digest, signed: Digest, signer: SignerName },
    #[error("the image is signed, but {0}")]
    MalformedImage(ArchiveFault),
    #[error("the image under the name {expected} is the tool {found}")]
    OtherTool { expected: ToolName, found: ToolName },
    #[error(
        "this is not the image that was asked for\n  expected  {expected}\n  measured  {measured}"
    )]
    OtherMeasurement { expected: Digest, measured: Digest },
    #[error("\"{signer}\" signed it, but is not trusted for {tool}")]
    OutOfScope { signer: SignerName, tool: ToolName },
    #[error(
        "{} of the {needed} parties that the policy needs attest to it{}{}",
        found.len(), detail("attested by", found), detail("revoked key", revoked)
    )]
    NoQuorum { needed: usize, found: Vec<SignerName>, revoked: Vec<SignerName> },
    #[error("no trusted signer supplied its {0}")]
    MissingAttestation(Kind),
    #[error("its {kind} is signed by {}, and the policy needs {needed} parties", list(found))]
    TooFewAttestations { kind: Kind, needed: usize, found: Vec<SignerName> },
    #[error("it failed the audit that \"{signer}\" signed")]
    FailedAudit { signer: SignerName },
    #[error(
        "\"{signer}\" built it from {}, not from {}", found.as_deref().unwrap_or("an unstated repository"), list(expected)
    )]
    OtherRepository { signer: SignerName, expected: Vec<Repository>, found: Option<String> },
    #[error("\"{signer}\" built it from a tree that was not known to be clean")]
    DirtyTree { signer: SignerName },
    #[error(
        "the policy sets a maximum age, and the provenance of \"{signer}\" has no verified time"
    )]
    NoTimestamp { signer: SignerName },
    #[error(
        "the provenance of \"{signer}\" dates from {signed}, outside the maximum age of {max_age}"
    )]
    TooOld { signer: SignerName, signed: Timestamp, max_age: Span },
    #[error("the image {0} is revoked")]
    RevokedImage(Digest),
    #[error("it contains {component}, and `{range}` is revoked")]
    RevokedComponent { component: String, range: ComponentRange },
    #[error(
        "it contains {component}, which cannot be compared with the revoked `{range}`: {reason}"
    )]
    UnjudgedComponent { component: String, range: ComponentRange, reason: &'static str },
    #[error("it is signed by a revoked identity of \"{signer}\", {identity}")]
    RevokedIdentity { signer: SignerName, identity: String },
    #[error("it is {found}, and the policy's minimum is {minimum}")]
    BelowMinimum { found: String, minimum: String },
    #[error(transparent)]
    RevocationList(ListFault),
}

fn detail(label: &str, signers: &[SignerName]) -> String {
    if signers.is_empty() { String::new() } else { format!("\n  {label}  {}", list(signers)) }
}

impl Refusal {
    /// A stable name for programs.
    pub fn code(&self) -> &'static str {
        self.code_and_hint().0
    }

    /// What to do about it.
    pub fn hint(&self) -> &'static str {
        self.code_and_hint().1
    }

    fn code_and_hint(&self) -> (&'static str, &'static str) {
        const NEWER: &str = "build or pull a newer image";
        const RESTORE: &str = "the store was changed by hand; remove the image and add it again";
        const SIGN: &str = "sign it with `cargo xtask sign`, or get the bundles that came with it";
        match self {
            Self::ImageTooLarge { .. } => {
                ("image-too-large", "check that this is an Ampoule image")
            }
            Self::TooManyBundles { .. } => {
                ("too-many-bundles", "delete those that you do not need")
            }
            Self::NoBundle => ("no-bundle", SIGN),
            Self::UnusableBundle { fault, .. } => fault.code_and_hint(),
            Self::OtherImage { .. } => (
                "other-image",
                "the image changed after it was signed, or the bundle is another image's; \
                 pull or build it again",
            ),
            Self::MalformedImage(_) => {
                ("malformed-image", "build it with `cargo xtask build-image`")
            }
            Self::OtherTool { .. } => ("other-tool", RESTORE),
            Self::OtherMeasurement { .. } => ("other-measurement", RESTORE),
            Self::OutOfScope { .. } => ("out-of-scope", "add the tool to that signer's `tools`"),
            Self::NoQuorum { .. } => (
                "no-quorum",
                "another party adds its vote with `cargo xtask rebuild IMAGE --key KEY`",
            ),
            Self::MissingAttestation(_) => ("missing-attestation", SIGN),
            Self::TooFewAttestations { .. } => (
                "too-few-attestations",
                "`cargo xtask rebuild` signs an SBOM and an audit with its vote",
            ),
            Self::FailedAudit { .. } => ("failed-audit", "`cargo xtask audit IMAGE` shows why"),
            Self::OtherRepository { .. } => {
                ("other-repository", "build it in a clone whose `origin` is that repository")
            }
            Self::DirtyTree { .. } => (
                "dirty-tree",
                "commit every change, then build it again with a builder that was compiled from a clean tree",
            ),
            Self::NoTimestamp { .. } => {
                ("no-timestamp", "sign it with `--keyless`, or through cosign with a timestamp")
            }
            Self::TooOld { .. } => {
                ("too-old", "build and sign it again, or check this host's clock")
            }
            Self::RevokedImage(_) => ("revoked-image", NEWER),
            Self::RevokedComponent { .. } => ("revoked-component", NEWER),
            Self::UnjudgedComponent { .. } => (
                "revoked-component",
                "write the range's versions as the component's own are written, or name the \
                 package that is meant by its purl",
            ),
            Self::RevokedIdentity { .. } => {
                ("revoked-identity", "get a copy that is signed by a current identity")
            }
            Self::BelowMinimum { .. } => ("below-minimum", NEWER),
            Self::RevocationList(_) => {
                ("revocation-list", "install the current list with `ampoule trust update FILE|URL`")
            }
        }
    }
}

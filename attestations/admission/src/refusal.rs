//! Every reason to refuse an image, with its remedy.

use std::fmt;

use ampoule_base::text::{list, short_list};
use ampoule_base::{Digest, Size, Span};
use jiff::Timestamp;

use crate::archive::ArchiveFault;
use crate::catalogue::CatalogueName;
use crate::manifest::Grant;
use crate::policy::ListFault;
use crate::statement::Kind;
use crate::statement::provenance::Repository;
use crate::{AdvisoryId, BundleFault, ComponentRange, Severity, SignerName, ToolName};

/// Why the policy refuses an image.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The image file is over the limit.
    #[error("the image is over the limit of {limit}")]
    ImageTooLarge {
        /// The largest image that is read.
        limit: Size,
    },
    /// The folder has too many bundles.
    #[error("the image has more than {limit} bundles")]
    TooManyBundles {
        /// The most bundles that an image may have.
        limit: usize,
    },
    /// The image came with no bundle.
    #[error("the image is unsigned: its folder has no *.sigstore.json bundle")]
    NoBundle,
    /// No bundle counts, and this one came closest.
    #[error("no trusted signature covers this image\n  {file}: {fault}")]
    UnusableBundle {
        /// The bundle's file name.
        file: String,
        /// Why it does not count.
        fault: BundleFault,
    },
    /// A trusted party signed another image than this one.
    #[error(
        "no trusted signature covers this image\n  \
         measured  {measured}\n  signed    {signed} (signer \"{signer}\")"
    )]
    OtherImage {
        /// This image's digest.
        measured: Digest,
        /// The digest that was signed.
        signed: Digest,
        /// The party that signed the statement.
        signer: SignerName,
    },
    /// The image is signed, but its archive or its manifest is unusable.
    #[error("the image is signed, but {0}")]
    MalformedImage(ArchiveFault),
    /// The image under a name in the store is another tool.
    #[error("the image under the name {expected} is the tool {found}")]
    OtherTool {
        /// The tool that was asked for.
        expected: ToolName,
        /// The tool that the manifest names.
        found: ToolName,
    },
    /// The image is not the one whose digest was asked for.
    #[error(
        "this is not the image that was asked for\n  expected  {expected}\n  measured  {measured}"
    )]
    OtherMeasurement {
        /// The digest that was asked for.
        expected: Digest,
        /// This image's digest.
        measured: Digest,
    },
    /// The signer is trusted, but not for this tool.
    #[error("\"{signer}\" signed it, but is not trusted for {tool}")]
    OutOfScope {
        /// The party that signed the statement.
        signer: SignerName,
        /// The tool that the manifest names.
        tool: ToolName,
    },
    /// Too few parties attest to the image.
    #[error(
        "{} of the {needed} parties that the policy needs attest to it{}{}",
        found.len(), signers_line("attested by", found), signers_line("revoked key", revoked)
    )]
    NoQuorum {
        /// The policy's quorum.
        needed: usize,
        /// The parties whose provenance counts.
        found: Vec<SignerName>,
        /// The parties that signed only with a revoked credential.
        revoked: Vec<SignerName>,
    },
    /// No trusted party supplied a statement of this kind.
    #[error("no trusted signer supplied its {0}")]
    MissingAttestation(Kind),
    /// Too few parties supplied a statement of one kind.
    #[error("its {kind} is signed by {}, and the policy needs {needed} parties", list(found))]
    TooFewAttestations {
        /// The kind of statement.
        kind: Kind,
        /// The policy's quorum.
        needed: usize,
        /// The parties that supplied one.
        found: Vec<SignerName>,
    },
    /// A signed audit has findings.
    #[error("it failed the audit that \"{signer}\" signed")]
    FailedAudit {
        /// The party that signed the statement.
        signer: SignerName,
    },
    /// The image was built from a repository that the policy does not name.
    #[error(
        "\"{signer}\" built it from {}, not from {}", found.as_deref().unwrap_or("an unstated repository"), list(expected)
    )]
    OtherRepository {
        /// The party that signed the statement.
        signer: SignerName,
        /// The repositories that the policy names.
        expected: Vec<Repository>,
        /// The repository that the provenance states, if any.
        found: Option<String>,
    },
    /// The image was built from files that were not known to be committed.
    #[error("\"{signer}\" built it from a tree that was not known to be clean")]
    DirtyTree {
        /// The party that signed the statement.
        signer: SignerName,
    },
    /// The policy sets a maximum age, and the provenance has no verified time.
    #[error(
        "the policy sets a maximum age, and the provenance of \"{signer}\" has no verified time"
    )]
    NoTimestamp {
        /// The party that signed the statement.
        signer: SignerName,
    },
    /// The provenance is outside the policy's maximum age.
    #[error(
        "the provenance of \"{signer}\" dates from {signed}, outside the maximum age of {max_age}"
    )]
    TooOld {
        /// The party that signed the statement.
        signer: SignerName,
        /// When it was signed.
        signed: Timestamp,
        /// The policy's maximum age.
        max_age: Span,
    },
    /// The image with this digest is revoked.
    #[error("the image {0} is revoked")]
    RevokedImage(Digest),
    /// The image holds a revoked version of a component.
    #[error("it contains {component}, and `{range}` is revoked")]
    RevokedComponent {
        /// The component's name and version.
        component: String,
        /// The revoked range that covers it.
        range: ComponentRange,
    },
    /// The image holds a component that a revoked range names, and the versions cannot be compared.
    #[error(
        "it contains {component}, which cannot be compared with the revoked `{range}`: {reason}"
    )]
    UnjudgedComponent {
        /// The component's name and version.
        component: String,
        /// The revoked range that names it.
        range: ComponentRange,
        /// Why the versions cannot be compared.
        reason: &'static str,
    },
    /// No provenance counts, and a revoked keyless identity signed one of the bundles.
    #[error("it is signed by a revoked identity of \"{signer}\", {identity}")]
    RevokedIdentity {
        /// The party that the identity belonged to.
        signer: SignerName,
        /// The identity, with its issuer.
        identity: String,
    },
    /// The tool is older than the policy's minimum.
    #[error("it is {found}, and the policy's minimum is {minimum}")]
    BelowMinimum {
        /// The tool's name, version and revision.
        found: String,
        /// The oldest version that the policy allows.
        minimum: String,
    },
    /// The image has grants that the policy denies it.
    #[error("{tool} is granted {}, which the policy's `grants.deny` forbids", list(grants))]
    DeniedGrants {
        /// The tool's name.
        tool: ToolName,
        /// The grants that it has and may not have.
        grants: Vec<Grant>,
    },
    /// The policy needs a revocation list, and none is usable.
    #[error(transparent)]
    RevocationList(ListFault),
    /// Too few of the parties that the policy names have scanned the image.
    #[error(
        "it has {} of the {needed} scan(s) that the policy needs{}{}",
        found.len(), signers_line("may scan  ", signers), signers_line("scanned by", found)
    )]
    TooFewScans {
        /// How many parties must have scanned it.
        needed: usize,
        /// The parties whose scans count.
        signers: Vec<SignerName>,
        /// Those of them that have scanned it.
        found: Vec<SignerName>,
    },
    /// A scan that the policy needs was made from a feed that is too old.
    #[error("the scan by \"{signer}\" used the feed {feed}, which is over {max_age} old")]
    StaleScan {
        /// The party that signed the scan.
        signer: SignerName,
        /// The name and date of its oldest feed.
        feed: String,
        /// The policy's maximum age.
        max_age: Span,
    },
    /// A scan, or one of its feeds, is dated in the future.
    #[error("the scan by \"{signer}\" has a date in the future, {date:.0}")]
    FutureScan {
        /// The party that signed the scan.
        signer: SignerName,
        /// The scan's latest date.
        date: Timestamp,
    },
    /// A scan has an open finding that the policy does not allow.
    #[error("{0}")]
    OpenFinding(Box<OpenFinding>),
    /// A scan had no feed for some components.
    #[error("the scan by \"{signer}\" had no feed for {}", short_list(components))]
    Unscanned {
        /// The party that signed the scan.
        signer: SignerName,
        /// The name and version of each component that must be scanned, and was not.
        components: Vec<String>,
    },
    /// The host cannot keep the newest scans, for this reason, and so could be given an older one.
    #[error("this host cannot keep its newest scan: {0}")]
    ScansNotKept(String),
    /// The revocation list of a catalogue that the image answers to has expired.
    #[error("the revocation list of {catalogue} expired at {expired}")]
    ExpiredRelease {
        /// The catalogue's name.
        catalogue: CatalogueName,
        /// When its list expired.
        expired: Timestamp,
    },
    /// The installed release of a followed catalogue cannot be read, for this reason.
    #[error("the rules of a followed catalogue are unknown: {0}")]
    UnreadableRelease(String),
    /// The host takes the tool from two catalogues.
    #[error("{tool} is taken from two catalogues, {}", list(catalogues))]
    TwoCatalogues {
        /// The tool's name.
        tool: ToolName,
        /// The catalogues' names.
        catalogues: [CatalogueName; 2],
    },
    /// The tool comes from a catalogue, and the signer is not one of that catalogue's.
    #[error("\"{signer}\" signed it, but {tool} comes from {catalogue}, whose signers alone count")]
    OutsideCatalogue {
        /// The party that signed the statement.
        signer: SignerName,
        /// The tool that the manifest names.
        tool: ToolName,
        /// The catalogue's name.
        catalogue: CatalogueName,
    },
}

/// The most severe of the open findings for which an image is refused.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct OpenFinding {
    /// The advisory.
    pub id: AdvisoryId,
    /// The component's name and version.
    pub component: String,
    /// The advisory's severity, if it has one.
    pub severity: Option<Severity>,
    /// Which version of the component fixes it, in words.
    pub fix: String,
    /// Whether no update within the component's own branch fixes it.
    pub unfixed: bool,
    /// The party that signed the scan.
    pub signer: SignerName,
    /// When the policy's exception for it expired, if there was one.
    pub exception_expired: Option<Timestamp>,
    /// The other findings that the policy does not allow, the most severe first.
    pub others: Vec<AdvisoryId>,
}

impl fmt::Display for OpenFinding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { id, component, fix, signer, .. } = self;
        let severity = self.severity.map_or("unrated".into(), |severity| severity.to_string());
        write!(f, "{id} ({severity}) is open in {component}: {fix}\n  scanned by  {signer}")?;
        if let Some(expired) = self.exception_expired {
            write!(f, "\n  exception   expired on {}", expired.strftime("%F"))?;
        }
        if !self.others.is_empty() {
            write!(f, "\n  also open   {}", short_list(&self.others))?;
        }
        Ok(())
    }
}

/// Returns a line for a message that lists `signers` after `label`, or nothing if there are none.
fn signers_line(label: &str, signers: &[SignerName]) -> String {
    if signers.is_empty() { String::new() } else { format!("\n  {label}  {}", list(signers)) }
}

impl Refusal {
    /// Returns the refusal's stable name, for programs.
    pub fn code(&self) -> &'static str {
        self.code_and_hint().0
    }

    /// Says what to do about the refusal.
    pub fn hint(&self) -> &'static str {
        self.code_and_hint().1
    }

    fn code_and_hint(&self) -> (&'static str, &'static str) {
        const NEWER: &str = "build, pull or sync a newer image";
        const RESTORE: &str = "the store was changed by hand; remove the image and add it again";
        const EXCEPT: &str = "list the tool under `except` in the policy's [[catalogue]]";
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
            Self::DeniedGrants { .. } => (
                "denied-grant",
                "build it without that grant, or make an exception for it in the policy's `grants.allow`",
            ),
            Self::RevocationList(_) => {
                ("revocation-list", "install the current list with `ampoule trust update FILE|URL`")
            }
            Self::TooFewScans { .. } => (
                "missing-scan",
                "sign one with `cargo xtask scan IMAGE --advisories DIR --key KEY`, and then add \
                 or pull the image again",
            ),
            Self::StaleScan { .. } => (
                "stale-scan",
                "download the feeds, sign a new scan, and then add or pull the image again",
            ),
            Self::FutureScan { .. } => {
                ("future-scan", "correct this host's clock, or the scanner's and scan again")
            }
            Self::OpenFinding(finding) if finding.unfixed => (
                "open-finding",
                "patch it, answer it in answers.toml, accept it under [[scan.exception]], or see \
                 `scan.unfixed`",
            ),
            Self::OpenFinding(_) => (
                "open-finding",
                "build or pull an image that has the fix, answer it in answers.toml, or accept it \
                 under [[scan.exception]]",
            ),
            Self::Unscanned { .. } => (
                "unscanned-component",
                "scan again with the missing feeds, or name the components in `scan.unscanned`",
            ),
            Self::ScansNotKept(_) => {
                ("scans-not-kept", "add or verify the image as a user who may write AMPOULE_HOME")
            }
            Self::ExpiredRelease { .. } => {
                ("expired-release", "run `ampoule sync`, or `ampoule import` a newer release")
            }
            Self::UnreadableRelease(_) => {
                ("unreadable-release", "repair that file, or `ampoule unfollow` and follow again")
            }
            Self::TwoCatalogues { .. } => ("two-catalogues", EXCEPT),
            Self::OutsideCatalogue { .. } => ("outside-catalogue", EXCEPT),
        }
    }
}

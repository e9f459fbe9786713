//! Every reason to refuse a release, with its remedy.

use ampoule_base::text::{shell_word, short_list};
use jiff::Timestamp;

use super::CatalogueName;
use crate::{BundleFault, SignerName, ToolName};

/// Why a release is refused. The one that a host has stays in force.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CatalogueFault {
    /// No trusted party signed the catalogue or its list.
    #[error(
        "its signature does not count: {0}\n  hint: check the address, and the publisher's key or identity"
    )]
    Unsigned(BundleFault),
    /// A trusted party signed it, but not its publisher.
    #[error(
        "it is signed by \"{found}\", and its publisher is \"{expected}\"\n  \
         hint: only the party that `--publisher` names may say which images are current"
    )]
    OtherPublisher {
        /// The party that must sign the release.
        expected: SignerName,
        /// The party that signed it.
        found: SignerName,
    },
    /// It is signed with this credential, which is revoked.
    #[error(
        "it is signed by {0}, which is revoked\n  hint: the publisher must sign with a current key"
    )]
    RevokedCredential(String),
    /// It is a statement of this type, and not a catalogue that this release of Ampoule reads.
    #[error(
        "it is a statement of another type, `{0}`\n  hint: check the address, or upgrade Ampoule"
    )]
    OtherType(String),
    /// It is signed, but unusable for this reason.
    #[error(
        "it is malformed: {0}\n  hint: publish it with `cargo xtask publish`, or upgrade Ampoule"
    )]
    Malformed(String),
    /// The publisher signed it, but as another catalogue.
    #[error(
        "it is the catalogue {found}, not {expected}\n  \
         hint: if you mean to follow that one, as from a mirror, give `ampoule follow` --name {}",
        shell_word(found.as_str())
    )]
    OtherCatalogue {
        /// The name that the host follows.
        expected: CatalogueName,
        /// The name that was signed.
        found: CatalogueName,
    },
    /// The revocation list is not the one that the catalogue names.
    #[error(
        "its revocation list belongs to another release\n  \
         hint: the registry or the copy mixes parts of different releases; publish or copy it again"
    )]
    MixedReleases,
    /// The catalogue or its list expired at this time, so a newer release may be withheld.
    #[error(
        "it expired at {0}\n  hint: the publisher renews it with `cargo xtask publish ADDRESS`; \
         if it has, then the registry serves an old release, or this host's clock is wrong"
    )]
    Expired(Timestamp),
    /// Its serial is below one that the host has installed, or below the policy's minimum.
    #[error(
        "it is release {found}, and this host needs at least {minimum}, so that would be a rollback\n  \
         hint: get a newer copy; if the address has lost that release, its publisher goes on with `--serial {}`",
        minimum.saturating_add(1)
    )]
    Rollback {
        /// The release's serial.
        found: u64,
        /// The lowest serial that the host accepts.
        minimum: u64,
    },
    /// The host has installed another release with this serial.
    #[error(
        "this host has a different release {0}\n  hint: the publisher must issue a higher serial"
    )]
    ReusedSerial(u64),
    /// It carries over these tools from a release older than the host's.
    #[error(
        "it has older choices than this host's release for {}\n  \
         hint: it was made from an old release; the publisher must publish those tools again",
        short_list(.0)
    )]
    StaleTools(Vec<ToolName>),
    /// It lacks these revocations of the host's release, and does not say that it drops any.
    #[error(
        "it no longer revokes {}\n  hint: it was made from an old release; the publisher must revoke \
         that again, or drop it on purpose with `cargo xtask revoke --at ADDRESS --start-over`",
        short_list(.0)
    )]
    DroppedRevocations(Vec<String>),
}

impl CatalogueFault {
    /// Returns the fault's stable name, for programs.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Unsigned(_) => "unsigned-catalogue",
            Self::OtherPublisher { .. } => "other-publisher",
            Self::RevokedCredential(_) => "revoked-publisher",
            Self::OtherType(_) | Self::Malformed(_) => "malformed-catalogue",
            Self::OtherCatalogue { .. } => "other-catalogue",
            Self::MixedReleases => "mixed-releases",
            Self::Expired(_) => "expired-catalogue",
            Self::Rollback { .. } => "rollback",
            Self::ReusedSerial(_) => "reused-serial",
            Self::StaleTools(_) => "stale-tools",
            Self::DroppedRevocations(_) => "dropped-revocations",
        }
    }
}

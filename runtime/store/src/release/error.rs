//! Why following or syncing a catalogue failed.

use std::io;

use ampoule_admission::ToolName;
use ampoule_admission::catalogue::{CatalogueFault, CatalogueName};
use ampoule_base::InvalidValue;
use ampoule_base::error::Coded;
use ampoule_base::text::{excerpt, list, suggestion};

use super::report::Obstacle;
use crate::remote::RemoteError;
use crate::{PolicyError, StoreError};

/// Why following or syncing a catalogue failed. No tool's name has moved to another image.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SyncError {
    /// The policy refuses the release.
    #[error("the release is refused: {0}")]
    Refused(#[from] CatalogueFault),
    /// The release could not be downloaded.
    #[error(transparent)]
    Remote(#[from] RemoteError),
    /// A file of one of the release's tools could not be downloaded.
    #[error("cannot fetch {tool}, so no tool has moved: {source}")]
    Incomplete {
        /// The tool's name.
        tool: ToolName,
        /// Why it could not be downloaded.
        source: RemoteError,
    },
    /// A tool cannot be taken from a catalogue that was about to be followed.
    #[error("cannot take {tool}: {obstacle}")]
    Unavailable {
        /// The tool's name.
        tool: ToolName,
        /// What stands in the way.
        obstacle: Box<Obstacle>,
    },
    /// The host follows no catalogue of this name or address.
    #[error("{}", not_followed(wanted, known))]
    NotFollowed {
        /// What was asked for.
        wanted: String,
        /// The catalogues that the host follows.
        known: Vec<CatalogueName>,
    },
    /// The policy's entry for the catalogue was changed or removed while the sync ran.
    #[error("its entry in the policy changed meanwhile; sync again")]
    RuleChanged,
    /// The catalogue's address or name is unusable.
    #[error(transparent)]
    Invalid(#[from] InvalidValue),
    /// The policy could not be read or changed.
    #[error(transparent)]
    Policy(#[from] PolicyError),
    /// The store could not be read or changed.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// A file of this host's could not be read or written.
    #[error(transparent)]
    Io(#[from] io::Error),
}

fn not_followed(wanted: &str, known: &[CatalogueName]) -> String {
    let advice = suggestion(wanted, known.iter().map(CatalogueName::as_str));
    let others = if known.is_empty() {
        String::new()
    } else {
        format!("this host follows {}; ", list(known))
    };
    format!(
        "{} is not followed{advice}\n  hint: {others}start with `ampoule follow ADDRESS --publisher FILE.pub`",
        excerpt(wanted)
    )
}

impl Coded for SyncError {
    fn code(&self) -> &'static str {
        match self {
            Self::Refused(fault) => fault.code(),
            Self::Remote(_) | Self::Incomplete { .. } => "download",
            Self::Unavailable { obstacle, .. } => obstacle.code(),
            Self::NotFollowed { .. } | Self::RuleChanged | Self::Invalid(_) => "request",
            Self::Policy(error) => error.code(),
            Self::Store(_) | Self::Io(_) => "store",
        }
    }

    fn is_refusal(&self) -> bool {
        match self {
            Self::Refused(_) => true,
            Self::Policy(error) => error.is_refusal(),
            _ => false,
        }
    }
}

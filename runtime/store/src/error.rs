//! Why an image could not be found, read or admitted.

use std::io;
use std::path::PathBuf;

use ampoule_admission::{Refusal, ToolName};
use ampoule_base::Digest;
use ampoule_base::error::Coded;
use ampoule_base::files::ReadError;
use ampoule_base::text::{list, printable_path};

use crate::{FolderError, ImageRef};

/// Why a reference did not lead to an admitted image.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AdmitError {
    /// The policy refuses the image.
    #[error("{0}\n  hint: {hint}", hint = .0.hint())]
    Refused(#[source] Refusal),
    /// The image's folder cannot be read.
    #[error(transparent)]
    Folder(FolderError),
    /// The store has no such image, or cannot be used.
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Why the store could not find, add or remove an image.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// No stored image matches the reference.
    #[error(
        "{image} is not in the store{advice}\n  \
         hint: `ampoule list` shows what is, `ampoule sync` or `ampoule add FOLDER` adds an image, \
         and a folder needs a `/` in its name"
    )]
    NotFound {
        /// The reference that was asked for.
        image: ImageRef,
        /// A suggestion of a similar name, worded to end the message, or else empty.
        advice: String,
    },
    /// The tool has images, but its bare name points at none of them.
    #[error(
        "{0} points at no image\n  hint: it was removed, or its publisher withdrew it; choose one with `ampoule use {0}@VERSION`"
    )]
    NoCurrent(ToolName),
    /// Several images match the reference, and none of them is the current one.
    #[error("{image} could mean several images; name one of {}", list(matches))]
    Ambiguous {
        /// The reference that was asked for.
        image: ImageRef,
        /// The measurements of the images that match.
        matches: Vec<Digest>,
    },
    /// The list of a tool's images, at this path, is damaged or from a later release.
    #[error(
        "{} is damaged or from a later release\n  \
         hint: upgrade Ampoule, or delete it and add the tool's images again",
        printable_path(.0)
    )]
    Damaged(PathBuf),
    /// The list of a tool's images cannot be read.
    #[error(transparent)]
    Unreadable(#[from] ReadError),
    /// The store cannot be locked, listed or changed.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<FolderError> for AdmitError {
    fn from(error: FolderError) -> Self {
        match error {
            FolderError::Refused(refusal) => Self::Refused(refusal),
            other => Self::Folder(other),
        }
    }
}

impl Coded for AdmitError {
    fn code(&self) -> &'static str {
        match self {
            Self::Refused(refusal) => refusal.code(),
            Self::Store(StoreError::NotFound { .. } | StoreError::NoCurrent(_)) => "not-found",
            Self::Store(StoreError::Ambiguous { .. }) => "request",
            Self::Folder(_) | Self::Store(_) => "unreadable-image",
        }
    }

    fn is_refusal(&self) -> bool {
        matches!(self, Self::Refused(_))
    }
}

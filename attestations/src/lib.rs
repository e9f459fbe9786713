//! The API that Ampoule first released for images, statements and policies, kept working.
//!
//! The code is in [`ampoule_admission`], which new programs should use, and which the rest of
//! Ampoule does use. A type here is either that crate's own, or a view that converts to and from
//! its successor of the same name. A view never describes an image falsely: [`admit`] refuses an
//! image that needs a field or a variant which the view lacks.
#![deny(missing_docs)]

mod admit;
pub mod archive;
pub mod bundle;
pub mod folder;
pub mod manifest;
pub mod policy;
mod refusal;
#[cfg(feature = "sign")]
pub mod sign;
pub mod statement;

/// The bounds on what admission reads.
pub mod limits {
    pub use ampoule_admission::limits::*;
    pub use ampoule_base::toml_file::MAX_SIZE as TOML_FILE;
}

pub use admit::{Assessment, Attestation, BundleReport, Check, Rule, VerifiedImage, admit, assess};
pub use ampoule_admission::{
    ComponentRange, Expected, PublicKey, SignerName, ToolName, Version, component, egress,
};
pub use ampoule_base::{
    Digest, Hasher, InvalidValue, SealedBytes, Size, Span, files, text, toml_file,
};
pub use folder::Candidate;
pub use manifest::Manifest;
pub use policy::Policy;
pub use refusal::{BundleFault, Refusal};

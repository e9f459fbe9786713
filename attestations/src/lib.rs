//! Ampoule's image format, signed statements, trust policy and verification.
//!
//! [`admit`] is the gate: it turns a [`Candidate`] and a [`Policy`] into a [`VerifiedImage`],
//! which nothing else can construct and which every back end requires.

/// Serialises types as their `Display` text, and reads them back through `FromStr`.
macro_rules! serde_as_text {
    ($($type:ty),+) => {$(
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
                String::deserialize(source)?.parse().map_err(serde::de::Error::custom)
            }
        }
    )+};
}

mod admission;
pub mod archive;
pub mod bundle;
pub mod component;
mod digest;
pub mod egress;
pub mod files;
pub mod folder;
mod key;
pub mod limits;
pub mod manifest;
mod name;
pub mod policy;
mod sealed;
#[cfg(feature = "sign")]
pub mod sign;
pub mod statement;
pub mod text;
pub mod toml_file;
mod units;
mod version;

pub use admission::{
    Assessment, Attestation, BundleFault, BundleReport, Check, Expected, Refusal, Rule,
    SignedImage, VerifiedImage, admit, assess, open_signed,
};
pub use component::ComponentRange;
pub use digest::{Digest, Hasher};
pub use folder::Candidate;
pub use key::PublicKey;
pub use manifest::Manifest;
pub use name::{SignerName, ToolName};
pub use policy::Policy;
pub use sealed::SealedBytes;
pub use text::InvalidValue;
pub use units::{Size, Span};
pub use version::Version;

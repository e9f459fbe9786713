//! General helpers that every other crate of Ampoule shares. Nothing here knows what an image is.
#![deny(missing_docs)]

mod architecture;
mod digest;
pub mod error;
pub mod files;
pub mod json;
#[cfg(feature = "logging")]
pub mod logging;
mod pending_file;
mod random;
mod sealed;
mod sync;
pub mod temporary;
pub mod text;
pub mod toml_file;
mod units;

pub use architecture::Architecture;
pub use digest::{Digest, Hasher};
pub use pending_file::PendingFile;
pub use random::random_bytes;
pub use sealed::SealedBytes;
pub use sync::lock;
pub use text::InvalidValue;
pub use units::{Size, Span};

/// Serialises types as their `Display` text, and reads them back through `FromStr`.
#[macro_export]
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

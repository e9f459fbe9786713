//! Makes images and bundles. Only the builder compiles this.

mod key;
mod openssl_key;
mod pack;

use ampoule_base::Digest;

pub use self::key::{SigningError, SigningKey};
pub use self::openssl_key::KeyFileError;
pub use self::pack::{COMPRESSOR, compress, compress_lightly, pieces, tar};
use crate::file_names::BUNDLE_SUFFIX;
use crate::statement::Kind;

/// Returns the file name for a statement of `kind` by `signer`, such as
/// `provenance.<id>.sigstore.json`. The id only keeps different signers' files apart.
pub fn bundle_name(kind: Kind, signer: Digest) -> String {
    format!("{kind}.{}{BUNDLE_SUFFIX}", signer.short_hex())
}

//! Packs images and signs statements. Only a builder needs this.

pub use ampoule_admission::sign::{COMPRESSOR, SigningError, compress, pieces, tar};
use ampoule_admission::{PublicKey, sign as current};
use ampoule_base::Digest;

use crate::statement::{Kind, Statement};

/// A private ECDSA P-256 key.
pub struct SigningKey(current::SigningKey);

impl SigningKey {
    /// Makes a new key.
    pub fn generate() -> Result<Self, SigningError> {
        current::SigningKey::generate().map(Self)
    }

    /// Opens a key in cosign's format.
    pub fn decrypt(pem: &str, password: &[u8]) -> Result<Self, SigningError> {
        current::SigningKey::decrypt(pem, password).map(Self)
    }

    /// Returns the key as PEM that cosign reads.
    pub fn encrypt(&self, password: &[u8]) -> Result<String, SigningError> {
        self.0.encrypt(password)
    }

    /// Returns the key's public half.
    pub fn public_key(&self) -> &PublicKey {
        self.0.public_key()
    }

    /// Signs `statement`, and returns a Sigstore bundle as JSON.
    pub fn sign(&self, statement: &Statement) -> Result<Vec<u8>, SigningError> {
        self.0.sign(&statement.clone().into())
    }

    /// Signs a payload of any type, and returns a Sigstore bundle as JSON.
    pub fn sign_envelope(
        &self,
        payload_type: &str,
        payload: &[u8],
    ) -> Result<Vec<u8>, SigningError> {
        self.0.sign_envelope(payload_type, payload)
    }
}

/// Returns the file name for a statement of `kind` by `signer`.
pub fn bundle_name(kind: Kind, signer: Digest) -> String {
    current::bundle_name(kind.into(), signer)
}

//! The key with which a host signs its call log and its receipts. It never signs an image.

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, KeyPair};
use sigstore_verify::types::dsse::pae;

use crate::statement::{PAYLOAD_TYPE, Statement};
use crate::{PublicKey, bundle};

const TAG: &str = "PRIVATE KEY";

/// Why an [`AuditKey`] could not be made, read or used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AuditKeyError {
    /// The text holds no key that can be used.
    #[error(
        "it is not an unencrypted ECDSA P-256 private key in PEM; \
         `openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256` makes one"
    )]
    NotAKey,
    /// The library of cryptography failed, and does not say why.
    #[error("the library of cryptography failed")]
    Library,
}

/// A host's private ECDSA P-256 key. Every signature covers its payload's type, as in DSSE, so a
/// record of the call log can never pass for a receipt.
#[derive(Debug)]
pub struct AuditKey {
    pair: EcdsaKeyPair,
    public: PublicKey,
}

impl AuditKey {
    /// Makes a new key, and returns it as unencrypted PKCS#8 in PEM.
    pub fn generate_pem() -> Result<String, AuditKeyError> {
        let pair = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_ASN1_SIGNING);
        let der = pair.and_then(|pair| pair.to_pkcs8v1()).map_err(|_| AuditKeyError::Library)?;
        Ok(pem::encode(&pem::Pem::new(TAG, der.as_ref())).replace("\r\n", "\n"))
    }

    /// Reads an unencrypted key in PKCS#8 or SEC1.
    pub fn from_pem(text: &str) -> Result<Self, AuditKeyError> {
        let read = || {
            let blocks = pem::parse_many(text).ok()?;
            let der = blocks.iter().find(|block| block.tag().ends_with(TAG))?.contents();
            let pair =
                EcdsaKeyPair::from_private_key_der(&ECDSA_P256_SHA256_ASN1_SIGNING, der).ok()?;
            let public =
                PublicKey::from_der(pair.public_key().as_der().ok()?.as_ref().into()).ok()?;
            Some(Self { pair, public })
        };
        read().ok_or(AuditKeyError::NotAKey)
    }

    /// Returns the key's public half.
    pub fn public_key(&self) -> &PublicKey {
        &self.public
    }

    /// Returns a signature that [`PublicKey::has_signed`] accepts for the same type and payload.
    pub fn sign(&self, payload_type: &str, payload: &[u8]) -> Result<Vec<u8>, AuditKeyError> {
        let signature = self.pair.sign(&SystemRandom::new(), &pae(payload_type, payload));
        Ok(signature.map_err(|_| AuditKeyError::Library)?.as_ref().into())
    }

    /// Signs `statement`, and returns a Sigstore bundle as JSON.
    pub fn sign_statement(&self, statement: &Statement) -> Result<Vec<u8>, AuditKeyError> {
        let payload = statement.to_json();
        let signature = self.sign(PAYLOAD_TYPE, &payload)?;
        Ok(bundle::assemble(PAYLOAD_TYPE, &payload, signature, &self.public))
    }
}

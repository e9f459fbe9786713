//! Public keys: ECDSA P-256, as cosign makes them.

use std::fmt;
use std::str::FromStr;

use ampoule_base::Digest;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sigstore_verify::crypto::{
    SigningScheme, VerificationKey, validate_raw_public_key, verify_signature,
};
use sigstore_verify::types::dsse::pae;
use sigstore_verify::types::{DerPublicKey, SignatureBytes};

/// The only signature scheme that a policy's keys may use.
pub(crate) const SCHEME: SigningScheme = SigningScheme::EcdsaP256Sha256;

/// Why some text or bytes are not a usable public key.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum KeyError {
    /// The text holds a private key.
    #[error("this is a private key; give its public half, such as ampoule.pub")]
    Private,
    /// The text is neither one PEM public key nor base64.
    #[error("this is not one PEM public key, such as `cargo xtask keygen` writes to ampoule.pub")]
    NotPem,
    /// The key is not ECDSA P-256 with an uncompressed point.
    #[error("this is not an uncompressed ECDSA P-256 key; make one with `cargo xtask keygen`")]
    Unsupported,
}

/// An ECDSA P-256 public key. Only strict DER with an uncompressed point is accepted, so a key has
/// exactly one fingerprint.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PublicKey(DerPublicKey);

impl PublicKey {
    /// Reads a key from a `SubjectPublicKeyInfo` in DER.
    pub fn from_der(der: Vec<u8>) -> Result<Self, KeyError> {
        let der = DerPublicKey::new(der);
        VerificationKey::from_spki_with_scheme(&der, SCHEME)
            .ok()
            .filter(|key| key.as_bytes().len() == 65)
            .and_then(|key| validate_raw_public_key(SCHEME, key.as_bytes()).ok())
            .ok_or(KeyError::Unsupported)?;
        Ok(Self(der))
    }

    /// Returns the SHA-256 of the key's DER.
    pub fn fingerprint(&self) -> Digest {
        Digest::of(self.0.as_bytes())
    }

    /// Returns whether this key made `signature` over a payload of that type, encoded as DSSE does.
    pub fn has_signed(&self, payload_type: &str, payload: &[u8], signature: Vec<u8>) -> bool {
        let message = pae(payload_type, payload);
        verify_signature(&self.0, &message, &SignatureBytes::new(signature), SCHEME).is_ok()
    }

    /// Returns the hint by which a Sigstore bundle names this key: its fingerprint in base64.
    pub(crate) fn hint(&self) -> String {
        BASE64_STANDARD.encode(self.fingerprint().as_bytes())
    }

    /// Returns the fingerprint that a bundle's key hint holds, if it holds one.
    pub(crate) fn fingerprint_in_hint(hint: &str) -> Option<Digest> {
        Digest::from_hex(&hex::encode(BASE64_STANDARD.decode(hint).ok()?)).ok()
    }

    pub(crate) fn der(&self) -> &DerPublicKey {
        &self.0
    }
}

impl FromStr for PublicKey {
    type Err = KeyError;

    /// Reads PEM however it is wrapped or indented, or its base64 body alone.
    fn from_str(text: &str) -> Result<Self, KeyError> {
        if text.contains("PRIVATE KEY") {
            return Err(KeyError::Private);
        }
        // The PEM reader would take a blank line for the end of some headers, so it gets one line.
        let words: Vec<_> = text.split_whitespace().collect();
        let line = words.join(" ");
        // It also passes over what it cannot read, which could be a second key that is to be revoked.
        let is_whole_text =
            |block| pem::encode(block).split_whitespace().collect::<String>() == words.concat();
        let der = match &pem::parse(line) {
            Ok(block) if block.tag() == "PUBLIC KEY" && is_whole_text(block) => {
                Some(block.contents().to_vec())
            }
            _ => BASE64_STANDARD.decode(words.concat()).ok(),
        };
        Self::from_der(der.filter(|der| !der.is_empty()).ok_or(KeyError::NotPem)?)
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.to_pem().replace("\r\n", "\n"))
    }
}

ampoule_base::serde_as_text!(PublicKey);

//! Private keys in cosign's format, and the bundles that they sign.

use ampoule_base::text::excerpt;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sigstore::crypto::signing_key::SigStoreKeyPair;
use sigstore::crypto::{SigStoreSigner, SigningScheme};
use sigstore::errors::SigstoreError;
use sigstore_verify::types::dsse::pae;

use crate::statement::{PAYLOAD_TYPE, Statement};
use crate::{PublicKey, bundle};

const SCHEME: SigningScheme = SigningScheme::ECDSA_P256_SHA256_ASN1;

/// Why a private key could not be made, opened or used.
#[derive(Debug, thiserror::Error)]
pub enum SigningError {
    /// The text is not an encrypted private key in cosign's format.
    #[error("it is not a private key in cosign's format; make one with `cargo xtask keygen DIR`")]
    NotAKey,
    /// The key does not decrypt, because the password is wrong or the key is damaged.
    #[error("the password is wrong, or the key is damaged; set COSIGN_PASSWORD or type it again")]
    WrongPassword,
    /// The key is not ECDSA P-256.
    #[error("it is not an ECDSA P-256 key; make one with `cargo xtask keygen DIR`")]
    Unsupported,
    /// The `sigstore` crate failed.
    #[error("{}", excerpt(.0.to_string()))]
    Library(#[from] SigstoreError),
}

/// A private ECDSA P-256 key.
pub struct SigningKey {
    signer: SigStoreSigner,
    public: PublicKey,
}

impl SigningKey {
    /// Makes a new key.
    pub fn generate() -> Result<Self, SigningError> {
        Self::new(&SCHEME.create_signer()?.to_sigstore_keypair()?)
    }

    /// Opens a key in cosign's format.
    pub fn decrypt(pem: &str, password: &[u8]) -> Result<Self, SigningError> {
        let block = pem::parse(pem).ok().filter(is_cosign_key).ok_or(SigningError::NotAKey)?;
        let pair = SigStoreKeyPair::from_encrypted_pem(pem::encode(&block).as_bytes(), password);
        Self::new(&pair.map_err(|_| SigningError::WrongPassword)?)
    }

    pub(super) fn new(pair: &SigStoreKeyPair) -> Result<Self, SigningError> {
        let public = PublicKey::from_der(pair.public_key_to_der()?);
        let public = public.map_err(|_| SigningError::Unsupported)?;
        Ok(Self { signer: pair.to_sigstore_signer(&SCHEME)?, public })
    }

    /// Returns the key as encrypted PEM that cosign reads.
    pub fn encrypt(&self, password: &[u8]) -> Result<String, SigningError> {
        let pem = self.signer.to_sigstore_keypair()?.private_key_to_encrypted_pem(password)?;
        Ok(pem.replace("\r\n", "\n"))
    }

    /// Returns the key's public half.
    pub fn public_key(&self) -> &PublicKey {
        &self.public
    }

    /// Signs `statement`, and returns a Sigstore bundle as JSON.
    pub fn sign(&self, statement: &Statement) -> Result<Vec<u8>, SigningError> {
        self.sign_envelope(PAYLOAD_TYPE, &statement.to_json())
    }

    /// Signs a payload of any type, and returns a Sigstore bundle as JSON.
    pub fn sign_envelope(
        &self,
        payload_type: &str,
        payload: &[u8],
    ) -> Result<Vec<u8>, SigningError> {
        let signature = self.signer.sign(&pae(payload_type, payload))?;
        Ok(bundle::assemble(payload_type, payload, signature, &self.public))
    }
}

/// Returns whether `block` is an encrypted key in cosign's format. It also checks the nonce's
/// length, which the library would otherwise panic over.
fn is_cosign_key(block: &pem::Pem) -> bool {
    let nonce = || {
        let sealed: serde_json::Value = serde_json::from_slice(block.contents()).ok()?;
        BASE64_STANDARD.decode(sealed["cipher"]["nonce"].as_str()?).ok()
    };
    matches!(block.tag(), "ENCRYPTED SIGSTORE PRIVATE KEY" | "ENCRYPTED COSIGN PRIVATE KEY")
        && nonce().is_some_and(|nonce| nonce.len() == 24)
}

//! Reads private keys in the PEM formats that OpenSSL writes.

use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair};
use pkcs8::{EncryptedPrivateKeyInfoRef, pkcs5};
use sigstore::crypto::signing_key::SigStoreKeyPair;

use super::{SigningError, SigningKey};

/// Why the text of a key file gave no key to sign with.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum KeyFileError {
    /// The text holds no private key.
    #[error(
        "it is not a private key in cosign's or OpenSSL's PEM format; make one with `cargo xtask keygen DIR`"
    )]
    NoKey,
    /// The text holds only the public half of a key.
    #[error("it is a public key or a certificate; name the file with the private key")]
    PublicHalf,
    /// The text holds more than one private key.
    #[error("it holds several private keys; put the one to sign with in a file of its own")]
    SeveralKeys,
    /// The key is damaged, or is for another curve or algorithm.
    #[error(
        "it is not a valid ECDSA P-256 key, and no other curve or algorithm can sign; make one with \
         `cargo xtask keygen DIR`, or `openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256`"
    )]
    NotP256,
    /// The key is encrypted, but not as PKCS#8 with AES.
    #[error(
        "it is damaged, or encrypted in an outdated way; convert it with \
         `openssl pkcs8 -topk8 -v2 aes-256-cbc -in FILE -out NEW`"
    )]
    OutdatedEncryption,
    /// The format is known, but the key did not open. A wrong password is reported here.
    #[error(transparent)]
    Key(#[from] SigningError),
}

impl SigningKey {
    /// Opens a key in cosign's format, or in OpenSSL's: SEC1, PKCS#8 or encrypted PKCS#8. A key that
    /// is not encrypted opens whatever the password is.
    pub fn from_pem(text: &str, password: &[u8]) -> Result<Self, KeyFileError> {
        let block = &private_block(text)?;
        if block.headers().get("Proc-Type").is_some() {
            return Err(KeyFileError::OutdatedEncryption);
        }
        match block.tag() {
            "EC PRIVATE KEY" | "PRIVATE KEY" => from_der(block.contents()),
            "ENCRYPTED PRIVATE KEY" => from_der(decrypt(block.contents(), password)?.as_bytes()),
            "RSA PRIVATE KEY" | "DSA PRIVATE KEY" => Err(KeyFileError::NotP256),
            _ => Self::decrypt(&pem::encode(block), password).map_err(|error| match error {
                SigningError::NotAKey => KeyFileError::NoKey,
                other => other.into(),
            }),
        }
    }
}

/// Returns the one private key in `text`, which may also hold its parameters or its certificate.
fn private_block(text: &str) -> Result<pem::Pem, KeyFileError> {
    let blocks = pem::parse_many(text).map_err(|_| KeyFileError::NoKey)?;
    let (mut private, others): (Vec<_>, Vec<_>) =
        blocks.into_iter().partition(|block| block.tag().ends_with("PRIVATE KEY"));
    let is_public = |block: &pem::Pem| matches!(block.tag(), "PUBLIC KEY" | "CERTIFICATE");
    match private.pop() {
        Some(block) if private.is_empty() => Ok(block),
        Some(_) => Err(KeyFileError::SeveralKeys),
        None if others.iter().any(is_public) => Err(KeyFileError::PublicHalf),
        None => Err(KeyFileError::NoKey),
    }
}

fn decrypt(der: &[u8], password: &[u8]) -> Result<pkcs8::SecretDocument, KeyFileError> {
    let sealed = EncryptedPrivateKeyInfoRef::try_from(der);
    let sealed = sealed.map_err(|_| KeyFileError::OutdatedEncryption)?;
    sealed.decrypt(password).map_err(|error| match error {
        // A wrong password now and then gives valid padding, around bytes that are no key.
        pkcs8::Error::EncryptedPrivateKey(pkcs5::Error::DecryptFailed) | pkcs8::Error::Asn1(_) => {
            SigningError::WrongPassword.into()
        }
        _ => KeyFileError::OutdatedEncryption,
    })
}

/// Opens a SEC1 or PKCS#8 key. The `sigstore` crate takes only PKCS#8, so either is written anew.
fn from_der(der: &[u8]) -> Result<SigningKey, KeyFileError> {
    let pair = EcdsaKeyPair::from_private_key_der(&ECDSA_P256_SHA256_ASN1_SIGNING, der).ok();
    let pkcs8 = pair.and_then(|pair| pair.to_pkcs8v1().ok()).ok_or(KeyFileError::NotP256)?;
    let pair = SigStoreKeyPair::from_der(pkcs8.as_ref()).map_err(SigningError::from)?;
    Ok(SigningKey::new(&pair)?)
}

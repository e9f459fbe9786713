//! Puts a signature that a key has made into a Sigstore bundle.

use ampoule_base::json;
use sigstore_verify::types::bundle::{
    PublicKeyIdentifier, VerificationMaterial, VerificationMaterialContent,
};
use sigstore_verify::types::{
    Bundle, DsseEnvelope, DsseSignature, KeyId, MediaType, PayloadBytes, SignatureBytes,
    SignatureContent,
};

use crate::PublicKey;

/// Returns, as JSON, the bundle that holds `payload` and the `signature` that `key` made over it.
pub(crate) fn assemble(
    payload_type: &str,
    payload: &[u8],
    signature: Vec<u8>,
    key: &PublicKey,
) -> Vec<u8> {
    let signature = DsseSignature::new(SignatureBytes::new(signature), KeyId::default());
    let envelope = DsseEnvelope::new(payload_type, PayloadBytes::from_bytes(payload), signature);
    let key = VerificationMaterialContent::PublicKey(PublicKeyIdentifier::new(key.hint()));
    let content = SignatureContent::DsseEnvelope(envelope);
    json::pretty(&Bundle::new(MediaType::Bundle0_3, VerificationMaterial::new(key), content))
}

//! Checks whether a Sigstore bundle's signature is good, and whose it is. The policy decides
//! whether that signer is trusted. Nothing here uses the network.

mod assemble;
mod fault;
mod label;
mod root;

use std::fmt;

use ampoule_base::text::excerpt;
use ampoule_base::{Digest, Size, text};
use jiff::Timestamp;
use serde::Serialize;
use sigstore_verify::crypto::{CertificateInfo, verify_signature, verify_signature_prehashed};
use sigstore_verify::types::bundle::VerificationMaterialContent;
use sigstore_verify::types::{Sha256Hash, SignatureContent};
use sigstore_verify::{PublicKeyVerificationPolicy, types};

pub(crate) use self::assemble::assemble;
pub use self::fault::BundleFault;
pub use self::label::Label;
pub use self::root::SigstoreRoot;
use crate::key::SCHEME;
use crate::statement::{PAYLOAD_TYPE, Statement};
use crate::{PublicKey, limits};

/// A parsed bundle. What it says is unverified.
#[derive(Debug, Clone)]
pub struct Bundle(types::Bundle);

/// Who made a signature that verified.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Credential {
    /// The key with this fingerprint made it.
    Key(Digest),
    /// The holder of a keyless certificate with these claims made it.
    Certificate(CertificateClaims),
}

/// What a keyless certificate says about its holder.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct CertificateClaims {
    /// The URL of the OIDC issuer that vouched for the holder.
    pub issuer: String,
    /// The holder's e-mail address or URI.
    pub identity: String,
    /// The repository that the holder ran for, if it is a CI workflow.
    pub repository: Option<String>,
    /// The ref that the holder ran at, if it is a CI workflow.
    #[serde(rename = "ref")]
    pub git_ref: Option<String>,
}

impl fmt::Display for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Key(fingerprint) => write!(f, "key {fingerprint}"),
            Self::Certificate(claims) => {
                write!(f, "{} (issuer {})", excerpt(&claims.identity), excerpt(&claims.issuer))
            }
        }
    }
}

/// A signature that verified.
#[derive(Debug, Clone)]
pub struct Signed<'a> {
    /// Who made it.
    pub credential: Credential,
    /// The earliest time that a trusted log or timestamp authority vouches for.
    pub timestamp: Option<Timestamp>,
    bundle: &'a Bundle,
    artifact: Digest,
}

impl Bundle {
    /// Reads a bundle's JSON, and checks no signature.
    pub fn parse(bytes: &[u8]) -> Result<Self, BundleFault> {
        Self::parse_up_to(bytes, limits::BUNDLE)
    }

    /// Does as [`Self::parse`] for a bundle that is not an image's, and has a `limit` of its own.
    pub fn parse_up_to(bytes: &[u8], limit: Size) -> Result<Self, BundleFault> {
        if bytes.len() as u64 > limit.bytes() {
            return Err(BundleFault::Unreadable(format!("it is over the limit of {limit}")));
        }
        let json = text::decode(bytes).ok_or(BundleFault::Malformed("it is not text".into()))?;
        match types::Bundle::from_json(&json) {
            Ok(bundle) => Ok(Self(bundle)),
            // This is cosign's older format for `sign-blob`.
            Err(_) if json.contains("\"base64Signature\"") => Err(BundleFault::PlainSignature),
            Err(error) => Err(BundleFault::Malformed(excerpt(error.to_string()))),
        }
    }

    /// Returns whether it holds a statement, as opposed to a plain signature.
    pub fn is_attestation(&self) -> bool {
        matches!(self.0.content, SignatureContent::DsseEnvelope(_))
    }

    /// Returns the fingerprint of the key that the bundle says it was signed with, if it gives one.
    pub(crate) fn named_key(&self) -> Option<Digest> {
        match &self.0.verification_material.content {
            VerificationMaterialContent::PublicKey(key) => {
                PublicKey::fingerprint_in_hint(&key.hint)
            }
            _ => None,
        }
    }

    pub(crate) fn is_keyless(&self) -> bool {
        !matches!(self.0.verification_material.content, VerificationMaterialContent::PublicKey(_))
    }

    /// Returns the digest of what was signed, which is the same for every copy of one statement. A
    /// plain signature has none.
    pub fn payload_digest(&self) -> Option<Digest> {
        match &self.0.content {
            SignatureContent::DsseEnvelope(envelope) => Some(Digest::of(envelope.pae())),
            _ => None,
        }
    }

    /// Checks the signature against `keys`, or its certificate against `root`.
    ///
    /// A statement about something other than `artifact` still verifies, so that a refusal can say
    /// what was signed. [`Signed::covers`] tells the two apart.
    pub fn verify<'k>(
        &self,
        artifact: Digest,
        keys: impl IntoIterator<Item = &'k PublicKey>,
        root: &SigstoreRoot,
    ) -> Result<Signed<'_>, BundleFault> {
        let material = &self.0.verification_material;
        let (credential, timestamp) = match &material.content {
            VerificationMaterialContent::PublicKey(identifier) => {
                let key = self.find_key(artifact, keys, &identifier.hint)?;
                let policy = PublicKeyVerificationPolicy::new(key.der().clone());
                let is_stamped =
                    !material.timestamp_verification_data.rfc3161_timestamps.is_empty();
                // A key needs no log entry or timestamp, but one that is present must verify.
                let timestamp = match (material.tlog_entries.is_empty(), is_stamped) {
                    (true, false) => None,
                    (true, true) => {
                        self.verify_with_sigstore(artifact, root, &policy.skip_tlog_unsafe())?.1
                    }
                    (false, _) => self.verify_with_sigstore(artifact, root, &policy)?.1,
                };
                (Credential::Key(key.fingerprint()), timestamp)
            }
            _ => {
                let policy = root.keyless_policy(!material.tlog_entries.is_empty());
                let (claims, timestamp) = self.verify_with_sigstore(artifact, root, &policy)?;
                if timestamp.is_none() {
                    return Err(BundleFault::Sigstore("nothing dates its signature".into()));
                }
                let nameless = || BundleFault::Sigstore("the certificate names nobody".into());
                (Credential::Certificate(claims.ok_or_else(nameless)?), timestamp)
            }
        };
        Ok(Signed { credential, timestamp, bundle: self, artifact })
    }

    /// Returns the first of `keys` under which the signature verifies. Every key is tried whatever
    /// `hint` says, which only improves the message.
    fn find_key<'k>(
        &self,
        artifact: Digest,
        keys: impl IntoIterator<Item = &'k PublicKey>,
        hint: &str,
    ) -> Result<&'k PublicKey, BundleFault> {
        let (pae, signature) = match &self.0.content {
            SignatureContent::DsseEnvelope(envelope) => {
                (Some(envelope.pae()), &envelope.signature.sig)
            }
            SignatureContent::MessageSignature(message) => (None, &message.signature),
            _ => {
                return Err(BundleFault::Malformed("it holds an unknown kind of signature".into()));
            }
        };
        let mut fault = BundleFault::UntrustedKey(PublicKey::fingerprint_in_hint(hint));
        for key in keys {
            let verified = match &pae {
                Some(message) => verify_signature(key.der(), message, signature, SCHEME),
                None => {
                    verify_signature_prehashed(key.der(), artifact.as_bytes(), signature, SCHEME)
                }
            };
            match verified {
                Ok(()) => return Ok(key),
                Err(_) if key.hint() == hint => {
                    fault = BundleFault::BadSignature(key.fingerprint())
                }
                Err(_) => {}
            }
        }
        Err(fault)
    }

    /// Runs Sigstore's whole procedure: chain, SCT, inclusion proof, timestamps and signature.
    fn verify_with_sigstore(
        &self,
        artifact: Digest,
        root: &SigstoreRoot,
        policy: &impl sigstore_verify::Policy,
    ) -> Result<(Option<CertificateClaims>, Option<Timestamp>), BundleFault> {
        let claimed = self.statement().ok().and_then(|statement| statement.subjects().next());
        let subject = Sha256Hash::from(*claimed.unwrap_or(artifact).as_bytes());
        let result = root.verifier()?.verify(subject, &self.0, policy);
        let result = result.map_err(|error| BundleFault::Sigstore(excerpt(error.to_string())))?;
        let claims = result.certificate().and_then(claims_of);
        Ok((claims, result.verified_timestamps().iter().min().copied()))
    }

    /// Reads the statement in the bundle, and checks no signature.
    fn statement(&self) -> Result<Statement, BundleFault> {
        let SignatureContent::DsseEnvelope(envelope) = &self.0.content else {
            return Err(BundleFault::PlainSignature);
        };
        if envelope.payload_type != PAYLOAD_TYPE {
            return Err(BundleFault::PayloadType(excerpt(&envelope.payload_type)));
        }
        Statement::from_json(envelope.payload.as_bytes()).ok_or(BundleFault::NotAStatement)
    }

    /// Returns what the bundle says of itself, without verifying it. A bundle that holds no
    /// statement, or does not name its signer, has no label.
    pub fn label(&self) -> Option<Label> {
        let of_identity = || Some(Digest::of(self.claimed_identity()?.to_string()));
        let signer = self.named_key().or_else(of_identity)?;
        Some(Label::new(signer, &self.statement().ok()?))
    }

    fn claimed_identity(&self) -> Option<Credential> {
        let certificate =
            sigstore_verify::crypto::parse_certificate_info(self.0.signing_certificate()?);
        claims_of(&certificate.ok()?).map(Credential::Certificate)
    }

    /// Returns the identity that the certificate claims, without verifying it. The builder learns
    /// its own keyless identity this way, from a bundle that it has just made.
    #[cfg(feature = "sign")]
    pub fn unverified_identity(&self) -> Option<Credential> {
        self.claimed_identity()
    }

    /// Returns the statement that the bundle claims, without checking its signature. The builder
    /// compares its own build with it.
    #[cfg(feature = "sign")]
    pub fn unverified_statement(&self) -> Result<Statement, BundleFault> {
        self.statement()
    }
}

fn claims_of(certificate: &CertificateInfo) -> Option<CertificateClaims> {
    Some(CertificateClaims {
        issuer: certificate.issuer.clone()?,
        identity: certificate.identity.as_ref()?.to_string(),
        repository: certificate.ci_claims.source_repository_uri.clone(),
        git_ref: certificate.ci_claims.source_repository_ref.clone(),
    })
}

impl Signed<'_> {
    /// Returns the statement that was signed.
    pub fn statement(&self) -> Result<Statement, BundleFault> {
        self.bundle.statement()
    }

    /// Returns whether what was signed is the artifact, or a statement about it.
    pub fn covers(&self) -> bool {
        let is_subject =
            |statement: Statement| statement.subjects().any(|subject| subject == self.artifact);
        !self.bundle.is_attestation() || self.statement().is_ok_and(is_subject)
    }
}

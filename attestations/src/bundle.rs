//! Sigstore bundles: whether a signature is good, and whose it is.

pub use ampoule_admission::bundle::{CertificateClaims, Credential, SigstoreRoot};
use ampoule_admission::{PublicKey, bundle as current};
use ampoule_base::Digest;
use jiff::Timestamp;

use crate::BundleFault;
use crate::statement::Statement;

/// A parsed bundle. What it says is unverified.
#[derive(Debug, Clone)]
pub struct Bundle(current::Bundle);

/// A signature that verified.
#[derive(Debug, Clone)]
pub struct Signed<'a> {
    /// Who made it.
    pub credential: Credential,
    /// The earliest time that a trusted log or timestamp authority vouches for.
    pub timestamp: Option<Timestamp>,
    signed: current::Signed<'a>,
}

impl Bundle {
    /// Reads a bundle's JSON, and checks no signature.
    pub fn parse(bytes: &[u8]) -> Result<Self, BundleFault> {
        Ok(Self(current::Bundle::parse(bytes)?))
    }

    /// Returns whether it holds a statement, as opposed to a plain signature.
    pub fn is_attestation(&self) -> bool {
        self.0.is_attestation()
    }

    /// Checks the signature against `keys`, or its certificate against `root`. A statement about
    /// something other than `artifact` verifies too, and [`Signed::covers`] tells the two apart.
    pub fn verify<'k>(
        &self,
        artifact: Digest,
        keys: impl IntoIterator<Item = &'k PublicKey>,
        root: &SigstoreRoot,
    ) -> Result<Signed<'_>, BundleFault> {
        let signed = self.0.verify(artifact, keys, root)?;
        Ok(Signed { credential: signed.credential.clone(), timestamp: signed.timestamp, signed })
    }

    /// Returns the statement that the bundle claims, without checking its signature.
    #[cfg(feature = "sign")]
    pub fn unverified_statement(&self) -> Result<Statement, BundleFault> {
        Ok(self.0.unverified_statement()?.into())
    }
}

impl Signed<'_> {
    /// Returns the statement that was signed.
    pub fn statement(&self) -> Result<Statement, BundleFault> {
        Ok(self.signed.statement()?.into())
    }

    /// Returns whether what was signed is the artifact, or a statement about it.
    pub fn covers(&self) -> bool {
        self.signed.covers()
    }
}

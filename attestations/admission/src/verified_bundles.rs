//! Remembers which of one image's bundles have verified, so that a server checks each signature once.
//!
//! That result follows from the bundle's bytes, the image's measurement and the policy's keys and
//! roots. Whatever else can change, such as a revocation, is judged anew each time.

use std::sync::{Arc, Mutex};

use ampoule_base::{Digest, lock};
use jiff::{SignedDuration, Timestamp};

use crate::bundle::Credential;
use crate::statement::{Predicate, Statement};
use crate::{Policy, SignerName};

/// How long a result is kept. A trusted root has dates of its own, which time may pass.
const MAX_AGE: SignedDuration = SignedDuration::from_mins(10);

/// A statement about this image, signed by a party in the policy.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Attestation {
    /// The party that signed it.
    pub signer: SignerName,
    /// The key or the certificate that it was signed with.
    pub credential: Credential,
    /// The earliest time that a trusted log or timestamp authority vouches for.
    pub timestamp: Option<Timestamp>,
    /// The statement as it was signed.
    pub statement: Arc<Statement>,
    /// What the statement says.
    pub predicate: Arc<Predicate>,
}

/// The bundles that verified when an image was last judged.
#[derive(Debug, Default)]
pub(crate) struct VerifiedBundles(Mutex<Vec<Arc<VerifiedBundle>>>);

/// One bundle that verified, and under what.
#[derive(Debug)]
pub(crate) struct VerifiedBundle {
    bytes: Vec<u8>,
    trust: (Digest, Option<Digest>),
    verified_at: Timestamp,
    /// Whether finding its key took a search of all the policy's keys.
    pub took_search: bool,
    pub attestation: Attestation,
}

impl VerifiedBundle {
    pub fn new(
        bytes: &[u8],
        policy: &Policy,
        now: Timestamp,
        took_search: bool,
        attestation: Attestation,
    ) -> Self {
        let trust = policy.trust_digests();
        Self { bytes: bytes.into(), trust, verified_at: now, took_search, attestation }
    }
}

impl VerifiedBundles {
    /// Returns what these very bytes were found to be, recently and under this very policy.
    pub fn find(
        &self,
        bytes: &[u8],
        policy: &Policy,
        now: Timestamp,
    ) -> Option<Arc<VerifiedBundle>> {
        let applies = |known: &&Arc<VerifiedBundle>| {
            known.trust == policy.trust_digests()
                && (SignedDuration::ZERO..MAX_AGE).contains(&now.duration_since(known.verified_at))
                && known.bytes == bytes
        };
        lock(&self.0).iter().find(applies).cloned()
    }

    pub fn replace(&self, bundles: Vec<Arc<VerifiedBundle>>) {
        *lock(&self.0) = bundles;
    }
}

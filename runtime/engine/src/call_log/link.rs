//! The last two fields of a line, `chain` and `signature`. docs/formats.md specifies them.

use std::io;

use ampoule_admission::{AuditKey, PublicKey};
use ampoule_base::Digest;
use base64::prelude::{BASE64_STANDARD, Engine};
use memchr::memmem;
use serde::{Deserialize, Serialize};

pub(super) const FORMAT: u32 = 1;
const PAYLOAD_TYPE: &str = "application/vnd.ampoule.call+json";
const CHAIN_FIELD: &str = r#","chain":"#;
const SIGNATURE_FIELD: &str = r#","signature":""#;
const END: &str = r#""}"#;

/// A record's place in its chain and in its file.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Link {
    pub format: u32,
    /// The chain's random name.
    pub id: String,
    /// The record's number in the chain, from 1.
    pub number: u64,
    /// The digest of the chain's previous line, which may be in another file.
    pub previous: Option<Digest>,
    /// The lines above this one in its file, whoever wrote them. A stream has none.
    pub above: Option<LinesAbove>,
    /// The fingerprint of the key that signed the record.
    pub key: Digest,
}

/// A running digest of a file's lines.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct LinesAbove(Digest);

impl LinesAbove {
    /// Returns the digest at the start of a file.
    pub fn none() -> Self {
        Self(Digest::of(""))
    }

    /// Returns the digest after one more line, whose own digest is `line`.
    pub fn and(self, line: Digest) -> Self {
        Self(Digest::of([*self.0.as_bytes(), *line.as_bytes()].as_flattened()))
    }
}

impl Link {
    /// Adds this link and a signature to `line`, which is a JSON object on one line.
    pub fn sign(&self, line: &str, key: &AuditKey) -> io::Result<String> {
        let fields = line.strip_suffix('}').unwrap_or(line);
        let signed = format!("{fields}{CHAIN_FIELD}{}", serde_json::to_string(self)?);
        let signature = key.sign(PAYLOAD_TYPE, signed.as_bytes()).map_err(io::Error::other)?;
        Ok(format!("{signed}{SIGNATURE_FIELD}{}{END}", BASE64_STANDARD.encode(signature)))
    }

    /// Reads the link that `line` claims, and checks no signature.
    pub fn claimed_by(line: &[u8]) -> Option<Self> {
        let (signed, _) = split(line)?;
        let start = memmem::rfind(signed, CHAIN_FIELD.as_bytes())? + CHAIN_FIELD.len();
        serde_json::from_slice(&signed[start..]).ok().filter(|link: &Self| link.format == FORMAT)
    }
}

/// Returns whether `key` signed `line`.
pub(super) fn is_signed_by(line: &[u8], key: &PublicKey) -> bool {
    split(line).is_some_and(|(signed, signature)| {
        let signature = BASE64_STANDARD.decode(signature);
        signature.is_ok_and(|signature| key.has_signed(PAYLOAD_TYPE, signed, signature))
    })
}

/// Splits a line into the bytes that are signed, and the signature in base64.
fn split(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let line = line.strip_suffix(END.as_bytes())?;
    let at = memmem::rfind(line, SIGNATURE_FIELD.as_bytes())?;
    Some((&line[..at], &line[at + SIGNATURE_FIELD.len()..]))
}

//! SHA-256 digests, written `sha256:<hex>`.

use std::io::{Read, Write};
use std::str::FromStr;
use std::{fmt, io};

use sha2::{Digest as _, Sha256};

use crate::text::InvalidValue;

/// A SHA-256 digest. It prints, parses and serialises as `sha256:<hex>`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest([u8; 32]);

impl Digest {
    /// Returns the digest of `bytes`.
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// Reads `source` to its end, and returns the digest of what it read.
    pub fn of_reader(mut source: impl Read) -> io::Result<Self> {
        let mut hasher = Hasher::default();
        io::copy(&mut source, &mut hasher)?;
        Ok(hasher.finish())
    }

    /// Parses 64 hex digits that have no `sha256:` before them.
    pub fn from_hex(text: &str) -> Result<Self, InvalidValue> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text, &mut bytes)
            .map_err(|_| InvalidValue::new(text, "a SHA-256 digest of 64 hex digits"))?;
        Ok(Self(bytes))
    }

    /// Returns the digest's 32 bytes.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }

    /// Returns the digest as 64 lower-case hex digits, without `sha256:`.
    pub fn hex(&self) -> String {
        hex::encode(self.0)
    }

    /// Returns the first 12 hex digits. They tell files and table rows apart, but are never enough
    /// to trust.
    pub fn short_hex(&self) -> String {
        hex::encode(&self.0[..6])
    }
}

impl FromStr for Digest {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let digest = text.trim().strip_prefix("sha256:").and_then(|hex| Self::from_hex(hex).ok());
        digest.ok_or_else(|| InvalidValue::new(text, "a digest: `sha256:` and 64 hex digits"))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", self.hex())
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

crate::serde_as_text!(Digest);

/// Computes a [`Digest`] of the bytes that are written to it.
#[derive(Default, Clone)]
pub struct Hasher(Sha256);

impl Hasher {
    /// Adds `bytes` to what is hashed.
    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    /// Returns the digest of everything that was added.
    pub fn finish(self) -> Digest {
        Digest(self.0.finalize().into())
    }
}

impl Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

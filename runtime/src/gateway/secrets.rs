//! Headers that the guest never holds.

use std::os::unix::ffi::OsStringExt;

use ampoule_attestations::egress::Origin;
use ampoule_attestations::files;
use ampoule_attestations::policy::egress::{Secret, SecretSource};
use ampoule_attestations::text::printable;
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use memchr::memmem;

use crate::{RunError, limits};

const REDACTED: &[u8] = b"[redacted]";

/// A shorter word is a label, such as `Bearer`, and would be found everywhere.
const SHORTEST_WORD: usize = 8;

/// Deliberately not `Debug`.
pub(super) struct LoadedSecret {
    pub origin: Origin,
    pub name: HeaderName,
    pub header: HeaderValue,
    /// The value without its prefix, and then its longer words: a file may hold `Bearer abc`.
    telltales: Vec<Vec<u8>>,
}

impl LoadedSecret {
    pub fn load(secret: &Secret) -> Result<Self, RunError> {
        let unusable = |cause: String| {
            RunError::Unavailable(format!(
                "the policy's secret for {} is unusable: {cause}",
                secret.origin
            ))
        };
        let value = match &secret.source {
            SecretSource::File(path) => files::read_text(path, limits::SECRET)
                .map_err(|it| unusable(it.to_string()))?
                .into_bytes(),
            SecretSource::Variable(name) => std::env::var_os(name)
                .ok_or_else(|| unusable(format!("set the variable {}", printable(name))))?
                .into_vec(),
        };
        let value = value.trim_ascii().to_vec();
        let header = HeaderValue::from_bytes(&[secret.prefix.as_bytes(), &value].concat()).ok();
        let name = HeaderName::try_from(&secret.header).ok();
        let Some((name, mut header)) = name.zip(header).filter(|_| !value.is_empty()) else {
            return Err(unusable("it must be one line of text, and not empty".into()));
        };
        header.set_sensitive(true);
        let words =
            value.split(|byte| b" ;,\"".contains(byte)).filter(|it| it.len() >= SHORTEST_WORD);
        let mut telltales: Vec<Vec<u8>> = words.chain([&value[..]]).map(Into::into).collect();
        telltales.sort_by_key(|it| std::cmp::Reverse(it.len()));
        Ok(Self { origin: secret.origin.clone(), name, header, telltales })
    }

    /// Replaces each literal echo, and returns how many there were.
    pub fn redact(&self, text: &mut Vec<u8>) -> usize {
        self.telltales.iter().map(|telltale| replace_all(text, telltale)).sum()
    }

    /// A header whose very name echoes it is dropped.
    pub fn redact_headers(&self, headers: &mut HeaderMap) -> usize {
        let is_in = |name: &[u8]| {
            self.telltales.iter().any(|it| memmem::find(name, &it.to_ascii_lowercase()).is_some())
        };
        let mut count = 0;
        for (name, value) in &std::mem::take(headers) {
            let mut text = value.as_bytes().to_vec();
            count += self.redact(&mut text);
            match HeaderValue::from_bytes(&text) {
                Ok(value) if !is_in(name.as_ref()) => _ = headers.append(name, value),
                _ => count += 1,
            }
        }
        count
    }
}

fn replace_all(text: &mut Vec<u8>, telltale: &[u8]) -> usize {
    let (mut clean, mut copied, mut count) = (Vec::new(), 0, 0);
    for start in memmem::find_iter(text, telltale) {
        clean.extend([&text[copied..start], REDACTED].concat());
        (copied, count) = (start + telltale.len(), count + 1);
    }
    if count > 0 {
        clean.extend(&text[copied..]);
        *text = clean;
    }
    count
}

//! Loads the secret headers that the guest never holds, and redacts their echoes from responses.

use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use ampoule_admission::egress::Origin;
use ampoule_admission::policy::egress::{Secret, SecretSource};
use ampoule_base::files;
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use memchr::memmem;

use crate::{GatewayError, SecretFault, limits};

const REDACTED: &[u8] = b"[redacted]";

/// The length of the shortest word of a secret that is redacted on its own. A shorter word is a
/// label, such as `Bearer`, and would be found everywhere.
const SHORTEST_WORD: usize = 8;

/// Some of a policy's secrets, each named by its `variable` or its `file` as the policy writes it.
#[derive(Debug, Clone)]
pub struct SecretNames {
    names: Vec<String>,
    /// The folder against which the policy's relative paths are resolved.
    folder: PathBuf,
}

impl SecretNames {
    /// Names secrets of the policy whose file is at `policy`.
    pub fn new(names: impl IntoIterator<Item = String>, policy: &Path) -> Self {
        Self { names: Vec::from_iter(names), folder: policy.parent().unwrap_or(policy).into() }
    }

    /// Returns whether one of the names means `secret`.
    pub fn contains(&self, secret: &Secret) -> bool {
        self.names.iter().any(|name| match &secret.source {
            SecretSource::File(path) => *path == self.folder.join(name),
            SecretSource::Variable(variable) => variable == name,
        })
    }
}

/// A secret's header, ready to add to requests. It is deliberately not `Debug`.
pub(crate) struct LoadedSecret {
    pub origin: Origin,
    pub name: HeaderName,
    pub header: HeaderValue,
    /// The texts to redact: the value without its prefix, and then its longer words, since a file
    /// may hold `Bearer abc`.
    needles: Vec<Vec<u8>>,
}

impl LoadedSecret {
    pub fn load(secret: &Secret) -> Result<Self, GatewayError> {
        let unusable = |source| GatewayError::Secret { origin: secret.origin.clone(), source };
        let value = match &secret.source {
            SecretSource::File(path) => files::read_text(path, limits::SECRET)
                .map_err(|error| unusable(SecretFault::File(error)))?
                .into_bytes(),
            SecretSource::Variable(name) => std::env::var_os(name)
                .ok_or_else(|| unusable(SecretFault::UnsetVariable { name: name.clone() }))?
                .into_vec(),
        };
        let value = value.trim_ascii().to_vec();
        let header = HeaderValue::from_bytes(&[secret.prefix.as_bytes(), &value].concat()).ok();
        let name = HeaderName::try_from(&secret.header).ok();
        let Some((name, mut header)) = name.zip(header).filter(|_| !value.is_empty()) else {
            return Err(unusable(SecretFault::NotOneLine));
        };
        header.set_sensitive(true);
        let words =
            value.split(|byte| b" ;,\"".contains(byte)).filter(|word| word.len() >= SHORTEST_WORD);
        let mut needles: Vec<Vec<u8>> = words.chain([&value[..]]).map(Into::into).collect();
        needles.sort_by_key(|needle| std::cmp::Reverse(needle.len()));
        Ok(Self { origin: secret.origin.clone(), name, header, needles })
    }

    /// Replaces each literal echo of the secret in `text`, and returns how many there were.
    pub fn redact(&self, text: &mut Vec<u8>) -> usize {
        self.needles.iter().map(|needle| replace_all(text, needle)).sum()
    }

    /// Redacts the secret from `headers`, and returns how many echoes there were. A header whose
    /// name echoes the secret is dropped.
    pub fn redact_headers(&self, headers: &mut HeaderMap) -> usize {
        let echoes_secret = |name: &[u8]| {
            self.needles
                .iter()
                .any(|needle| memmem::find(name, &needle.to_ascii_lowercase()).is_some())
        };
        let mut count = 0;
        for (name, value) in &std::mem::take(headers) {
            let mut text = value.as_bytes().to_vec();
            count += self.redact(&mut text);
            match HeaderValue::from_bytes(&text) {
                Ok(value) if !echoes_secret(name.as_ref()) => _ = headers.append(name, value),
                _ => count += 1,
            }
        }
        count
    }
}

fn replace_all(text: &mut Vec<u8>, needle: &[u8]) -> usize {
    let mut clean = Vec::new();
    let mut copied = 0;
    let mut count = 0;
    for start in memmem::find_iter(text, needle) {
        clean.extend([&text[copied..start], REDACTED].concat());
        copied = start + needle.len();
        count += 1;
    }
    if count > 0 {
        clean.extend(&text[copied..]);
        *text = clean;
    }
    count
}

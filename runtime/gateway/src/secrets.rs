//! Loads the secrets that the guest never holds.

use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use ampoule_admission::egress::Origin;
use ampoule_admission::policy::egress::{Secret, SecretSource};
use ampoule_base::files;
use hyper::header::{HeaderName, HeaderValue};

use crate::{GatewayError, SecretFault, limits};

/// The length of the shortest word of a secret that is redacted on its own. A shorter word is a
/// label, such as `Bearer`, and would be found everywhere.
pub(crate) const SHORTEST_WORD: usize = 8;

/// Some of a policy's secrets, each named by its `variable` or its `file` as the policy writes it.
#[derive(Debug, Clone, PartialEq, Eq)]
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

    /// Returns whether one of the names means the secret at `source`.
    pub fn contains(&self, source: &SecretSource) -> bool {
        self.names.iter().any(|name| match source {
            SecretSource::File(path) => *path == self.folder.join(name),
            SecretSource::Variable(variable) => variable == name,
        })
    }
}

/// A secret's value, which is one line of text. It is deliberately not `Debug`.
pub(crate) struct SecretValue(pub Vec<u8>);

/// A secret's header, ready to add to requests.
pub(crate) struct LoadedSecret {
    pub origin: Origin,
    pub name: HeaderName,
    pub header: HeaderValue,
    pub value: SecretValue,
}

impl SecretValue {
    /// Reads the secret for `origin` from `source`.
    pub fn load(source: &SecretSource, origin: &Origin) -> Result<Self, GatewayError> {
        let unusable = |source| GatewayError::Secret { origin: origin.clone(), source };
        let value = match source {
            SecretSource::File(path) => files::read_text(path, limits::SECRET)
                .map_err(|error| unusable(SecretFault::File(error)))?
                .into_bytes(),
            SecretSource::Variable(name) => std::env::var_os(name)
                .ok_or_else(|| unusable(SecretFault::UnsetVariable { name: name.clone() }))?
                .into_vec(),
        };
        let value = value.trim_ascii();
        if value.is_empty() || HeaderValue::from_bytes(value).is_err() {
            return Err(unusable(SecretFault::NotOneLine));
        }
        Ok(Self(value.into()))
    }

    /// Returns the texts to redact: the value, and its longer words, since a file may hold
    /// `Bearer abc`.
    pub fn needles(&self) -> impl Iterator<Item = Vec<u8>> {
        let words = self.0.split(|byte| b" ;,\"".contains(byte));
        words.filter(|word| word.len() >= SHORTEST_WORD).chain([&self.0[..]]).map(Into::into)
    }
}

impl LoadedSecret {
    pub fn load(secret: &Secret) -> Result<Self, GatewayError> {
        let origin = secret.origin.clone();
        let value = SecretValue::load(&secret.source, &origin)?;
        let header = HeaderValue::from_bytes(&[secret.prefix.as_bytes(), &value.0].concat()).ok();
        let Some((name, mut header)) = HeaderName::try_from(&secret.header).ok().zip(header) else {
            return Err(GatewayError::Secret { origin, source: SecretFault::NotOneLine });
        };
        header.set_sensitive(true);
        Ok(Self { origin, name, header, value })
    }
}

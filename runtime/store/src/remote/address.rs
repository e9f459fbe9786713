//! How a user names a repository: in a registry, or on disk.

use std::ffi::OsStr;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use ampoule_admission::ToolName;
use ampoule_base::InvalidValue;
use ampoule_base::text::printable_path;
use oci_spec::distribution::Reference;

/// The tag that is meant when an address has none.
const DEFAULT_TAG: &str = "latest";

/// An image's address in a registry: `HOST[:PORT]/NAME[:TAG|@sha256:…]`.
#[derive(Debug, Clone)]
pub struct Address(pub(super) Reference);

/// Where a repository is. As text it is an [`Address`] if it starts with a host's name and a `/`,
/// and otherwise a path.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Place {
    /// A repository in a registry.
    Registry(Address),
    /// An OCI image layout: a folder, or for reading also a tar file of one.
    Path(PathBuf),
}

impl FromStr for Address {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        // With no host, other tools assume a public registry. Ampoule sends nothing to one unasked.
        let reference = text.trim().parse().ok().filter(|_| starts_with_host(text));
        reference.map(Self).ok_or_else(|| {
            InvalidValue::new(text, "an address like registry.example.org/tools/jq:1.8.2")
        })
    }
}

fn starts_with_host(text: &str) -> bool {
    let host = text.trim().split_once('/').map_or("", |(host, _)| host);
    !host.starts_with('.') && (host.contains(['.', ':']) || host == "localhost")
}

impl Address {
    /// Returns whether the tool's name is a whole word of the repository or the tag.
    pub fn mentions(&self, tool: &ToolName) -> bool {
        let words = |text: &str| format!("-{}-", text.replace(['/', '.', '_'], "-"));
        let place = format!("{}/{}", self.0.repository(), self.0.tag().unwrap_or_default());
        words(&place).contains(&words(tool.as_str()))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Place {
    /// Parses a place. A path need not be UTF-8.
    pub fn from_os_str(text: &OsStr) -> Result<Self, InvalidValue> {
        match text.to_str() {
            Some("") => Err(InvalidValue::new("", "a registry's address or a folder")),
            Some(text) if starts_with_host(text) => {
                text.trim_end_matches('/').parse().map(Self::Registry).map_err(|_| {
                    InvalidValue::new(
                        text,
                        "an address like registry.example.org/tools, with no scheme or capitals; \
                     write a folder as ./NAME",
                    )
                })
            }
            _ => Ok(Self::Path(text.into())),
        }
    }

    /// Returns the tag that the place names. A folder has only the default one.
    pub fn tag(&self) -> &str {
        match self {
            Self::Registry(address) => address.0.tag().unwrap_or(DEFAULT_TAG),
            Self::Path(_) => DEFAULT_TAG,
        }
    }

    /// Returns the digest that the place names, if it names one.
    pub fn digest(&self) -> Option<&str> {
        match self {
            Self::Registry(address) => address.0.digest(),
            Self::Path(_) => None,
        }
    }

    /// Returns the digest that the place names, or else its tag.
    pub fn reference(&self) -> &str {
        self.digest().unwrap_or(self.tag())
    }

    /// Returns the repository's address or path, with no tag or digest.
    pub fn repository(&self) -> String {
        match self {
            Self::Registry(Address(reference)) => {
                format!("{}/{}", reference.registry(), reference.repository())
            }
            Self::Path(path) => printable_path(path),
        }
    }
}

impl FromStr for Place {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        Self::from_os_str(text.as_ref())
    }
}

/// Writes the place without the default tag.
impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.digest(), self.tag()) {
            (Some(digest), _) => write!(f, "{}@{digest}", self.repository()),
            (None, DEFAULT_TAG) => f.write_str(&self.repository()),
            (None, tag) => write!(f, "{}:{tag}", self.repository()),
        }
    }
}

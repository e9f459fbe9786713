//! How a user names an image.

use std::ffi::OsStr;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use ampoule_admission::{ToolName, Version};
use ampoule_base::text::printable_path;
use ampoule_base::{Digest, InvalidValue};

/// A reference to an image. As text it is a folder if it has a `/` in it, and otherwise
/// `NAME[@VERSION|@sha256:…]` in the store.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ImageRef {
    /// An image folder, at this path.
    Folder(PathBuf),
    /// One of this tool's images in the store.
    Stored(ToolName, Selector),
}

/// Which of a tool's stored images is meant.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Selector {
    /// The image that the name points at.
    Current,
    /// The image that has this version.
    Version(Version),
    /// The image that has this measurement.
    Measurement(Digest),
}

impl ImageRef {
    /// Parses a reference. A folder's path need not be UTF-8.
    pub fn from_os_str(text: &OsStr) -> Result<Self, InvalidValue> {
        if text.as_encoded_bytes().contains(&b'/') || text == "." {
            return Ok(Self::Folder(text.into()));
        }
        let text = text.to_string_lossy();
        let (name, selector) = match text.split_once('@') {
            None => (&*text, Selector::Current),
            Some((name, digest)) if digest.contains(':') => {
                (name, Selector::Measurement(digest.parse()?))
            }
            Some((name, version)) => (name, Selector::Version(version.parse()?)),
        };
        let invalid =
            |_| InvalidValue::new(name, "a tool's name; a folder needs a `/`, as in ./jq");
        Ok(Self::Stored(name.parse().map_err(invalid)?, selector))
    }
}

impl FromStr for ImageRef {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        Self::from_os_str(text.as_ref())
    }
}

impl fmt::Display for ImageRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(path) => f.write_str(&printable_path(path)),
            Self::Stored(name, Selector::Current) => write!(f, "{name}"),
            Self::Stored(name, Selector::Version(version)) => write!(f, "{name}@{version}"),
            Self::Stored(name, Selector::Measurement(digest)) => write!(f, "{name}@{digest}"),
        }
    }
}

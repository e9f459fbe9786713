//! Checks the paths in a recipe. None can climb out of its root, or needs quoting in a script.

use std::fmt;

use ampoule_base::InvalidValue;
use serde::Deserialize;

use crate::image::initrd::{MOUNT_POINTS, RUNNER};

/// A path below the recipe's folder, or below a case's `/input`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct RelativePath(String);

/// The absolute path of a file in the image.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct GuestPath(String);

/// The path of a file in the image, or with a final `/` of every file below a folder.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct DataPath {
    pub path: GuestPath,
    pub is_folder: bool,
}

impl TryFrom<String> for DataPath {
    type Error = InvalidValue;

    fn try_from(text: String) -> Result<Self, InvalidValue> {
        let folder = text.trim().strip_suffix('/');
        Ok(Self {
            path: folder.unwrap_or(&text).to_owned().try_into()?,
            is_folder: folder.is_some(),
        })
    }
}

impl DataPath {
    /// Returns whether `file` is this file, or is below this folder.
    pub fn covers(&self, file: &str) -> bool {
        let rest = file.strip_prefix(self.path.as_str());
        rest.is_some_and(
            |rest| if self.is_folder { rest.starts_with('/') } else { rest.is_empty() },
        )
    }
}

fn is_plain(path: &str) -> bool {
    let is_safe = |c: char| c.is_ascii_alphanumeric() || "._-+@".contains(c);
    path.split('/').all(|part| !matches!(part, "" | "." | "..") && part.chars().all(is_safe))
}

impl TryFrom<String> for RelativePath {
    type Error = InvalidValue;

    fn try_from(text: String) -> Result<Self, InvalidValue> {
        let path = text.trim().trim_start_matches("./").trim_end_matches('/');
        let invalid = || {
            InvalidValue::new(&text, "a relative path of letters, digits and ._-+@, with no `..`")
        };
        is_plain(path).then(|| Self(path.into())).ok_or_else(invalid)
    }
}

impl TryFrom<String> for GuestPath {
    type Error = InvalidValue;

    fn try_from(text: String) -> Result<Self, InvalidValue> {
        let path = text.trim();
        if !path.strip_prefix('/').is_some_and(is_plain) {
            return Err(InvalidValue::new(
                path,
                "an absolute path of letters, digits and ._-+@, like /bin/jq",
            ));
        }
        let is_within = |inner: &str, outer: &str| std::path::Path::new(inner).starts_with(outer);
        if MOUNT_POINTS
            .iter()
            .chain([&RUNNER])
            .any(|taken| is_within(path, taken) || is_within(taken, path))
        {
            return Err(InvalidValue::new(path, "free for a recipe to use; try /bin or /usr"));
        }
        Ok(Self(path.into()))
    }
}

impl RelativePath {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl GuestPath {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for RelativePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for GuestPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

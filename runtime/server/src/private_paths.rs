//! Keeps the folders that callers can read apart from the server's own files.

use std::path::{Path, PathBuf};

use ampoule_base::InvalidValue;
use ampoule_base::files::resolve_links;

use crate::ServerError;

/// The paths that no caller may be able to name, with every link resolved.
#[derive(Clone, Default)]
pub struct PrivatePaths {
    /// The paths that a caller's folder may neither hold nor be in.
    secrets: Vec<PathBuf>,
    /// The folders in which calls' output is written. A caller's folder may not hold one.
    outputs: Vec<PathBuf>,
}

impl PrivatePaths {
    pub fn add_secret(&mut self, path: &Path) -> Result<(), ServerError> {
        self.secrets.push(resolve_links(path)?);
        Ok(())
    }

    pub fn add_output(&mut self, folder: &Path) -> Result<(), ServerError> {
        self.outputs.push(resolve_links(folder)?);
        Ok(())
    }

    /// Resolves the links in `folder`, and fails if a caller could name something private in it.
    pub fn resolve_outside(&self, folder: &Path) -> Result<PathBuf, ServerError> {
        let folder = resolve_links(folder)?;
        let overlaps =
            |secret: &&PathBuf| secret.starts_with(&folder) || folder.starts_with(secret);
        if let Some(secret) = self.secrets.iter().find(overlaps) {
            return Err(ServerError::ExposedSecret { folder, secret: secret.clone() });
        }
        match self.outputs.iter().find(|output| output.starts_with(&folder)) {
            Some(output) => Err(ServerError::ExposedOutput { folder, output: output.clone() }),
            None => Ok(folder),
        }
    }
}

/// Checks the name under which callers are offered a folder.
pub fn check_folder_name(name: &str) -> Result<(), InvalidValue> {
    let is_plain = name.starts_with(char::is_alphanumeric)
        && name.len() <= 64
        && name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
    is_plain.then_some(()).ok_or_else(|| {
        InvalidValue::new(name, "a folder's name of letters, digits, `-`, `_` and `.`")
    })
}

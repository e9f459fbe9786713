//! What the tool's program is started with, besides what the caller gives.

use std::path::Path;

use serde::{Deserialize, Serialize};

/// The fixed part of the program's command line, and the folder in which it starts.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Start {
    /// The arguments that come before the caller's, such as the path of a script.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
    /// The arguments that take the place of the caller's, if the caller gives none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub default_args: Vec<String>,
    /// The absolute path of the working directory, if that is not `/input`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workdir: Option<String>,
}

impl Start {
    /// Returns whether it leaves the start entirely to the caller.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Returns all the arguments of a call for which the caller has `given` these.
    pub fn arguments<T: From<String>>(&self, given: Vec<T>) -> Vec<T> {
        let defaults = self.default_args.iter().filter(|_| given.is_empty());
        let own: Vec<T> = self.args.iter().chain(defaults).cloned().map(T::from).collect();
        own.into_iter().chain(given).collect()
    }

    /// Checks that the arguments could be passed to `execve`, and the folder to `chdir`.
    pub fn check(&self) -> Result<(), String> {
        let mut texts = self.args.iter().chain(&self.default_args).chain(&self.workdir);
        if texts.any(|text| text.contains('\0')) {
            return Err("an argument or the working directory holds a NUL".into());
        }
        if self.workdir.as_ref().is_some_and(|folder| !folder.starts_with('/')) {
            return Err("the working directory is not an absolute path".into());
        }
        // A call can replace that folder with a smaller one, after the tool's process has entered it.
        if self.workdir.as_ref().is_some_and(|folder| Path::new(folder).starts_with("/output")) {
            return Err("the working directory cannot be in /output".into());
        }
        Ok(())
    }
}

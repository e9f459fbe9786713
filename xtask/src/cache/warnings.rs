//! Keeps the warnings of cached work with its entry, so that a build warns alike whether or not it
//! has done that work before.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use ampoule_base::Digest;
use anyhow::Result;

use super::Cache;
use crate::printer;

const WARNINGS_FILE: &str = "warnings.json";

/// The warnings that have been printed about one piece of work.
#[derive(Default)]
pub struct Warnings(Vec<String>);

impl Warnings {
    /// Prints `warning`, unless it is one of these already.
    pub fn add(&mut self, warning: impl Display) {
        let warning = warning.to_string();
        if !self.0.contains(&warning) {
            printer::note(format_args!("warning: {warning}"));
            self.0.push(warning);
        }
    }
}

impl Cache {
    /// Does as [`Self::entry`], and prints the warnings of `fill` again whenever its entry is reused.
    pub fn entry_with_warnings(
        &self,
        name: &str,
        key: Digest,
        fill: impl FnOnce(&Path, &mut Warnings) -> Result<()>,
    ) -> Result<PathBuf> {
        let mut warnings = Warnings::default();
        let entry = self.entry(name, Digest::of(format!("{key} {WARNINGS_FILE}")), |out| {
            fill(out, &mut warnings)?;
            Ok(fs::write(out.join(WARNINGS_FILE), serde_json::to_vec(&warnings.0)?)?)
        })?;
        let kept: Vec<String> = serde_json::from_slice(&fs::read(entry.join(WARNINGS_FILE))?)?;
        kept.iter().for_each(|warning| warnings.add(warning));
        Ok(entry)
    }
}

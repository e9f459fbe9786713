//! Strict TOML files whose mistakes are reported with their line.

use std::ops::{Range, RangeInclusive};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use toml::Spanned;

use crate::files;
use crate::files::ReadError;
use crate::text::{excerpt, printable_path, suggestion};
use crate::units::Size;

/// The largest TOML file that is read.
pub const MAX_SIZE: Size = Size::mib(1);

/// A mistake in a TOML file, with the line that it is on.
#[derive(Debug, thiserror::Error)]
#[error("{}:{line}: {message}", printable_path(path))]
pub struct LineError {
    /// The file's path.
    pub path: PathBuf,
    /// The line's number, counted from 1.
    pub line: usize,
    /// What is wrong there.
    pub message: String,
}

/// The text of a TOML file, with its path for error messages.
#[derive(Debug, Clone)]
pub struct TomlFile {
    /// The file's path.
    pub path: PathBuf,
    /// The file's decoded contents.
    pub text: String,
}

impl TomlFile {
    /// Reads the file at `path`, which may be no larger than [`MAX_SIZE`].
    pub fn read(path: &Path) -> Result<Self, ReadError> {
        Ok(Self { path: path.to_owned(), text: files::read_text(path, MAX_SIZE)? })
    }

    /// Parses the file, whose `format` key must equal `format`. That key is checked first, so that
    /// a newer file is not mistaken for a misspelled one.
    pub fn parse<T: DeserializeOwned>(&self, format: u32) -> Result<T, LineError> {
        self.parse_any_of(format..=format)
    }

    /// Parses the file as [`Self::parse`] does, for a type that reads several formats.
    pub fn parse_any_of<T: DeserializeOwned>(
        &self,
        formats: RangeInclusive<u32>,
    ) -> Result<T, LineError> {
        #[derive(Deserialize)]
        struct Versioned {
            format: Option<Spanned<u32>>,
        }
        let format = formats.end();
        match self.deserialize::<Versioned>()?.format {
            Some(found) if formats.contains(found.get_ref()) => self.deserialize(),
            Some(found) => Err(self.error_at(
                found.span(),
                format!("this release reads format {format}, not {found}; upgrade Ampoule"),
            )),
            None => Err(self.error_at(0..0, format!("start the file with `format = {format}`"))),
        }
    }

    /// Makes an error for the line on which the byte range `span` starts.
    pub fn error_at(&self, span: Range<usize>, message: impl Into<String>) -> LineError {
        let line = 1 + self.text.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
        LineError { path: self.path.clone(), line, message: message.into() }
    }

    fn deserialize<T: DeserializeOwned>(&self) -> Result<T, LineError> {
        toml::from_str(&self.text).map_err(|error| {
            let message = error.message().trim();
            // Serde quotes the unknown name first, and the known ones after it.
            let mut quoted = message.split('`').skip(1).step_by(2);
            let span = error.span().unwrap_or_default();
            let line = self.text.lines().nth(self.error_at(span.clone(), "").line - 1);
            let advice = match quoted.next() {
                _ if line.is_some_and(|line| line.contains('\u{a0}')) => {
                    "; this line has a no-break space, so retype it".into()
                }
                Some(typo) if message.starts_with("unknown") => suggestion(typo, quoted),
                _ => String::new(),
            };
            self.error_at(span, excerpt(message) + &advice)
        })
    }
}

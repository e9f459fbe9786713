//! Reads a log back, a line at a time.

use std::borrow::Cow;
use std::io::{self, BufRead, Read};

use ampoule_admission::ToolName;
use ampoule_base::{Digest, Size};
use ampoule_store::{ImageRef, Selector};
use jiff::Timestamp;
use serde::Deserialize;

use super::entry::FORMAT;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The lines of a log, read in memory that does not grow with it.
pub struct LogLines<R> {
    source: R,
    buffer: Vec<u8>,
    number: u64,
}

/// One line of a log.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Line<'a> {
    /// The line's number, from 1.
    pub number: u64,
    /// Its text, without a byte-order mark or white space at either end. Of a line that is longer
    /// than [`LoggedCall::MAX_LINE`], this is only the start.
    pub text: &'a [u8],
    /// How many bytes it takes in the log.
    pub bytes: u64,
    /// Whether it ends with a line break.
    pub is_terminated: bool,
}

impl<R: BufRead> LogLines<R> {
    /// Starts reading `source`.
    pub fn new(source: R) -> Self {
        Self { source, buffer: Vec::new(), number: 0 }
    }

    /// Returns the next line, or `None` at the end.
    pub fn next_line(&mut self) -> io::Result<Option<Line<'_>>> {
        self.buffer.clear();
        let limit = LoggedCall::MAX_LINE.bytes();
        let mut bytes =
            self.source.by_ref().take(limit).read_until(b'\n', &mut self.buffer)? as u64;
        let mut is_terminated = self.buffer.ends_with(b"\n");
        if bytes == limit && !is_terminated {
            bytes += self.source.skip_until(b'\n')? as u64;
            is_terminated = true;
            // What was skipped is unchecked, so the start must not pass for a whole record.
            self.buffer.extend("…".as_bytes());
        }
        self.number += 1;
        let text = self.buffer.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&self.buffer).trim_ascii();
        Ok((bytes > 0).then_some(Line { number: self.number, text, bytes, is_terminated }))
    }
}

/// The fields of a line by which calls are looked for.
#[derive(Debug, Clone, Deserialize)]
#[non_exhaustive]
pub struct LoggedCall<'a> {
    format: u32,
    /// The call's id.
    pub id: Option<String>,
    /// When the call was asked for.
    pub time: Option<Timestamp>,
    /// Who asked for it.
    #[serde(borrow, default)]
    pub caller: Cow<'a, str>,
    /// The image as the caller named it.
    #[serde(borrow, default)]
    pub image: Cow<'a, str>,
    /// The tool's name, if its image was admitted.
    pub tool: Option<ToolName>,
    measurement: Option<Digest>,
    backend: Option<String>,
    /// The call's exit status.
    pub status: Option<u8>,
    #[serde(borrow, default)]
    ending: LoggedEnding<'a>,
}

#[derive(Debug, Clone, Default, Deserialize)]
struct LoggedEnding<'a> {
    #[serde(borrow, default)]
    kind: Cow<'a, str>,
    /// An error's name, or an exit status.
    #[serde(default)]
    code: serde_json::Value,
}

impl<'a> LoggedCall<'a> {
    /// The longest line worth reading. One with the most files takes about a megabyte.
    pub const MAX_LINE: Size = Size::mib(4);

    /// Reads a [`Line`]'s text, if it is a call in a format that this release knows.
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let text = str::from_utf8(text).ok().filter(|text| text.starts_with('{'))?;
        serde_json::from_str(text).ok().filter(|call: &Self| call.format == FORMAT)
    }

    /// Returns the exact image that ran, or `None` if the call never reached a sandbox.
    pub fn image_that_ran(&self) -> Option<ImageRef> {
        let (tool, digest) = self.backend.as_ref().and(self.tool.clone()).zip(self.measurement)?;
        Some(ImageRef::Stored(tool, Selector::Measurement(digest)))
    }

    /// Returns the `kind` of the call's ending, such as `exited` or `refused`.
    pub fn ending_kind(&self) -> &str {
        &self.ending.kind
    }

    /// Returns the code of the error that ended the call, if one did.
    pub fn error_code(&self) -> Option<&str> {
        self.ending.code.as_str()
    }
}

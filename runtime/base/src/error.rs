//! What Ampoule's errors have in common.
//!
//! An error's own message is complete: it gives the cause, and then any remedy on a `hint:` line.
//! Its `source` gives the same cause to a program.

use std::error::Error;
use std::{fmt, iter};

use crate::text::excerpt;

/// The exit status when Ampoule failed, or was called wrongly.
pub const FAILED: u8 = 125;
/// The exit status when the policy refused an image.
pub const REFUSED: u8 = 126;

/// An error that programs can tell from others without reading its message.
pub trait Coded {
    /// Returns the error's stable name, as JSON output and the call log give it.
    fn code(&self) -> &'static str;

    /// Returns whether the policy refused the image, as opposed to something having failed.
    fn is_refusal(&self) -> bool {
        false
    }

    /// Returns the `kind` that JSON output gives a call which ended in this error.
    fn kind(&self) -> &'static str {
        if self.is_refusal() { "refused" } else { "failed" }
    }

    /// Returns the exit status that stands for this error.
    fn status(&self) -> u8 {
        if self.is_refusal() { REFUSED } else { FAILED }
    }
}

/// Joins the message of `error` with those of its sources, leaving out any that it quotes already.
pub fn describe(error: &(dyn Error + 'static)) -> String {
    let sources = iter::successors(error.source(), |&source| source.source());
    sources.fold(error.to_string(), |text, source| match source.to_string() {
        cause if text.contains(&cause) => text,
        cause => format!("{text}: {cause}"),
    })
}

/// An error whose message may quote untrusted text. It prints escaped and cut short.
#[derive(Debug)]
pub struct Escaped(Box<dyn Error + Send + Sync>);

impl Escaped {
    /// Wraps `error`, or a message.
    pub fn new(error: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self(error.into())
    }

    /// Returns the original error. It is not the `source`, since printing it is not safe.
    pub fn original(&self) -> &(dyn Error + Send + Sync + 'static) {
        &*self.0
    }
}

impl fmt::Display for Escaped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&excerpt(describe(&*self.0)))
    }
}

impl Error for Escaped {}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, thiserror::Error)]
    #[error("{message}")]
    struct Outer {
        message: &'static str,
        source: Escaped,
    }

    #[test]
    fn a_cause_is_given_once_and_escaped() {
        let described = |message| describe(&Outer { message, source: Escaped::new("bad\x1b") });
        assert_eq!(described("cannot pull"), r"cannot pull: bad\u{1b}");
        assert_eq!(described("it is bad\\u{1b}\n  hint: x"), "it is bad\\u{1b}\n  hint: x");
    }
}

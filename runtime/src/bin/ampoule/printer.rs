//! All of the command's own output. Results go to stdout, and everything else to stderr.

use std::fmt::Display;
use std::io;
use std::io::Write;

use anyhow::{Context, Result};

const WIDTH: usize = 100;

/// Prints a line to stdout. It is no error if the reader has closed the pipe.
pub fn result(text: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to stdout"),
    }
}

pub fn json(value: &impl serde::Serialize) -> Result<()> {
    result(serde_json::to_string_pretty(value)?)
}

/// Prints a line to stderr.
pub fn note(text: impl Display) {
    // It is written in one piece, since a call log may share stderr. With no stderr there is nowhere
    // left to report a failure.
    let _ = io::stderr().write_all(format!("{text}\n").as_bytes());
}

pub fn error(text: impl Display) {
    note(format_args!("error: {text}"));
}

pub fn warning(text: impl Display) {
    note(format_args!("warning: {text}"));
}

pub fn hint(text: impl Display) {
    note(format_args!("hint: {text}"));
}

/// Aligns rows in columns that fit a terminal.
pub fn table<const N: usize>(rows: &[[String; N]]) -> String {
    ampoule_base::text::table(rows, WIDTH)
}

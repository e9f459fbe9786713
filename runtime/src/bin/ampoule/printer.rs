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
    // With no stderr there is nowhere left to report the failure.
    let _ = writeln!(io::stderr(), "{text}");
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

/// Aligns rows in columns. The last column wraps at spaces, and keeps its own line breaks.
pub fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<_> = (0..N - 1).map(|column| width(column).unwrap_or(0) + 2).collect();
    let indent: usize = widths.iter().sum();
    let render = |row: &[String; N]| {
        let start: String =
            widths.iter().zip(row).map(|(width, cell)| format!("{cell:width$}")).collect();
        let lines =
            row[N - 1].lines().flat_map(|line| wrap(line.trim(), WIDTH.saturating_sub(indent)));
        let rest = lines.collect::<Vec<_>>().join(&format!("\n{:indent$}", ""));
        (start + &rest).trim_end().to_owned()
    };
    rows.iter().map(render).collect::<Vec<_>>().join("\n")
}

fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut() {
            Some(line) if line.chars().count() + word.chars().count() < width => {
                line.extend([" ", word])
            }
            _ => lines.push(word.into()),
        }
    }
    lines
}

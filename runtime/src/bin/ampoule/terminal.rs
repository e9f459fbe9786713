//! Keeps a tool's output from driving the terminal that shows it.

use std::io;
use std::io::Write;

use ampoule_base::text::printable;

/// A writer that passes text, tabs and line ends, and spells out every other control character.
pub struct Escaping<W: Write> {
    terminal: W,
    /// The start of a character, or a `\r`, whose meaning depends on the next write.
    undecided: Vec<u8>,
}

impl<W: Write> Escaping<W> {
    pub fn new(terminal: W) -> Self {
        Self { terminal, undecided: Vec::new() }
    }
}

impl<W: Write> Write for Escaping<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut text = std::mem::take(&mut self.undecided);
        text.extend(bytes);
        let unfinished = text.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        self.undecided = text.split_off(text.len() - unfinished.max(text.ends_with(b"\r").into()));

        let mut safe = Vec::new();
        for piece in text.split_inclusive(|byte| b"\n\t".contains(byte)) {
            let (body, end) = match piece {
                [body @ .., b'\r', end @ b'\n'] | [body @ .., end @ (b'\n' | b'\t')] => {
                    (body, Some(end))
                }
                body => (body, None),
            };
            safe.extend(printable(body).as_bytes().iter().chain(end));
        }
        self.terminal.write_all(&safe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.terminal.flush()
    }
}

impl<W: Write> Drop for Escaping<W> {
    fn drop(&mut self) {
        let _ = self.terminal.write_all(printable(&self.undecided).as_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_result_does_not_depend_on_where_writes_split() {
        let output = "é\t\x1b]0;x\x07\u{9b}\r\nover\rwrite\r".as_bytes();
        for size in 1..output.len() {
            let mut shown = Vec::new();
            let mut terminal = Escaping::new(&mut shown);
            output.chunks(size).for_each(|chunk| terminal.write_all(chunk).unwrap());
            drop(terminal);
            assert_eq!(shown, "é\t\\u{1b}]0;x\\u{7}\\u{9b}\nover\\rwrite\\r".as_bytes());
        }
    }
}

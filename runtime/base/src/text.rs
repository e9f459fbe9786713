//! Decodes text as editors save it, and makes text safe to print.

use std::borrow::Cow;
use std::fmt::Write;
use std::path::Path;

/// The error for text that is not the kind of value that was expected.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{found}` is not {expected}")]
pub struct InvalidValue {
    found: String,
    expected: &'static str,
}

impl InvalidValue {
    /// Reports that `found` is not `expected`, which is a phrase such as "a size".
    pub fn new(found: &str, expected: &'static str) -> Self {
        Self { found: excerpt(found), expected }
    }
}

/// Escapes whatever could drive a terminal, forge a log line or reorder the text around it.
pub fn printable(text: impl AsRef<[u8]>) -> String {
    let mut safe = String::new();
    for chunk in text.as_ref().utf8_chunks() {
        for character in chunk.valid().chars() {
            if is_deceptive(character) {
                safe.extend(character.escape_default());
            } else {
                safe.push(character);
            }
        }
        for byte in chunk.invalid() {
            let _ = write!(safe, "\\x{byte:02x}");
        }
    }
    safe
}

/// Escapes `text` as [`printable`] does, and cuts it to fit in a message.
pub fn excerpt(text: impl AsRef<[u8]>) -> String {
    const MAX_BYTES: usize = 300;
    match text.as_ref().split_at_checked(MAX_BYTES) {
        Some((start, [_, ..])) => printable(start) + "…",
        _ => printable(text),
    }
}

/// Escapes `path` as [`printable`] does.
pub fn printable_path(path: impl AsRef<Path>) -> String {
    printable(path.as_ref().as_os_str().as_encoded_bytes())
}

/// Returns whether `character` is a control character, a line separator or a bidirectional
/// override.
pub fn is_deceptive(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{061c}' | '\u{200e}' | '\u{200f}')
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Decodes UTF-8, or UTF-16 with a byte-order mark, and makes every line end in `\n`.
pub fn decode(bytes: &[u8]) -> Option<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    (!is_malformed).then(|| match text.contains('\r') {
        true => text.replace("\r\n", "\n").replace('\r', "\n"),
        false => text.into_owned(),
    })
}

/// Decodes UTF-8 that may start with a byte-order mark, as JSON is sent and saved.
pub fn decode_utf8(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (text, is_malformed) = encoding_rs::UTF_8.decode_with_bom_removal(bytes);
    (!is_malformed).then_some(text)
}

/// Returns "; did you mean `x`?" if one of `known` is close to `typo`, and otherwise an empty
/// string.
pub fn suggestion<S: AsRef<str>>(typo: &str, known: impl IntoIterator<Item = S>) -> String {
    let typo: String = typo.chars().take(64).collect();
    known
        .into_iter()
        .map(|name| (strsim::jaro_winkler(&typo, name.as_ref()), name))
        .filter(|(similarity, _)| *similarity > 0.8)
        .max_by(|left, right| left.0.total_cmp(&right.0))
        .map(|(_, name)| format!("; did you mean `{}`?", name.as_ref()))
        .unwrap_or_default()
}

/// Joins `items` with commas.
pub fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// Joins the first few of `items` with commas, and counts the rest.
pub fn short_list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 8;
    let mut items = items.into_iter();
    let start = list(items.by_ref().take(SHOWN));
    match items.count() {
        0 => start,
        rest => format!("{start} and {rest} more"),
    }
}

/// Quotes `word` so that a command we print can be pasted into a shell.
pub fn shell_word(word: impl AsRef<Path>) -> String {
    let word = printable_path(word);
    let is_plain = |c: char| c.is_alphanumeric() || "/._-+:@=".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word;
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// Aligns rows in columns. The last column wraps at spaces to fit `line_width`, and keeps its own
/// line breaks.
pub fn table<const N: usize>(rows: &[[String; N]], line_width: usize) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<_> = (0..N - 1).map(|column| width(column).unwrap_or(0) + 2).collect();
    let indent: usize = widths.iter().sum();
    let render = |row: &[String; N]| {
        let start: String =
            widths.iter().zip(row).map(|(width, cell)| format!("{cell:width$}")).collect();
        let lines = row[N - 1]
            .lines()
            .flat_map(|line| wrap(line.trim(), line_width.saturating_sub(indent)));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn printable_text_keeps_letters_and_escapes_controls() {
        assert_eq!(printable("é\x1b[2J\n\u{202e}"), r"é\u{1b}[2J\n\u{202e}");
        assert_eq!(printable(b"a\xff"), r"a\xff");
    }

    #[test]
    fn text_decodes_as_editors_save_it() {
        for saved in [&b"a\n"[..], b"\xef\xbb\xbfa\r\n", b"\xff\xfea\0\r\0\n\0", b"\xfe\xff\0a\0\n"]
        {
            assert_eq!(decode(saved).unwrap(), "a\n");
        }
        assert_eq!(decode(b"\xe9"), None);
    }

    #[test]
    fn shell_words_stay_one_word() {
        assert_eq!(shell_word("dist/jq"), "dist/jq");
        assert_eq!(shell_word("it's $HOME"), r"'it'\''s $HOME'");
    }
}

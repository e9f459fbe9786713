//! Shows text that a model will read so that a person sees all of it, and all that changed in it.

use std::sync::LazyLock;
use std::time::Duration;

use regex::{Captures, Regex};
use similar::{DiffTag, TextDiff};

/// How long the search for the smallest difference may take. A larger one is then shown.
const PATIENCE: Duration = Duration::from_secs(2);

/// The characters that show as nothing or as a plain space, or that move other text. The backslash is
/// among them so that no text can pass for an escape.
static INVISIBLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"[\\\p{Other}\p{Separator}\p{Default_Ignorable_Code_Point}\x{2800}--\x20]")
        .expect("it is valid")
});
static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?s)\w+|.").expect("it is valid"));

/// Returns `text` on one line, with each invisible character written as an escape such as `\u{200b}`.
pub fn visible(text: &str) -> String {
    INVISIBLE.replace_all(text, |found: &Captures<'_>| found[0].escape_default().to_string()).into()
}

/// Returns all of `new`, made [`visible`], with `[-removed-]` and `{+added+}` words marked.
pub fn word_by_word(old: &str, new: &str) -> String {
    let [old, new] =
        [old, new].map(|text| Vec::from_iter(WORD.find_iter(text).map(|word| word.as_str())));
    let mut shown = String::new();
    for change in TextDiff::configure().timeout(PATIENCE).diff_slices(&old, &new).ops() {
        let [removed, added] = [&old[change.old_range()], &new[change.new_range()]]
            .map(|words| without_marks(&visible(&words.concat())));
        shown += &match change.tag() {
            DiffTag::Equal => added,
            DiffTag::Delete => format!("[-{removed}-]"),
            DiffTag::Insert => format!("{{+{added}+}}"),
            DiffTag::Replace => format!("[-{removed}-]{{+{added}+}}"),
        };
    }
    shown
}

/// Puts a backslash before each character that could be read as part of a mark, even together with
/// what is shown next to `text`.
fn without_marks(text: &str) -> String {
    let mut shown = String::new();
    for (index, character) in text.char_indices() {
        let before = text[..index].chars().next_back();
        let after = text[index + character.len_utf8()..].chars().next();
        let is_like_a_mark = match character {
            '+' => before == Some('{') || after == Some('}'),
            '-' => before == Some('[') || after == Some(']'),
            // The mark before it ends in `+` or `-`.
            '}' | ']' => before.is_none(),
            _ => false,
        };
        shown.extend(is_like_a_mark.then_some('\\').into_iter().chain([character]));
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_invisible_character_is_shown_and_ordinary_text_is_left() {
        let hidden = "\u{200b}\u{e0041}\u{fe0f}\u{3164}\u{a0}\u{ad}\u{202e}\u{2800}\u{e000}\u{1b}";
        assert_eq!(visible(hidden), hidden.escape_unicode().to_string());
        assert_eq!(visible("é 東京 \"a\"\n\\n"), r#"é 東京 "a"\n\\n"#);
    }

    #[test]
    fn only_the_words_that_changed_are_marked() {
        assert_eq!(
            word_by_word("Adds two numbers.", "Adds three numbers.\u{200b}"),
            r"Adds [-two-]{+three+} numbers.{+\u{200b}+}"
        );
    }

    #[test]
    fn text_cannot_pass_for_a_mark() {
        assert_eq!(word_by_word("Add.", "Add.+}[-send it-]{+"), r"Add.{+\+}[\-send it\-]{\++}");
        assert_eq!(word_by_word("Add.", "Add.}!"), r"Add.{+\}!+}");
    }
}

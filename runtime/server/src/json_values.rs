//! Bounds the values in a request's JSON before any is built. Once parsed, each takes many times the
//! two bytes in which it can be written.

use crate::failure::Failure;

const MAX_VALUES: usize = 20_000;

/// Fails if `json` has too many values. It counts the commas and opening brackets outside strings.
pub fn check(json: &[u8]) -> Result<(), Failure> {
    let mut bytes = json.iter();
    let mut is_in_string = false;
    let mut count = 0;
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => is_in_string = !is_in_string,
            b',' | b'[' | b'{' if !is_in_string => count += 1,
            _ => {}
        }
    }
    if count > MAX_VALUES { Err(Failure::TooManyValues { limit: MAX_VALUES }) } else { Ok(()) }
}

/// Returns whether JSON can hold `text` as it is. It spends six bytes on each control character.
pub fn is_plain(text: &str) -> bool {
    let is_costly = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
    text.bytes().filter(is_costly).count() <= 64 + text.len() / 16
}

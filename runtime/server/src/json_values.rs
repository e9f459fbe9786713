//! Bounds the values in a request's JSON before any is built.

use ampoule_base::json::count_values;

use crate::failure::Failure;

const MAX_VALUES: usize = 20_000;

/// Fails if `json` has too many values.
pub fn check(json: &[u8]) -> Result<(), Failure> {
    let is_within = count_values(json) <= MAX_VALUES;
    is_within.then_some(()).ok_or(Failure::TooManyValues { limit: MAX_VALUES })
}

/// Returns whether JSON can hold `text` as it is. It spends six bytes on each control character.
pub fn is_plain(text: &str) -> bool {
    let is_costly = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
    text.bytes().filter(is_costly).count() <= 64 + text.len() / 16
}

//! JSON as Ampoule's files hold it.

use serde::Serialize;

/// Serialises `value` with indentation and a final line break. Its maps must have text keys.
pub fn pretty(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = serde_json::to_vec_pretty(value).expect("our formats have only text keys");
    bytes.push(b'\n');
    bytes
}

/// Estimates the values in `json` without building any, by counting the commas and opening brackets
/// outside strings. Once parsed, each takes many times the two bytes in which it can be written.
pub fn count_values(json: &[u8]) -> usize {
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
    count
}

//! JSON as Ampoule's files hold it.

use serde::Serialize;

/// Serialises `value` with indentation and a final line break. Its maps must have text keys.
pub fn pretty(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = serde_json::to_vec_pretty(value).expect("our formats have only text keys");
    bytes.push(b'\n');
    bytes
}

//! Cuts the literal echoes of secrets out of a response, whole or as it streams.

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use hyper::header::{HeaderMap, HeaderValue};

use crate::traffic::Fault;

const REDACTED: &[u8] = b"[redacted]";

/// Redacts one response.
pub(crate) struct Redactor {
    needles: AhoCorasick,
    /// The same needles in lower case, as the names of headers are.
    in_names: AhoCorasick,
    /// The end of the body so far, in which a secret may have begun.
    held: Vec<u8>,
    /// How many echoes it has cut out.
    pub count: usize,
}

impl Redactor {
    /// Makes a redactor for `needles`, none of which is empty or holds a line break.
    pub fn new(needles: &[Vec<u8>]) -> Result<Self, Fault> {
        let search_for = |needles: &[Vec<u8>]| {
            // This kind is built in linear time, whatever the needles are.
            let built = AhoCorasick::builder()
                .kind(Some(AhoCorasickKind::ContiguousNFA))
                .match_kind(MatchKind::LeftmostLongest)
                .build(needles);
            built.map_err(|error| Fault::during("search for the secrets", &error))
        };
        let lowered: Vec<_> = needles.iter().map(|needle| needle.to_ascii_lowercase()).collect();
        Ok(Self {
            needles: search_for(needles)?,
            in_names: search_for(&lowered)?,
            held: Vec::new(),
            count: 0,
        })
    }

    /// Redacts `headers`. One whose name echoes a secret is dropped.
    pub fn redact_headers(&mut self, headers: &mut HeaderMap) {
        for (name, value) in &std::mem::take(headers) {
            match HeaderValue::from_bytes(&self.finish(value.as_bytes())) {
                Ok(value) if !self.in_names.is_match(name.as_str()) => {
                    _ = headers.append(name, value)
                }
                _ => self.count += 1,
            }
        }
    }

    /// Takes the body's next `data`, and returns as much as can safely be passed on.
    ///
    /// It holds back the end of an unfinished line, whatever that says. To hold back only what looks
    /// like the start of a secret would let a guest guess one letter by letter.
    pub fn push(&mut self, data: &[u8]) -> Vec<u8> {
        self.held.extend_from_slice(data);
        let unfinished =
            self.held.iter().rev().take(self.needles.max_pattern_len().saturating_sub(1));
        let unfinished = unfinished.take_while(|byte| !b"\r\n".contains(byte)).count();
        self.release(self.held.len() - unfinished)
    }

    /// Takes the body's last `data`, and returns all that is left.
    pub fn finish(&mut self, data: &[u8]) -> Vec<u8> {
        self.held.extend_from_slice(data);
        self.release(self.held.len())
    }

    /// Redacts and returns the first `length` bytes that are held, with any echo that begins in them.
    fn release(&mut self, length: usize) -> Vec<u8> {
        let mut clean = Vec::with_capacity(length);
        let mut copied = 0;
        for echo in self.needles.find_iter(&self.held).take_while(|echo| echo.start() < length) {
            clean.extend_from_slice(&self.held[copied..echo.start()]);
            clean.extend_from_slice(REDACTED);
            copied = echo.end();
            self.count += 1;
        }
        clean.extend(self.held.drain(..length.max(copied)).skip(copied));
        clean
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redactor() -> Redactor {
        Redactor::new(&[b"secret-1".into(), b"secret-1-and-more".into()]).unwrap()
    }

    #[test]
    fn a_body_is_redacted_alike_wherever_it_is_cut() {
        let body = b"a secret-1-and-more, secret-1secret-1\nsecret-\n1 secret-1";
        for (first, second) in
            (0..=body.len()).flat_map(|end| (0..=end).map(move |start| (start, end)))
        {
            let mut redactor = redactor();
            let parts = [
                redactor.push(&body[..first]),
                redactor.push(&body[first..second]),
                redactor.finish(&body[second..]),
            ];
            assert_eq!(
                parts.concat(),
                b"a [redacted], [redacted][redacted]\nsecret-\n1 [redacted]"
            );
            assert_eq!(redactor.count, 4);
        }
    }

    #[test]
    fn a_whole_line_passes_at_once_and_what_is_held_back_says_nothing_of_the_secret() {
        assert_eq!(redactor().push(b"data: secr\n\n"), b"data: secr\n\n");
        let passed = |end: &str| redactor().push(format!("{}{end}", "-".repeat(30)).as_bytes());
        assert_eq!(passed("secre"), passed("wrong"));
    }
}

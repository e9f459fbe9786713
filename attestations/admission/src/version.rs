//! Upstream version numbers, which follow no one standard.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use ampoule_base::InvalidValue;

/// An upstream version number. Versions are compared segment by segment: `1.8rc1 < 1.8 = 1.8.0 <
/// 1.8a < 1.8.1 < 1.10`.
#[derive(Debug, Clone)]
pub struct Version(String);

/// One part of a version. The variants are in ascending order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Segment<'a> {
    /// A tag such as `rc`, as its index in [`PRE_RELEASES`].
    PreRelease(usize),
    /// The end of the version.
    End,
    /// Any other letters, which mark a later release.
    Suffix(&'a str),
    /// A number without its leading zeros. Its length comes first, so that numbers of any size
    /// compare by value.
    Number(usize, &'a str),
}

/// The tags that mark a pre-release, from the earliest to the latest.
const PRE_RELEASES: [&str; 6] = ["~", "dev", "alpha", "beta", "pre", "rc"];
const ZERO: Segment<'_> = Segment::Number(0, "");

impl Version {
    /// Returns the version as it was written.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Splits the version into segments, without the zeros that end a series of numbers.
    fn segments(&self) -> Vec<Segment<'_>> {
        let class = |byte: &u8| (byte.is_ascii_digit(), byte.is_ascii_alphabetic(), *byte == b'~');
        let chunks = self.0.as_bytes().chunk_by(|left, right| class(left) == class(right));
        let texts: Vec<_> = chunks.filter_map(|chunk| str::from_utf8(chunk).ok()).collect();
        let segments = texts.iter().enumerate().filter_map(|(index, &text)| {
            // Python's `3.13b1` is a beta, and OpenSSL's `1.1.1b` a later release.
            let is_numbered = texts
                .get(index + 1)
                .is_some_and(|next| next.starts_with(|c: char| c.is_ascii_digit()));
            let text = match text {
                "a" if is_numbered => "alpha",
                "b" if is_numbered => "beta",
                other => other,
            };
            if let Some(rank) = PRE_RELEASES.iter().position(|tag| tag.eq_ignore_ascii_case(text)) {
                Some(Segment::PreRelease(rank))
            } else if text.starts_with(|c: char| c.is_ascii_digit()) {
                let digits = text.trim_start_matches('0');
                Some(Segment::Number(digits.len(), digits))
            } else {
                text.starts_with(char::is_alphabetic).then_some(Segment::Suffix(text))
            }
        });
        let mut significant = Vec::new();
        for segment in segments.chain([Segment::End]) {
            while !matches!(segment, Segment::Number(..)) && significant.last() == Some(&ZERO) {
                significant.pop();
            }
            significant.push(segment);
        }
        significant
    }
}

impl Ord for Version {
    fn cmp(&self, other: &Self) -> Ordering {
        self.segments().cmp(&other.segments())
    }
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Version {}

impl FromStr for Version {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let version = text.trim();
        let well_formed = version.len() <= 64
            && version.starts_with(|c: char| c.is_ascii_digit())
            && version.chars().all(|c| c.is_ascii_alphanumeric() || ".-+_~".contains(c));
        if !well_formed {
            return Err(InvalidValue::new(text, "a version that starts with a digit, like 1.8.2"));
        }
        Ok(Self(version.to_owned()))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

ampoule_base::serde_as_text!(Version);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_ordered_as_upstreams_mean_them() {
        let ascending = [
            "1.7.1",
            "1.8.0a7",
            "1.8b1",
            "1.8.0-beta2",
            "1.8rc1",
            "1.8",
            "1.8a",
            "1.8.0.1",
            "1.8.1",
            "1.10",
        ];
        let versions = ascending.map(|text| text.parse::<Version>().unwrap());
        assert!(versions.is_sorted_by(|earlier, later| earlier < later));
        assert_eq!("1.8.0".parse::<Version>(), "1.08".parse());
    }
}

//! Sizes and durations, always written with their unit.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::text::InvalidValue;

/// A number of bytes, such as `16MiB`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(u64);

impl Size {
    /// Makes a size of `bytes` bytes.
    pub const fn new(bytes: u64) -> Self {
        Self(bytes)
    }

    /// Makes a size of `count` kibibytes.
    pub const fn kib(count: u64) -> Self {
        Self(count << 10)
    }

    /// Makes a size of `count` mebibytes.
    pub const fn mib(count: u64) -> Self {
        Self(count << 20)
    }

    /// Returns the size in bytes.
    pub const fn bytes(self) -> u64 {
        self.0
    }
}

impl FromStr for Size {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        // The upper bound leaves room for arithmetic on any size.
        match text.trim().parse() {
            Ok(bytesize::ByteSize(bytes @ ..0x4_0000_0000_0000)) => Ok(Self(bytes)),
            _ => Err(InvalidValue::new(text, "a size such as 512KiB or 16MiB")),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_exactly(
            f,
            self.0.into(),
            &[(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")],
            "B",
        )
    }
}

/// A positive length of time, such as `10s`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(Duration);

impl Span {
    const SHORTEST: Duration = Duration::from_millis(1);
    /// The longest span is a century: far enough to mean "never", and near enough to add to any
    /// clock.
    const LONGEST: Duration = Duration::from_secs(36_525 * 86_400);

    /// Makes a span of `count` seconds.
    pub const fn seconds(count: u32) -> Self {
        Self(Duration::from_secs(count as u64))
    }

    /// Returns the span as a [`Duration`].
    pub const fn duration(self) -> Duration {
        self.0
    }
}

impl FromStr for Span {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        humantime::parse_duration(text.trim())
            .ok()
            .filter(|duration| (Self::SHORTEST..=Self::LONGEST).contains(duration))
            .map(Self)
            .ok_or_else(|| InvalidValue::new(text, "a duration such as 500ms, 10s or 90d"))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s")];
        write_exactly(f, self.0.as_millis(), &units, "ms")
    }
}

/// Writes `amount` in the largest unit that loses nothing. Manifests hold this text, so it must
/// never change.
fn write_exactly(
    f: &mut fmt::Formatter<'_>,
    amount: u128,
    units: &[(u128, &str)],
    smallest: &str,
) -> fmt::Result {
    let unit = units.iter().find(|(factor, _)| amount > 0 && amount.is_multiple_of(*factor));
    let (factor, name) = unit.copied().unwrap_or((1, smallest));
    write!(f, "{}{name}", amount / factor)
}

crate::serde_as_text!(Size, Span);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_are_shown_in_the_largest_exact_unit() {
        for (typed, shown) in [(" 1024 MiB", "1GiB"), ("1.5MiB", "1536KiB"), ("1kB", "1000B")] {
            assert_eq!(typed.parse::<Size>().unwrap().to_string(), shown);
        }
        for (typed, shown) in [("120s", "2m"), ("1m 30s", "90s"), ("1.5s", "1500ms")] {
            assert_eq!(typed.parse::<Span>().unwrap().to_string(), shown);
        }
    }

    #[test]
    fn absurd_amounts_are_refused() {
        for typed in ["", "-1", "lots", "99999999999999999999999GiB"] {
            assert!(typed.parse::<Size>().is_err(), "{typed}");
        }
        for typed in ["10", "0s", "-1s", "9999999years"] {
            assert!(typed.parse::<Span>().is_err(), "{typed}");
        }
    }
}

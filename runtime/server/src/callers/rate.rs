//! A limit on how often a caller may call.

use std::fmt;
use std::num::NonZero;
use std::str::FromStr;
use std::time::{Duration, Instant};

use ampoule_base::{InvalidValue, Span};

/// A number of calls in a period, written as `60/1m`. They may all come at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rate {
    calls: NonZero<u32>,
    period: Span,
}

impl Rate {
    /// Returns the time in which the right to one call comes back.
    pub fn interval(self) -> Duration {
        self.period.duration() / self.calls.get()
    }

    /// Takes the right to one call at `now`, or else says how long it is until there is one.
    /// `restored` is the time at which the caller has their whole allowance again.
    pub fn take(self, restored: &mut Instant, now: Instant) -> Result<(), Duration> {
        // The upper bound lets a caller whose rate has been changed start under the new one.
        *restored = (*restored).clamp(now, now + self.period.duration());
        let after = *restored + self.interval();
        match (after - now).checked_sub(self.period.duration()) {
            Some(wait) if !wait.is_zero() => return Err(wait),
            _ => *restored = after,
        }
        Ok(())
    }
}

impl FromStr for Rate {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let parse = || {
            let (calls, period) = text.split_once('/')?;
            let count = if period.trim().starts_with(char::is_alphabetic) { "1" } else { "" };
            let period = format!("{count}{}", period.trim()).parse();
            Some(Self { calls: calls.trim().parse().ok()?, period: period.ok()? })
        };
        parse().ok_or_else(|| InvalidValue::new(text, "a rate such as 10/s or 500/15m"))
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.calls, self.period)
    }
}

ampoule_base::serde_as_text!(Rate);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_allowance_can_be_spent_at_once_and_comes_back_evenly() {
        let rate: Rate = " 3 / m".parse().unwrap();
        let start = Instant::now();
        let mut restored = start;
        let mut at = |seconds| {
            rate.take(&mut restored, start + Duration::from_secs(seconds))
                .err()
                .map(|wait| wait.as_secs())
        };
        assert_eq!(
            [0, 0, 0, 0, 5, 20, 20].map(&mut at),
            [None, None, None, Some(20), Some(15), None, Some(20)]
        );
        assert_eq!([999; 4].map(at), [None, None, None, Some(20)]);
        assert!(
            ["3", "0/s", "3/0s", "3/", "-1/s"].iter().all(|text| text.parse::<Rate>().is_err())
        );
    }
}

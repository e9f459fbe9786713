//! Places a version in the ranges of an OSV record.

use std::cmp::Ordering;

use serde::Deserialize;

use crate::claim::{Applies, ONLY_COMMITS};
use crate::components::Component;

/// The version that comes before every other.
const BEGINNING: &str = "0";
const UNORDERED: &str = "the record's versions cannot be put in order";

/// A history of a flaw. Its events may be in any order.
#[derive(Deserialize)]
pub struct Range {
    #[serde(rename = "type")]
    kind: RangeKind,
    events: Vec<Event>,
}

#[derive(PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum RangeKind {
    Ecosystem,
    Semver,
    Git,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Event {
    Introduced(String),
    Fixed(String),
    LastAffected(String),
    Limit(String),
}

/// Says how an entry with these `ranges` and single `versions` applies to `component`, which the
/// entry calls `name`.
pub fn evaluate(
    component: &Component<'_>,
    name: &str,
    ranges: &[Range],
    versions: &[String],
) -> Option<Applies> {
    let readable: Vec<_> = ranges.iter().filter(|range| range.kind != RangeKind::Git).collect();
    if readable.is_empty() && versions.is_empty() {
        let reason = if ranges.is_empty() { "the record gives no versions" } else { ONLY_COMMITS };
        return Some(Applies::Maybe(reason));
    }
    let is_listed = |version: &String| match component.compare(name, version) {
        // Beside ranges, the list repeats them, with whatever odd versions the registry has had.
        Err(_) if !readable.is_empty() => Ok(false),
        comparison => comparison.map(Ordering::is_eq),
    };
    let in_ranges = readable.iter().map(|range| range.holds(component, name));
    let mut doubt = None;
    for result in in_ranges.chain(versions.iter().map(is_listed)) {
        if result == Ok(true) {
            let fixes = readable.iter().flat_map(|range| range.fixes());
            let has_an_end =
                readable.is_empty() || readable.iter().any(|range| range.ends_without_a_fix());
            return Some(Applies::certainly(component.next_after(name, fixes), has_an_end));
        }
        doubt = doubt.or(result.err());
    }
    doubt.map(Applies::Maybe)
}

impl Range {
    /// Returns the versions in which the flaw was fixed.
    pub fn fixes(&self) -> impl Iterator<Item = &str> {
        self.events.iter().filter_map(|event| match event {
            Event::Fixed(version) => Some(version.as_str()),
            _ => None,
        })
    }

    fn ends_without_a_fix(&self) -> bool {
        self.events.iter().any(|event| match event {
            Event::LastAffected(_) => true,
            Event::Limit(at) => at != "*",
            _ => false,
        })
    }

    /// Returns whether the flaw was introduced at or before the version, and has not ended since.
    fn holds(&self, component: &Component<'_>, name: &str) -> Result<bool, &'static str> {
        let compare = |bound: &str| match bound {
            BEGINNING => Ok(Ordering::Greater),
            _ => component.compare(name, bound),
        };
        let mut starts = Vec::new();
        let mut ends = Vec::new();
        let mut within_limits = Vec::new();
        for event in &self.events {
            match event {
                Event::Introduced(at) if compare(at)?.is_ge() => starts.push(at),
                Event::Fixed(at) if compare(at)?.is_ge() => ends.push((at, false)),
                Event::LastAffected(at) if compare(at)?.is_gt() => ends.push((at, true)),
                Event::Limit(at) => within_limits.push(at.contains('*') || compare(at)?.is_lt()),
                _ => {}
            }
        }
        if !self.events.iter().any(|event| matches!(event, Event::Introduced(_))) {
            return Err("the record's range has no start");
        }
        if !within_limits.is_empty() && !within_limits.contains(&true) {
            return Ok(false);
        }
        // One range may be fixed in the version where the next begins, which is then affected.
        let ends_after = |start: &str, (end, is_affected): (&String, bool)| match (start, &**end) {
            (BEGINNING, _) => Ok(true),
            (_, BEGINNING) => Ok(false),
            _ => match component.package.compare_bounds(start, end).ok_or(UNORDERED)? {
                Ordering::Equal => Ok(is_affected),
                ordering => Ok::<_, &str>(ordering.is_lt()),
            },
        };
        for start in starts {
            let results = ends.iter().map(|&end| ends_after(start, end));
            if !results.collect::<Result<Vec<_>, _>>()?.contains(&true) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

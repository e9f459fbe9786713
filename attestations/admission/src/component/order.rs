//! Compares a package's version with a range's bound, in the order of the package's ecosystem.

use std::cmp::Ordering;
use std::sync::LazyLock;

use regex::Regex;

use super::debian;
use crate::Version;

/// An epoch, a numbered revision, or the suffix of a stable release's update.
static DEBIAN_FORM: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("^[0-9]+:|-[0-9][^-]*$|deb[0-9]+u[0-9]").expect("the pattern is valid")
});

const EPOCH_IS_MISSING: &str = "its Debian version has an epoch, and the bound has none";
const DASH_IS_UNCLEAR: &str =
    "what follows the bound's dash may be Debian's revision or upstream's own";

/// How a package's versions are ordered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    /// As [`Version`] orders them, whatever the bound looks like.
    Plain,
    /// A release as upstream made it, which a Debian advisory may describe too.
    Upstream,
    Debian,
    Semver,
    Pep440,
}

/// Where a version stands in relation to a bound.
pub(super) enum Position {
    Known(Ordering),
    /// The bound can be read in several ways, each with its result. The text says why.
    Readings(Vec<Ordering>, &'static str),
    /// The bound is a Debian revision of this very release, which has none of Debian's patches.
    Unpatched,
    /// The bound is a whole series, such as `1.6.x`, and the version is one of it.
    InSeries,
    Unknown(&'static str),
}

pub(super) fn is_debian_version(bound: &str) -> bool {
    DEBIAN_FORM.is_match(bound)
}

impl Order {
    pub(super) const ALL: [Self; 5] =
        [Self::Plain, Self::Upstream, Self::Debian, Self::Semver, Self::Pep440];

    pub(super) fn position(self, version: &str, bound: &str) -> Position {
        match self {
            Self::Plain => plain(version, bound),
            Self::Upstream => upstream(version, bound),
            Self::Debian if is_debian_version(bound) => whole_debian(version, bound),
            Self::Debian => {
                plain(&debian::upstream_version(version), &debian::without_marks(bound))
            }
            Self::Semver => match (semver(version), semver(bound)) {
                (Some(version), Some(bound)) => Position::Known(version.cmp_precedence(&bound)),
                _ => Position::Unknown("its versions follow semver, and one of the two does not"),
            },
            Self::Pep440 => match (version.parse::<pep440_rs::Version>(), bound.parse()) {
                (Ok(version), Ok(bound)) => Position::Known(version.cmp(&bound)),
                _ => Position::Unknown("its versions follow PEP 440, and one of the two does not"),
            },
        }
    }
}

fn plain(version: &str, bound: &str) -> Position {
    if let Some(series) = series_of(bound) {
        let numbers = version.split(|c: char| !c.is_ascii_digit());
        let start: Vec<_> = numbers.take(series.split('.').count()).collect();
        return match plain(&start.join("."), series) {
            Position::Known(Ordering::Equal) => Position::InSeries,
            position => position,
        };
    }
    match (version.parse::<Version>(), bound.parse()) {
        (Ok(version), Ok(bound)) => Position::Known(version.cmp(&bound)),
        (Err(_), _) => Position::Unknown("its version is not a number that can be compared"),
        (_, Err(_)) => Position::Unknown("the bound is not written as its versions are"),
    }
}

/// Advisories write `1.6.x` for every release that starts with `1.6`.
fn series_of(bound: &str) -> Option<&str> {
    let (series, rest) = bound.split_at(bound.find(".x").or(bound.find(".X"))?);
    let is_numbers = series.chars().all(|c| c.is_ascii_digit() || c == '.');
    (is_numbers && rest.chars().all(|c| ".xX".contains(c))).then_some(series)
}

fn upstream(version: &str, bound: &str) -> Position {
    let release = debian::without_marks(version);
    // A project whose own versions hold a dash, such as 7.1.1-47, is not speaking of Debian.
    let is_own_form = version.contains('-') && !is_surely_debians(bound);
    if is_own_form || !is_debian_version(bound) {
        return plain(&release, &debian::without_marks(bound));
    }
    match plain(&release, &debian::upstream_version(bound)) {
        Position::Known(Ordering::Equal) => Position::Unpatched,
        Position::Known(as_debians) if let Some(as_upstreams) = with_own_dash(&release, bound) => {
            Position::Readings(vec![as_debians, as_upstreams], DASH_IS_UNCLEAR)
        }
        position => position,
    }
}

fn whole_debian(version: &str, bound: &str) -> Position {
    // A rebuild has the source, and so the flaws, of the version that it rebuilds.
    let names_a_rebuild = debian::without_rebuild(bound) != bound;
    let version = if names_a_rebuild { version } else { debian::without_rebuild(version) };
    let (Ok(version), Ok(bound)) =
        (version.parse::<debversion::Version>(), bound.parse::<debversion::Version>())
    else {
        return Position::Unknown("its versions are Debian's, and one of the two is not");
    };
    // File names and many advisories leave the epoch out, and dpkg would then read it as zero.
    let with_its_epoch =
        debversion::Version { epoch: bound.epoch.or(version.epoch), ..bound.clone() };
    let mut readings = vec![version.cmp(&bound), version.cmp(&with_its_epoch)];
    let as_upstreams =
        with_own_dash(&debian::upstream_version(&version.to_string()), &bound.to_string());
    let has_doubtful_epoch = readings[0] != readings[1];
    readings.extend(as_upstreams);
    Position::Readings(
        readings,
        if has_doubtful_epoch { EPOCH_IS_MISSING } else { DASH_IS_UNCLEAR },
    )
}

/// Some projects end their own versions as Debian does: ncurses has `6.5-20250329`, which Debian
/// spells `6.5+20250329`. If `release` goes on where the bound has its dash, the bound may be such
/// a version, and this is then the result.
fn with_own_dash(release: &str, bound: &str) -> Option<Ordering> {
    let start = bound.rsplit_once('-').filter(|_| !is_surely_debians(bound))?.0;
    release.strip_prefix(start).filter(|rest| rest.starts_with(['.', '+', '-']))?;
    Some(release.parse::<Version>().ok()?.cmp(&bound.parse().ok()?))
}

fn is_surely_debians(bound: &str) -> bool {
    [":", "deb", "dfsg", "really"].iter().any(|mark| bound.contains(mark))
}

/// Advisories write `0.2` for `0.2.0`.
fn semver(text: &str) -> Option<semver::Version> {
    let (numbers, rest) = text.split_at(text.find(['-', '+']).unwrap_or(text.len()));
    let padding = ".0".repeat(2_usize.saturating_sub(numbers.matches('.').count()));
    format!("{numbers}{padding}{rest}").parse().ok()
}

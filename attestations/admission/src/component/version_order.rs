//! Compares a package's version with a range's bound, in the order of the package's ecosystem.

use std::cmp::Ordering;
use std::sync::LazyLock;

use regex::Regex;

use super::debian;
use crate::Version;

/// Matches an epoch, a numbered revision, or the suffix of a stable release's update.
static DEBIAN_FORM: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("^[0-9]+:|-[0-9][^-]*$|deb[0-9]+u[0-9]").expect("the pattern is valid")
});

const EPOCH_IS_MISSING: &str = "its Debian version has an epoch, and the bound has none";
const DASH_IS_UNCLEAR: &str =
    "what follows the bound's dash may be Debian's revision or upstream's own";

/// How a package's versions are ordered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum VersionOrder {
    /// They are ordered as [`Version`] orders them, whatever the bound looks like.
    Plain,
    /// They are releases as upstream made them, which a Debian advisory may describe too.
    Upstream,
    /// They are ordered as dpkg orders them, or by their upstream release if the bound is one.
    Debian,
    /// They are another distribution's, whose revisions follow a `-` and need not look like Debian's.
    Revised,
    /// They follow semantic versioning.
    Semver,
    /// They follow Python's PEP 440.
    Pep440,
}

/// Where a version stands in relation to a bound.
pub(super) enum Position {
    /// The version compares with the bound in this way.
    Known(Ordering),
    /// The bound can be read in several ways, each with its result. The text says why.
    Ambiguous(Vec<Ordering>, &'static str),
    /// The bound is a Debian revision of this very release, which has none of Debian's patches.
    Unpatched,
    /// The bound is a whole series, such as `1.6.x`, and the version is one of it.
    InSeries,
    /// The two cannot be compared, for this reason.
    Unknown(&'static str),
}

impl Position {
    /// Returns the one ordering that the position allows, or why there is not just one.
    pub(super) fn ordering(self) -> Result<Ordering, &'static str> {
        match self {
            Self::Known(ordering) => Ok(ordering),
            Self::Ambiguous(all, _) if all.iter().all(|one| *one == all[0]) => Ok(all[0]),
            Self::Unpatched => Ok(Ordering::Less),
            Self::InSeries => Err("the bound does not say which release of its series it means"),
            Self::Ambiguous(_, reason) | Self::Unknown(reason) => Err(reason),
        }
    }
}

/// Returns whether `bound` has the form of a Debian version, and not only of an upstream release.
pub(super) fn is_debian_version(bound: &str) -> bool {
    DEBIAN_FORM.is_match(bound)
}

impl VersionOrder {
    pub(super) const ALL: [Self; 6] =
        [Self::Plain, Self::Upstream, Self::Debian, Self::Revised, Self::Semver, Self::Pep440];

    /// Compares `version` with `bound` in this order.
    pub(super) fn position(self, version: &str, bound: &str) -> Position {
        match self {
            Self::Plain => compare_plain(version, bound),
            Self::Upstream => compare_upstream(version, bound),
            Self::Debian if is_debian_version(bound) => compare_debian(version, bound),
            Self::Revised if bound.contains('-') => compare_debian(version, bound),
            Self::Debian | Self::Revised => {
                compare_plain(&debian::upstream_version(version), &debian::without_marks(bound))
            }
            Self::Semver => match (parse_semver(version), parse_semver(bound)) {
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

/// Compares the two as [`Version`]s. The bound may also be a series, such as `1.6.x`.
fn compare_plain(version: &str, bound: &str) -> Position {
    if let Some(series) = series_of(bound) {
        let numbers = version.split(|c: char| !c.is_ascii_digit());
        let start: Vec<_> = numbers.take(series.split('.').count()).collect();
        return match compare_plain(&start.join("."), series) {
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

/// Returns `1.6` for `1.6.x`, which advisories write for every release that starts with `1.6`.
fn series_of(bound: &str) -> Option<&str> {
    let (series, rest) = bound.split_at(bound.find(".x").or(bound.find(".X"))?);
    let is_numbers = series.chars().all(|c| c.is_ascii_digit() || c == '.');
    (is_numbers && rest.chars().all(|c| ".xX".contains(c))).then_some(series)
}

/// Compares an upstream release with a bound that is either a release or a Debian version.
fn compare_upstream(version: &str, bound: &str) -> Position {
    let release = debian::without_marks(version);
    // A project whose own versions hold a dash, such as 7.1.1-47, is not speaking of Debian.
    let is_own_form = version.contains('-') && !is_certainly_debian(bound);
    if is_own_form || !is_debian_version(bound) {
        return compare_plain(&release, &debian::without_marks(bound));
    }
    match compare_plain(&release, &debian::upstream_version(bound)) {
        Position::Known(Ordering::Equal) => Position::Unpatched,
        Position::Known(as_debian)
            if let Some(as_upstream) = compare_with_upstream_dash(&release, bound) =>
        {
            Position::Ambiguous(vec![as_debian, as_upstream], DASH_IS_UNCLEAR)
        }
        position => position,
    }
}

/// Compares two whole Debian versions, under each reading of the bound.
fn compare_debian(version: &str, bound: &str) -> Position {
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
    let as_upstream = compare_with_upstream_dash(
        &debian::upstream_version(&version.to_string()),
        &bound.to_string(),
    );
    let has_doubtful_epoch = readings[0] != readings[1];
    readings.extend(as_upstream);
    Position::Ambiguous(
        readings,
        if has_doubtful_epoch { EPOCH_IS_MISSING } else { DASH_IS_UNCLEAR },
    )
}

/// Compares `release` with `bound` on the reading that the bound's dash is upstream's own.
///
/// Some projects end their own versions as Debian does: ncurses has `6.5-20250329`, which Debian
/// spells `6.5+20250329`. That reading is possible only if `release` goes on where the bound has
/// its dash, and otherwise this returns `None`.
fn compare_with_upstream_dash(release: &str, bound: &str) -> Option<Ordering> {
    let start = bound.rsplit_once('-').filter(|_| !is_certainly_debian(bound))?.0;
    release.strip_prefix(start).filter(|rest| rest.starts_with(['.', '+', '-']))?;
    Some(release.parse::<Version>().ok()?.cmp(&bound.parse().ok()?))
}

fn is_certainly_debian(bound: &str) -> bool {
    [":", "deb", "dfsg", "really"].iter().any(|mark| bound.contains(mark))
}

/// Reads a semantic version, and pads a short one, since advisories write `0.2` for `0.2.0`.
fn parse_semver(text: &str) -> Option<semver::Version> {
    let (numbers, rest) = text.split_at(text.find(['-', '+']).unwrap_or(text.len()));
    let padding = ".0".repeat(2_usize.saturating_sub(numbers.matches('.').count()));
    format!("{numbers}{padding}{rest}").parse().ok()
}

//! A package's name with some of its versions, as an advisory would give them.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use ampoule_base::InvalidValue;

use super::debian;
use super::package::Package;
use super::selector::PackageSelector;
use super::version_order::{Position, VersionOrder, is_debian_version};
use crate::Version;

/// The operators that a bound may have. The longer ones come first, so that they are tried first.
const OPERATORS: [&str; 5] = ["<=", ">=", "<", ">", "="];
const MAX_NAME_BYTES: usize = 512;

const EXPECTED_NAME: &str = "a component range such as `jq < 1.8.1`: start with a name, a purl \
    (`pkg:TYPE/NAME`) or a CPE (`cpe:2.3:a:VENDOR:PRODUCT`)";
const EXPECTED_BOUNDS: &str = "a component range such as `jq >= 1.7, < 1.8.1`: each bound is <, <=, =, \
    >= or > and then a version that starts with a digit, and a comma separates two";

/// Some versions of one component: `jq`, `jq >= 1.7, < 1.8.1`, `zlib1g < 1:1.2.13.dfsg-2`,
/// `pkg:cargo/regex < 1.5.5` or `cpe:2.3:a:haxx:curl < 8.4.0`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ComponentRange {
    /// The name, purl or CPE as it was written.
    pub(super) text: String,
    pub(super) selector: Box<PackageSelector>,
    bounds: Vec<Bound>,
    /// Whether the only bound is the version inside a purl or a CPE, and so is part of `text`.
    has_version_in_text: bool,
}

/// One comparison in a range, such as `< 1.8.1`.
#[derive(Debug, Clone, PartialEq, Eq)]
struct Bound {
    operator: &'static str,
    version: String,
}

/// Whether a version is in a range.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Membership {
    Inside,
    Outside,
    /// The version cannot be placed, for this reason.
    Doubtful(&'static str),
}

impl ComponentRange {
    /// Returns whether one name and version are in the range. Admission uses
    /// [`super::Inventory::findings`], which also knows a package's other names and its ecosystem.
    ///
    /// A version that is absent or unreadable counts as inside, since nothing shows it safe.
    pub fn contains(&self, name: &str, version: Option<&str>) -> bool {
        self.selector.name().eq_ignore_ascii_case(name)
            && self.membership_in_order(VersionOrder::Plain, |_| version) != Membership::Outside
    }

    /// Returns whether the range is about `package`, whatever its version.
    pub fn names(&self, package: &Package) -> bool {
        package.is_named_by(&self.selector)
    }

    pub(super) fn has_debian_bound(&self) -> bool {
        self.bounds.iter().any(|bound| is_debian_version(&bound.version))
    }

    /// Returns whether the version of `package` is in the range, which must name that package.
    pub(super) fn membership_of(&self, package: &Package) -> Membership {
        self.membership_in_order(package.version_order(), |bound| {
            package.version_for(self.selector.name(), bound)
        })
    }

    /// Applies every bound in `order`. `version_for` gives the version to compare a bound with.
    fn membership_in_order<'a>(
        &self,
        order: VersionOrder,
        version_for: impl Fn(&str) -> Option<&'a str>,
    ) -> Membership {
        let mut membership = Membership::Inside;
        for bound in &self.bounds {
            let Some(version) = version_for(&bound.version) else {
                return Membership::Doubtful("it states no version");
            };
            match bound.membership_at(order.position(version, &bound.version)) {
                Membership::Outside => return Membership::Outside,
                Membership::Inside => {}
                doubt => membership = doubt,
            }
        }
        membership
    }

    /// Returns whether a lower bound is above an upper one in every order that can compare them.
    fn is_empty(&self) -> bool {
        let starting_with = |symbols: [char; 2]| {
            self.bounds.iter().filter(move |bound| bound.operator.starts_with(symbols))
        };
        starting_with(['>', '='])
            .any(|lower| starting_with(['<', '=']).any(|upper| !lower.leaves_room_below(upper)))
    }
}

impl Bound {
    fn new(operator: &'static str, version: &str) -> Option<Self> {
        let version = version.trim();
        // Debian ends an epoch with a colon, and PEP 440 with an exclamation mark.
        let (epoch, rest) = version.split_once([':', '!']).unwrap_or(("0", version));
        let is_valid = epoch.starts_with(|c: char| c.is_ascii_digit())
            && epoch.parse::<u32>().is_ok()
            && rest.parse::<Version>().is_ok_and(|parsed| parsed.as_str() == rest);
        is_valid.then(|| Self { operator, version: version.into() })
    }

    fn parse(text: &str) -> Option<Self> {
        let with =
            |operator: &'static str| Self::new(operator, text.trim().strip_prefix(operator)?);
        OPERATORS.into_iter().find_map(with)
    }

    /// Returns whether a version at `position` satisfies this bound.
    fn membership_at(&self, position: Position) -> Membership {
        let for_ordering = |ordering| {
            let symbol = match ordering {
                Ordering::Less => '<',
                Ordering::Equal => '=',
                Ordering::Greater => '>',
            };
            if self.operator.contains(symbol) { Membership::Inside } else { Membership::Outside }
        };
        match position {
            Position::Known(ordering) => for_ordering(ordering),
            Position::Ambiguous(all, _)
                if all.iter().all(|&one| for_ordering(one) == for_ordering(all[0])) =>
            {
                for_ordering(all[0])
            }
            Position::Unpatched if self.operator.starts_with('<') => Membership::Inside,
            Position::Unpatched => {
                Membership::Doubtful("it is upstream's own release, which has no Debian revision")
            }
            Position::InSeries if self.operator.contains('=') => Membership::Inside,
            Position::InSeries => {
                Membership::Doubtful("the bound does not say which release of its series it means")
            }
            Position::Ambiguous(_, reason) | Position::Unknown(reason) => {
                Membership::Doubtful(reason)
            }
        }
    }

    /// Returns whether, in some order, a version could be above this bound and below `upper`.
    fn leaves_room_below(&self, upper: &Self) -> bool {
        let may_touch = self.operator.contains('=') && upper.operator.contains('=');
        let is_room = |ordering: Ordering| ordering.is_lt() || (ordering.is_eq() && may_touch);
        // A Debian version may be paired with an upstream one, in either place.
        let lower_release = debian::upstream_version(&self.version);
        let positions =
            VersionOrder::ALL.map(|order| order.position(&self.version, &upper.version));
        let of_release = VersionOrder::Upstream.position(&lower_release, &upper.version);
        let is_mixed = is_debian_version(&self.version) != is_debian_version(&upper.version);
        positions.into_iter().chain(is_mixed.then_some(of_release)).any(|position| match position {
            Position::Known(ordering) => is_room(ordering),
            Position::Ambiguous(orderings, _) => orderings.into_iter().any(is_room),
            Position::Unpatched | Position::InSeries => true,
            Position::Unknown(_) => false,
        })
    }
}

impl FromStr for ComponentRange {
    type Err = InvalidValue;

    fn from_str(whole: &str) -> Result<Self, InvalidValue> {
        let trimmed = whole.trim();
        // After a purl's question mark, an equals sign belongs to a qualifier.
        let qualifiers = trimmed.find('?').unwrap_or(trimmed.len());
        let ends_name = |&(index, c): &(usize, char)| {
            c.is_whitespace() || c == '<' || c == '>' || (c == '=' && index < qualifiers)
        };
        let end = trimmed.char_indices().find(ends_name).map_or(trimmed.len(), |(index, _)| index);
        let (text, bounds) = trimmed.split_at(end);

        let parsed = PackageSelector::parse(text).filter(|_| text.len() <= MAX_NAME_BYTES);
        let (selector, stated_version) =
            parsed.ok_or_else(|| InvalidValue::new(whole, EXPECTED_NAME))?;
        let bounds = match (&stated_version, bounds) {
            (None, bounds) => bounds.split_terminator(',').map(Bound::parse).collect(),
            (Some(version), "") => Bound::new("=", version).map(|bound| vec![bound]),
            (Some(_), _) => {
                return Err(InvalidValue::new(
                    whole,
                    "a range: give a version or bounds, and not both",
                ));
            }
        };
        let range = Self {
            text: text.into(),
            selector: selector.into(),
            bounds: bounds.ok_or_else(|| InvalidValue::new(whole, EXPECTED_BOUNDS))?,
            has_version_in_text: stated_version.is_some(),
        };
        if range.is_empty() {
            return Err(InvalidValue::new(whole, "a range that any version could be in"));
        }
        Ok(range)
    }
}

impl fmt::Display for ComponentRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bounds = self.bounds.iter().filter(|_| !self.has_version_in_text);
        let bounds = bounds.map(|bound| format!(" {} {}", bound.operator, bound.version));
        write!(f, "{}{}", self.text, bounds.collect::<Vec<_>>().join(","))
    }
}

ampoule_base::serde_as_text!(ComponentRange);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_holds_what_its_bounds_say_and_what_is_unknown() {
        let range: ComponentRange = "jq>=1.7 , <1.8.1".parse().unwrap();
        assert_eq!(range.to_string(), "jq >= 1.7, < 1.8.1");
        let inside = [Some("1.6"), Some("1.7"), Some("1.8.0"), Some("1.8.1"), Some("tip"), None]
            .map(|version| range.contains("JQ", version));
        assert_eq!(inside, [false, true, true, false, true, true]);
        assert!(!range.contains("yq", Some("1.7")));
    }

    #[test]
    fn ranges_that_would_silently_match_nothing_are_refused() {
        for text in [
            "",
            "jq 1.8",
            "jq <",
            "< 1.8",
            "jq != 1.8",
            "jq > 2, < 1",
            "jq > 1, <= 1",
            "zlib >= 1:1.2-3, < 1:1.2-1",
            "zlib < x:1.2",
            "pkg:cargo",
            "pkg:cargo/libc@0.2.1 < 0.3",
            "cpe:2.3:a:haxx",
            "cpe:2.3:a:haxx:*",
            "cpe:2.3:a:haxx:curl:8.*",
        ] {
            assert!(text.parse::<ComponentRange>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_range_is_printed_as_it_is_read() {
        for text in [
            "zlib >= 1:1.2.13.dfsg-1, < 1.3.2",
            "zlib >= 1.3.1, < 1:1.3.dfsg+really1.3.1-1+deb13u1",
            "musl >= 1.2.5-3.1~deb13u1, < 1.2.5-3.1",
            "pkg:deb/debian/zlib?arch=source&distro=debian-13 <= 1:1.3-2",
            "pkg:npm/%40scope/name@1.0.0",
            "cpe:2.3:a:haxx:curl:*:*:*:*:*:*:*:* < 8.4.0",
            "django < 1!2.0",
            "libpng >= 1.6.5, <= 1.6.x",
        ] {
            assert_eq!(text.parse::<ComponentRange>().unwrap().to_string(), text);
        }
    }
}

//! Places a version in the ranges of a CVE record.
//!
//! The schema's rule is that the first entry which holds the version gives its status, and that
//! otherwise the product's default does. The kernel's records list the product twice: once with the
//! ranges that are affected, which include stable branches that the flaw was backported to, and
//! once with those that are not. A version is affected if either list says so.

use std::cmp::Ordering;

use serde::Deserialize;

use crate::claim::{Applies, ONLY_COMMITS};
use crate::components::Component;

/// What stands for the `*` in a bound such as `6.12.*`, which is above every release of its branch.
const LAST_IN_BRANCH: &str = "999999999";
/// The ways in which a range says that it has no start.
const NO_START: [&str; 4] = ["0", "*", "n/a", "unspecified"];

/// What a record says about the versions of one product.
pub struct ProductVersions<'a> {
    pub name: String,
    pub default: Status,
    pub entries: &'a [VersionEntry],
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Affected,
    Unaffected,
    #[default]
    Unknown,
}

/// One version, or a range of them, and its status.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VersionEntry {
    version: String,
    status: Status,
    version_type: Option<String>,
    less_than: Option<String>,
    less_than_or_equal: Option<String>,
    /// The versions inside the range at which the status changes.
    #[serde(default)]
    changes: Vec<Change>,
}

#[derive(Deserialize)]
struct Change {
    at: String,
    status: Status,
}

/// Says how the record applies to `component`, which each of `products` names.
pub fn evaluate(component: &Component<'_>, products: &[ProductVersions<'_>]) -> Option<Applies> {
    let readers: Vec<_> = products.iter().map(|product| Reader { component, product }).collect();
    let is_fixed_in_branch = component.is_kernel && readers.iter().any(Reader::is_fixed_in_branch);
    let entries = || readers.iter().flat_map(Reader::entries);
    let affected = || entries().filter(|entry| entry.status == Status::Affected);
    let results = readers.iter().filter_map(|reader| match reader.status(is_fixed_in_branch) {
        Ok(Status::Unaffected) => None,
        Ok(Status::Affected) => {
            let is_open_ended = reader.product.default == Status::Affected
                || affected().any(VersionEntry::has_no_end);
            Some(Applies::certainly(next_fix(&readers), !is_open_ended))
        }
        Ok(Status::Unknown) => {
            Some(Applies::Maybe("the record does not say if this version has it"))
        }
        Err(reason) => Some(Applies::Maybe(reason)),
    });
    // If only commits are said to be affected, then no version is clear unless it is said to be.
    let rests_on_commits =
        products.iter().flat_map(|product| product.entries).any(VersionEntry::is_of_commits)
            && affected().next().is_none()
            && !readers
                .iter()
                .any(|reader| reader.entries().any(|entry| reader.holds(entry) == Ok(true)));
    Applies::most_certain(results.chain(rests_on_commits.then_some(Applies::Maybe(ONLY_COMMITS))))
}

/// Returns the next version that is said to be unaffected, or at which an affected range ends.
fn next_fix<'a>(readers: &[Reader<'a>]) -> Option<&'a str> {
    let Reader { component, product } = readers.first()?;
    let entries = || readers.iter().flat_map(Reader::entries);
    let changes =
        entries().flat_map(|entry| &entry.changes).map(|change| (&change.at, change.status));
    let starts = entries().map(|entry| (&entry.version, entry.status)).chain(changes);
    let starts =
        starts.filter(|(_, status)| *status == Status::Unaffected).map(|(at, _)| plain(at));
    let affected = entries().filter(|entry| entry.status == Status::Affected);
    let ends = affected.filter_map(|entry| entry.less_than.as_deref()).map(plain);
    // The kernel ends an unfixed branch at the next, such as 6.13, whether or not that has a fix.
    let (branch_ends, ends): (Vec<_>, Vec<_>) =
        ends.partition(|end| component.is_kernel && end.matches('.').count() < 2);
    let next = component.next_after(&product.name, starts.chain(ends));
    next.or_else(|| component.next_after(&product.name, branch_ends.into_iter()))
}

/// Applies what is said of one product to one component.
struct Reader<'a> {
    component: &'a Component<'a>,
    product: &'a ProductVersions<'a>,
}

impl<'a> Reader<'a> {
    fn entries(&self) -> impl Iterator<Item = &'a VersionEntry> + use<'a> {
        self.product.entries.iter().filter(|entry| !entry.is_of_commits())
    }

    /// Returns whether the version has its own stable branch's fix.
    fn is_fixed_in_branch(&self) -> bool {
        self.entries().any(|entry| {
            entry.status == Status::Unaffected
                && entry.less_than_or_equal.as_ref().is_some_and(|end| end.ends_with(".*"))
                && self.holds(entry) == Ok(true)
        })
    }

    /// Returns the version's status, or why it has none.
    ///
    /// Where the kernel does not know when a flaw began, it starts every branch's range at 0. Those
    /// of later branches then hold the fixed releases of earlier ones, and say nothing about them.
    fn status(&self, is_fixed_in_branch: bool) -> Result<Status, &'static str> {
        let mut doubt = None;
        let mut status = self.product.default;
        for entry in self.entries().filter(|entry| !is_fixed_in_branch || entry.has_start()) {
            match self.holds(entry) {
                Ok(false) => {}
                Ok(true) => {
                    status = self.status_within(entry)?;
                    break;
                }
                Err(_) if entry.status == Status::Unaffected && entry.changes.is_empty() => {}
                Err(reason) => doubt = Some(reason),
            }
        }
        doubt.filter(|_| status != Status::Affected).map_or(Ok(status), Err)
    }

    fn holds(&self, entry: &VersionEntry) -> Result<bool, &'static str> {
        let is_before_end = match (&entry.less_than, &entry.less_than_or_equal) {
            (None, None) if entry.may_be_a_range() => {
                return Err("the record may mean a range by a single version");
            }
            (None, None) => return self.compare(&entry.version).map(Ordering::is_eq),
            (Some(end), _) => self.compare_with_end(end).map(Ordering::is_lt),
            (None, Some(end)) => self.compare_with_end(end).map(Ordering::is_le),
        };
        let is_after_start = match entry.has_start() {
            true => self.compare(&entry.version).map(Ordering::is_ge),
            false => Ok(true),
        };
        match (is_after_start, is_before_end) {
            (Ok(false), _) | (_, Ok(false)) => Ok(false),
            (start, end) => start.and(end),
        }
    }

    /// Returns the status at the last change that the version has reached. They are in any order.
    fn status_within(&self, entry: &VersionEntry) -> Result<Status, &'static str> {
        let mut last: Option<&Change> = None;
        for change in &entry.changes {
            let is_later = |last: &Change| {
                let ordering =
                    self.component.package.compare_bounds(plain(&change.at), plain(&last.at));
                ordering.map(Ordering::is_gt).ok_or("the record's versions cannot be put in order")
            };
            if self.compare(&change.at)?.is_ge() && last.map_or(Ok(true), is_later)? {
                last = Some(change);
            }
        }
        Ok(last.map_or(entry.status, |change| change.status))
    }

    fn compare_with_end(&self, end: &str) -> Result<Ordering, &'static str> {
        match end.trim().strip_suffix('*') {
            Some("") => Ok(Ordering::Less),
            Some(branch) if branch.ends_with('.') => {
                self.compare(&format!("{branch}{LAST_IN_BRANCH}"))
            }
            _ => self.compare(end),
        }
    }

    fn compare(&self, bound: &str) -> Result<Ordering, &'static str> {
        self.component.compare(&self.product.name, plain(bound))
    }
}

impl VersionEntry {
    /// Returns whether the range has a start. Many records repeat the end in place of one.
    fn has_start(&self) -> bool {
        !NO_START.contains(&self.version.trim()) && self.less_than.as_ref() != Some(&self.version)
    }

    fn has_no_end(&self) -> bool {
        self.less_than
            .as_ref()
            .or(self.less_than_or_equal.as_ref())
            .is_some_and(|end| end.trim() == "*")
    }

    /// Returns whether the version is written as `1.8.0-1.8.2` is.
    fn may_be_a_range(&self) -> bool {
        let end = self.version.split_once('-').map(|(_, end)| end);
        end.is_some_and(|end| end.starts_with(|c: char| c.is_ascii_digit()) && end.contains('.'))
    }

    /// Returns whether its versions are git's. Some records do not say so, and a commit that starts
    /// with a digit would pass for a version.
    fn is_of_commits(&self) -> bool {
        let is_commit =
            |text: &String| text.len() >= 12 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let bounds = [&self.less_than, &self.less_than_or_equal].into_iter().flatten();
        self.version_type.as_deref() == Some("git") || bounds.chain([&self.version]).any(is_commit)
    }
}

/// Returns a version without the `v` that its tag has.
fn plain(version: &str) -> &str {
    version.trim().trim_start_matches('v')
}

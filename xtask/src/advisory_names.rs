//! Finds the names of security advisories in changelogs and patches.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

static ADVISORY: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("CVE-[0-9]{4}-[0-9]{4,}|GHSA(-[0-9a-z]{4}){3}").expect("the pattern is valid")
});

/// Returns the CVE and GHSA identifiers in `text`.
pub fn advisories_in(text: &str) -> BTreeSet<String> {
    ADVISORY.find_iter(text).map(|found| found.as_str().into()).collect()
}

//! Finds the pins that have a newer version, and the security fixes that they lack.

mod news;
mod report;
mod survey;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;

pub use self::report::{Report, UNKNOWN};
use self::survey::Survey;
use crate::cache::Cache;
use crate::debian::Archive;
use crate::recipe::Recipe;

/// Checks what `recipes` are built from, and with `has_container` the runtime's container image too.
pub fn check(
    cache: &Cache,
    root: &Path,
    recipes: &[Recipe],
    has_container: bool,
) -> Result<Report> {
    let mut survey = Survey::of(root, recipes, has_container)?;
    let archive = Archive::new(cache);
    let news = news::look_up(cache, root, &archive, &survey);

    let outdated = news.iter().filter(|(_, news)| !matches!(news, Ok(None)));
    let outdated: BTreeSet<_> = outdated.map(|(pinned, _)| pinned).collect();
    for recipe in recipes {
        survey.find_prebuilt_in_image(cache, recipe, &outdated);
    }
    Ok(Report::new(survey, news, archive.expired_indexes()))
}

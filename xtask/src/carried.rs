//! Unpacks the inputs that an installed builder carries, which stand in for a checkout.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use ampoule_admission::statement::provenance::{Checkout, Repository};
use ampoule_base::text::shell_word;
use anyhow::{Result, ensure};

use crate::cache::Cache;
use crate::steps::tree::Tree;

include!(concat!(env!("OUT_DIR"), "/carried.rs"));

static UNPACKED: OnceLock<PathBuf> = OnceLock::new();

/// Unpacks the carried files into the cache and returns their folder, or `None` if this builder
/// carries none.
pub fn unpack() -> Result<Option<PathBuf>> {
    if is_empty() {
        return Ok(None);
    }
    let tree = FILES.iter().fold(Tree::default(), |tree, (path, bytes)| tree.with(*path, *bytes));
    let entry = Cache::open(true)?
        .entry("inputs", tree.digest(), |out| tree.write_to(&out.join("ampoule")))?;
    // Provenance will name a commit for these files, and `rebuild` trusts no cache.
    let expected = FILES
        .iter()
        .fold(Tree::default(), |tree, (path, bytes)| tree.with(format!("ampoule/{path}"), *bytes));
    ensure!(
        Tree::default()
            .with_path(&entry, "ampoule")
            .is_ok_and(|found| found.digest() == expected.digest()),
        "the builder's own recipes were changed in the cache; run `rm -r {}`",
        shell_word(&entry)
    );
    let root = entry.join("ampoule").canonicalize()?;
    Ok(Some(UNPACKED.get_or_init(|| root).clone()))
}

/// Returns whether this builder was compiled without any carried files.
pub fn is_empty() -> bool {
    FILES.is_empty()
}

/// Returns whether `path` is among the files that [`unpack`] wrote.
pub fn contains(path: &Path) -> bool {
    UNPACKED.get().is_some_and(|root| path.canonicalize().is_ok_and(|path| path.starts_with(root)))
}

/// Describes the checkout as it was when this program was compiled.
pub fn origin() -> Checkout {
    let mut lines = ORIGIN.lines().map(|line| Some(line).filter(|line| !line.is_empty()));
    let mut next = || lines.next().flatten();
    Checkout {
        commit: next().map(String::from),
        dirty: next().map(|state| state != "clean"),
        repository: next().and_then(|url| Some(url.parse::<Repository>().ok()?.to_string())),
    }
}

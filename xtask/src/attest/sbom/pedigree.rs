//! Describes the patches of a source, and the advisories that each of them fixes.

use std::collections::BTreeSet;

use ampoule_admission::AdvisoryId;
use ampoule_base::Digest;
use anyhow::Result;
use serde_json::{Value, json};

use crate::advisory_names::fixed_by_patch;
use crate::cache::Cache;
use crate::debian::series;
use crate::pinned_source::PinnedSource;

/// Returns the `pedigree` of a source's component, if it has any patches.
pub fn of(pinned: &PinnedSource, cache: &Cache) -> Result<Option<Value>> {
    let mut patches = Vec::new();
    if let Some((package, tarball)) =
        pinned.package.as_ref().and_then(|pin| Some((pin, pin.debian_tarball()?)))
    {
        let all = series::advisories_by_patch(cache, package)?.into_iter();
        let applied = all.filter(|(name, _)| !pinned.source.skips(name));
        let fixed = applied.flat_map(|(_, advisories)| advisories).collect();
        patches.push(patch("backport", &tarball.name, tarball.digest, &fixed));
    }
    for own in &pinned.patches {
        let fixed = fixed_by_patch(&own.path, pinned.patch_contents(own));
        patches.push(patch("unofficial", &own.path, own.digest, &fixed));
    }
    Ok((!patches.is_empty()).then(|| json!({ "patches": patches })))
}

fn patch(kind: &str, path: &str, digest: Digest, fixed: &BTreeSet<AdvisoryId>) -> Value {
    let mut patch = json!({ "type": kind, "diff": { "url": format!("{path}#{digest}") } });
    if !fixed.is_empty() {
        patch["resolves"] =
            fixed.iter().map(|id| json!({ "type": "security", "id": id })).collect();
    }
    patch
}

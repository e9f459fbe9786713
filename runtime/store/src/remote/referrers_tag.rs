//! Lists referrers on a registry that has no API for them.
//!
//! OCI's fallback is an index under a tag that is named after the subject. A registry cannot be
//! asked to replace a tag only if it is unchanged, so of two simultaneous pushes one could drop the
//! other's entry. Each referrer therefore also gets a tag of its own. A party writes those tags
//! first, and ends only once it has seen an index that lists every such tag. Whoever writes the index
//! last looks again afterwards, so nothing is lost.

use std::collections::{BTreeMap, BTreeSet};

use ampoule_base::Digest;

use super::oci::{Descriptor, INDEX_TYPE, Index, Manifest};
use super::registry::Registry;
use crate::download::RemoteError;

/// Each round that is needed means that another party wrote meanwhile.
const MAX_ROUNDS: usize = 50;

/// Returns the tag that keeps one referrer from being lost.
pub(super) fn own_tag(subject: Digest, referrer: Digest) -> String {
    format!("referrer-{}-{}", subject.short_hex(), referrer.hex())
}

fn parse_own_tag(tag: &str) -> Option<(&str, Digest)> {
    let (subject, referrer) = tag.strip_prefix("referrer-")?.split_once('-')?;
    Some((subject, Digest::from_hex(referrer).ok()?))
}

fn index_tag(subject: Digest) -> String {
    format!("sha256-{}", subject.hex())
}

/// Returns the index of the subject's referrers, which is empty if the tag names anything else.
pub(super) fn read(registry: &Registry, subject: Digest) -> Result<Index, RemoteError> {
    let json = registry.find_manifest(&index_tag(subject)).or_else(RemoteError::unless_junk)?;
    Ok(json.and_then(|json| Index::from_json(&json)).unwrap_or_default())
}

/// Makes the index of each subject list the referrers in `own`, and every other that has a tag.
pub(super) fn update(
    registry: &Registry,
    mut own: BTreeMap<Digest, BTreeSet<Digest>>,
) -> Result<(), RemoteError> {
    for _ in 0..MAX_ROUNDS {
        if own.is_empty() {
            return Ok(());
        }
        let tags = registry.tags()?;
        let mut tagged = BTreeMap::<_, Vec<_>>::new();
        for (subject, referrer) in tags.iter().filter_map(|tag| parse_own_tag(tag)) {
            tagged.entry(subject).or_default().push(referrer);
        }
        for (subject, mut referrers) in std::mem::take(&mut own) {
            referrers.extend(tagged.get(&*subject.short_hex()).into_iter().flatten());
            if add_missing(registry, subject, &referrers)? {
                own.insert(subject, referrers);
            }
        }
    }
    Err(RemoteError::IndexKeepsChanging)
}

/// Adds to the subject's index those of `referrers` that it lacks, and returns whether it lacked any.
fn add_missing(
    registry: &Registry,
    subject: Digest,
    referrers: &BTreeSet<Digest>,
) -> Result<bool, RemoteError> {
    let mut index = read(registry, subject)?;
    let listed: BTreeSet<_> = index.descriptors().map(|referrer| referrer.digest).collect();
    let mut is_changed = false;
    for referrer in referrers.difference(&listed) {
        let json = registry
            .find_manifest(&referrer.to_string())
            .or_else(RemoteError::unless_junk)?
            .unwrap_or_default();
        if let Some(manifest) = Manifest::from_json(&json)
            && manifest.subject.as_ref().is_some_and(|named| named.digest == subject)
        {
            index.push(&Descriptor::of_manifest(&manifest, &json));
            is_changed = true;
        }
    }
    if is_changed {
        registry.put_manifest(&index_tag(subject), INDEX_TYPE, &index.to_json())?;
    }
    Ok(is_changed)
}

//! Moves the versions that a toolchain file names outside its sources.

use ampoule_admission::Version;
use anyhow::Result;
use toml_edit::{DocumentMut, Item};

use super::edit;
use crate::lock::{Locker, conda, newest_crate};
use crate::toolchain::KitSpec;

/// Edits `document` to name the newest crates, and the newest conda packages of the same series.
pub fn advance(locker: &Locker, spec: &KitSpec, document: &mut DocumentMut) -> Result<()> {
    let mut set = |table: &str, name: &str, old: &str, new: &str| {
        let is_newer = new.parse::<Version>()? > old.parse()?;
        if let Some(table) =
            document.get_mut(table).and_then(Item::as_table_like_mut).filter(|_| is_newer)
        {
            edit::set(table, name, new);
        }
        anyhow::Ok(())
    };
    for (name, version) in &spec.crates {
        set("crates", name, version, &newest_crate(locker.cache, locker.root, name)?)?;
    }

    // A new series of Rust can break a build, so it is never part of taking a security fix.
    let series = |version: &str| version.rsplit_once('.').map(|(series, _patch)| series.to_owned());
    let names = spec.conda.keys().map(String::as_str).collect();
    let available = conda::versions(&names)?;
    for (name, old) in &spec.conda {
        // The compiler and its libraries are separate packages, which have to move together.
        let peers =
            || spec.conda.iter().filter(|(_, version)| *version == old).map(|(peer, _)| peer);
        let fits = |version: &&String| {
            series(version) == series(old)
                && peers().all(|peer| available.get(peer).is_some_and(|all| all.contains(version)))
        };
        if let Some(newest) = available.get(name).and_then(|all| all.iter().rfind(fits)) {
            set("conda", name, old, newest)?;
        }
    }
    Ok(())
}

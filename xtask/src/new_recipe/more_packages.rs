//! Finds the Debian packages that a tool is likely to need, although nothing depends on them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use crate::cache::Cache;
use crate::forbidden_programs::is_forbidden_name;
use crate::image::linking::library_names;
use crate::image::prebuilt;
use crate::pins::Lock;
use crate::recipe::DebianName;
use crate::root_disk::tree::{Kind, Owner, Tree};

/// The libraries that the manylinux standards let a wheel assume, and a few that packages assume
/// anyway, each with its package in Debian 13.
const PACKAGES: &[(&str, &str)] = &[
    ("libGL.so.1", "libgl1"),
    ("libICE.so.6", "libice6"),
    ("libSM.so.6", "libsm6"),
    ("libX11.so.6", "libx11-6"),
    ("libXext.so.6", "libxext6"),
    ("libXrender.so.1", "libxrender1"),
    ("libatomic.so.1", "libatomic1"),
    ("libcrypt.so.1", "libcrypt1"),
    ("libexpat.so.1", "libexpat1"),
    ("libgcc_s.so.1", "libgcc-s1"),
    ("libglib-2.0.so.0", "libglib2.0-0t64"),
    ("libgobject-2.0.so.0", "libglib2.0-0t64"),
    ("libgomp.so.1", "libgomp1"),
    ("libgthread-2.0.so.0", "libglib2.0-0t64"),
    ("libstdc++.so.6", "libstdc++6"),
    ("libxcb.so.1", "libxcb1"),
    ("libz.so.1", "zlib1g"),
];

/// Returns what the `named` packages recommend and `lock` lacks, without documentation. Debian splits
/// a program into several packages, so all those with the same source count.
pub fn recommended(cache: &Cache, lock: &Lock, named: &[String]) -> Result<Vec<String>> {
    let is_pinned = |name: &String| lock.debian.iter().any(|pin| pin.name == *name);
    let described = lock.debian.iter().map(|pin| Ok((&pin.name, prebuilt::describe(cache, pin)?)));
    let described: BTreeMap<_, _> = described.collect::<Result<_>>()?;
    let sources: Vec<_> =
        named.iter().filter_map(|name| Some(&described.get(name)?.source)).collect();
    let mut missing = BTreeSet::new();
    for package in described.values().filter(|package| sources.contains(&&package.source)) {
        let choices = package.recommends.iter().cloned();
        let unmet = choices.filter(|names| !names.iter().any(is_pinned));
        let first = unmet.flat_map(|names| DebianName::try_from(names.into_iter().next()?).ok());
        missing.extend(first.map(|name| name.0));
    }
    missing.retain(|name| !name.ends_with("-doc") && !is_forbidden_name(name));
    Ok(missing.into_iter().collect())
}

/// Returns the packages with the libraries that wheels and npm packages link, and that `tree` lacks.
pub fn with_missing_libraries(tree: &Tree) -> Vec<&'static str> {
    let present: BTreeSet<_> =
        tree.entries().filter_map(|(path, _)| path.rsplit('/').next()).collect();
    let programs = tree.entries().filter(|(_, entry)| {
        matches!(entry.owner, Owner::Wheel(_) | Owner::Npm(_))
            && matches!(entry.kind, Kind::File { mode, .. } if mode & 0o111 != 0)
    });
    let linked: BTreeSet<_> = programs
        .filter_map(|(path, _)| tree.read(path))
        .flat_map(|program| library_names(&program))
        .collect();
    let missing = PACKAGES
        .iter()
        .filter(|(library, _)| linked.contains(*library) && !present.contains(library));
    missing.map(|(_, package)| *package).collect()
}

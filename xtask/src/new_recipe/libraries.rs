//! Finds the Debian packages with the libraries that binary wheels and npm packages expect of a host.

use std::collections::BTreeSet;

use crate::image::linking::library_names;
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

/// Returns the packages with the libraries that such code links, and that `tree` lacks.
pub fn missing_packages(tree: &Tree) -> Vec<&'static str> {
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

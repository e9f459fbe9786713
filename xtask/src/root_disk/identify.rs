//! Finds out which packages a container image holds, with syft.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::Path;

use ampoule_base::Digest;
use anyhow::{Context, Result};
use serde::Deserialize;

use super::found::{Found, FoundPackage};
use super::sandbox::Sandbox;
use super::tree::{Kind, Tree};
use crate::cache::Cache;
use crate::packages::PackageTool;

/// `image` selects what is installed, and not what a lock file or a manifest only asks for.
const ARGUMENTS: [&str; 7] = [
    "scan",
    "dir:/image",
    "--base-path=/image",
    "--source-name=image",
    "--override-default-catalogers=image",
    "--output=syft-json",
    "--quiet",
];

#[derive(Deserialize)]
struct Catalogue {
    artifacts: Vec<Artifact>,
    #[serde(default)]
    distro: Distribution,
}

#[derive(Deserialize)]
struct Artifact {
    #[serde(default)]
    purl: String,
    locations: Vec<Place>,
    #[serde(default)]
    metadata: serde_json::Value,
}

#[derive(Deserialize)]
struct Place {
    path: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Distribution {
    id: String,
    #[serde(rename = "versionID")]
    version: String,
}

pub fn syft(checkout: &Path) -> Result<PackageTool> {
    PackageTool::new(checkout, "syft", &[])
}

/// Adds to `found` the packages in `tree`, and the programs that none accounts for. `image` is the
/// digest of the container image.
pub fn identify(
    cache: &Cache,
    checkout: &Path,
    tree: &Tree,
    image: Digest,
    found: &mut Found,
) -> Result<()> {
    let syft = syft(checkout)?.install(cache)?;
    let listing = Sandbox::of(cache, tree)?.inspect_with(&syft, &ARGUMENTS)?;
    let Catalogue { artifacts, distro } =
        serde_json::from_str(&listing).context("syft printed a list that cannot be read")?;
    found.distribution = (!distro.id.is_empty()).then_some((distro.id, distro.version));

    let mut purls = BTreeSet::new();
    let mut accounted = BTreeSet::new();
    let mut node_packages = Vec::new();
    for Artifact { purl, locations, metadata } in
        artifacts.into_iter().filter(|artifact| artifact.purl.contains('@'))
    {
        // A wheel lists its files from the folder that holds its packages.
        let base = metadata["sitePackagesRootPath"].as_str().unwrap_or_default();
        let listed = metadata["files"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|file| file["path"].as_str());
        let paths = listed
            .map(|path| format!("{base}/{path}"))
            .chain(locations.iter().map(|place| place.path.clone()));
        accounted.extend(paths.filter_map(|path| tree.resolve(&path)));
        node_packages.extend(locations.iter().filter_map(|place| {
            let folder = place.path.strip_suffix("package.json")?;
            folder.contains("/node_modules/").then(|| folder.to_owned())
        }));
        purls.insert(purl);
    }
    found.packages.extend(purls.into_iter().map(|purl| FoundPackage {
        purl,
        digest: image,
        license: None,
        summary: None,
    }));

    let is_unknown = |path: &str| {
        !accounted.contains(path) && !node_packages.iter().any(|folder| path.starts_with(folder))
    };
    let files = tree
        .entries()
        .filter(|(_, entry)| matches!(entry.kind, Kind::File { mode, .. } if mode & 0o111 != 0));
    let unknown =
        files.map(|(path, _)| path).filter(|path| is_unknown(path) && tree.is_loadable(path));
    let with_digest =
        |path: &str| Ok((path.to_owned(), Digest::of_reader(File::open(tree.on_host(path))?)?));
    found.unidentified = unknown.map(with_digest).collect::<Result<BTreeMap<_, _>>>()?;
    Ok(())
}

//! Finds packages in conda-forge's index.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufReader, Read};

use ampoule_base::{Digest, Size};
use anyhow::{Context, Result};
use serde::Deserialize;

use super::sources::with_https;
use crate::image::architecture::CONDA_SUBDIRECTORY;
use crate::pins;
use crate::pins::{Location, Pin, http, mirrors};
use crate::printer::Task;

/// The most bytes in an index, as it is downloaded.
const MAX_INDEX: Size = Size::mib(512);

#[derive(Deserialize)]
struct Index {
    #[serde(rename = "packages.conda")]
    packages: BTreeMap<String, Record>,
}

#[derive(Deserialize)]
struct Record {
    name: String,
    version: String,
    build_number: u64,
    sha256: Option<String>,
}

/// Pins the newest build of each wanted version.
pub fn resolve(wanted: &BTreeMap<String, String>, old: &[Pin]) -> Result<Vec<Pin>> {
    let unpinned = wanted.iter().filter(|(name, version)| pins::find(old, name, version).is_none());
    let builds = builds_of(&unpinned.map(|(name, _)| name.as_str()).collect())?;
    let resolve_one = |(name, version): (&String, &String)| {
        if let Some(pin) = pins::find(old, name, version) {
            return Ok(pin.clone());
        }
        let builds =
            builds.iter().filter(|(_, record)| (&record.name, &record.version) == (name, version));
        let newest = builds.max_by_key(|(_, record)| record.build_number);
        let (path, record) =
            newest.with_context(|| format!("conda-forge has no {name} {version}"))?;
        let digest = Digest::from_hex(record.sha256.as_deref().unwrap_or_default())?;
        Ok(Pin {
            name: name.clone(),
            version: version.clone(),
            digest,
            locations: vec![Location::CondaForge(path.clone())],
        })
    };
    wanted.iter().map(resolve_one).collect()
}

/// Returns the versions of each of `names`, oldest first.
pub fn versions(names: &BTreeSet<&str>) -> Result<BTreeMap<String, Vec<String>>> {
    let mut versions = BTreeMap::<_, Vec<_>>::new();
    for (_, record) in builds_of(names)? {
        versions.entry(record.name).or_default().push(record.version);
    }
    for versions in versions.values_mut() {
        versions.sort_by_cached_key(|text| text.parse::<rattler_conda_types::Version>().ok());
        versions.dedup();
    }
    Ok(versions)
}

/// Returns every build of `names`, each with its path in the channel.
fn builds_of(names: &BTreeSet<&str>) -> Result<Vec<(String, Record)>> {
    let mut builds = Vec::new();
    if names.is_empty() {
        return Ok(builds);
    }
    let _task = Task::start("Reading", "conda-forge's index");
    for subdirectory in [CONDA_SUBDIRECTORY, "noarch"] {
        let url =
            with_https(&format!("{}/{subdirectory}/repodata.json.zst", mirrors::CONDA_FORGE[0]));
        let packed = http::get(&url, |response| {
            let mut packed = Vec::new();
            response.take(MAX_INDEX.bytes()).read_to_end(&mut packed)?;
            Ok(packed)
        });
        let packed = packed.context("cannot read conda-forge's index")?;
        let json = zstd::Decoder::new(&packed[..])?;
        let index: Index = serde_json::from_reader(BufReader::new(json))?;
        let records =
            index.packages.into_iter().filter(|(_, record)| names.contains(&*record.name));
        builds.extend(records.map(|(file, record)| (format!("{subdirectory}/{file}"), record)));
    }
    Ok(builds)
}

//! Finds the newest build of each wanted version in conda-forge's index.

use std::collections::BTreeMap;
use std::io::BufReader;

use ampoule_attestations::Digest;
use anyhow::{Context, Result};
use serde::Deserialize;

use crate::pins::{self, Location, Pin, mirrors};
use crate::printer::Task;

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

pub fn resolve(wanted: &BTreeMap<String, String>, old: &[Pin]) -> Result<Vec<Pin>> {
    let mut candidates = Vec::new();
    if wanted.iter().any(|(name, version)| pins::find(old, name, version).is_none()) {
        let _task = Task::start("Resolving", "conda-forge packages");
        for platform in ["linux-64", "noarch"] {
            let url = super::authenticated(&format!(
                "{}/{platform}/repodata.json.zst",
                mirrors::CONDA_FORGE[0]
            ));
            let json =
                zstd::Decoder::new(pins::get(&url).context("cannot read conda-forge's index")?)?;
            let index: Index = serde_json::from_reader(BufReader::new(json))?;
            let records = index
                .packages
                .into_iter()
                .filter(|(_, it)| wanted.get(&it.name) == Some(&it.version));
            candidates.extend(records.map(|(file, record)| (format!("{platform}/{file}"), record)));
        }
    }
    let resolve_one = |(name, version): (&String, &String)| {
        if let Some(pin) = pins::find(old, name, version) {
            return Ok(pin.clone());
        }
        let builds = candidates.iter().filter(|(_, record)| record.name == *name);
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

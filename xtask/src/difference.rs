//! Says where two images, or their inputs, differ. "Theirs" is untrusted, so its text is escaped.

use std::collections::{BTreeMap, BTreeSet};

use ampoule_admission::archive::{Contents, Member};
use ampoule_admission::statement::Provenance;
use ampoule_admission::{initrd, root_disk};
use ampoule_base::Digest;
use ampoule_base::text::excerpt;
use anyhow::Result;
use serde_json::Value;

use crate::kconfig::Config;

const MAX_SHOWN: usize = 20;

/// The parts of an image or of its inputs, each with a name and a short value to compare.
type Parts = BTreeMap<String, String>;

/// Formats the first differences as a list, and counts the rest.
pub fn bullet_list(differences: &[String]) -> String {
    let shown = differences.iter().take(MAX_SHOWN).map(|line| format!("\n  - {line}"));
    let hidden = differences.len().saturating_sub(MAX_SHOWN);
    shown.chain((hidden > 0).then(|| format!("\n  - and {hidden} more"))).collect()
}

/// Returns a line for each input that differs between two builds.
pub fn of_inputs(theirs: &Provenance, ours: &Provenance) -> Vec<String> {
    let mut differences = compare(&inputs(theirs), &inputs(ours));
    let commit = |provenance: &Provenance| {
        provenance.build_definition.external_parameters.source.commit.clone()
    };
    if let Some(commit) = commit(theirs)
        .filter(|claimed| !differences.is_empty() && Some(claimed) != commit(ours).as_ref())
    {
        differences
            .insert(0, format!("the image says that it was built at commit {}", excerpt(commit)));
    }
    differences
}

/// Returns a line for each part that differs between two images whose bytes differ.
pub fn of_contents(theirs: &Contents, ours: &Contents) -> Result<Vec<String>> {
    let differences = compare(&contents(theirs)?, &contents(ours)?);
    if differences.is_empty() {
        return Ok(vec!["every member is the same, but they were packed differently".into()]);
    }
    Ok(differences)
}

fn compare(theirs: &Parts, ours: &Parts) -> Vec<String> {
    let names: BTreeSet<_> = theirs.keys().chain(ours.keys()).collect();
    let show = |value: Option<&String>| value.map_or("absent".into(), excerpt);
    let differing = names.into_iter().filter(|name| theirs.get(*name) != ours.get(*name));
    differing
        .map(|name| {
            format!(
                "{}: {} there, {} here",
                excerpt(name),
                show(theirs.get(name)),
                show(ours.get(name))
            )
        })
        .collect()
}

fn inputs(provenance: &Provenance) -> Parts {
    let definition = &provenance.build_definition;
    let dependencies = definition.resolved_dependencies.iter().map(|resource| {
        let note = |key| resource.annotations.get(key).and_then(Value::as_str).unwrap_or_default();
        let name = format!("{} {} {}", note("role"), resource.name, note("version"));
        (
            name.trim().to_owned(),
            resource.sha256().map(|digest| digest.short_hex()).unwrap_or_default(),
        )
    });
    let steps = definition.internal_parameters.steps.iter();
    dependencies
        .chain(
            steps.map(|(name, script)| (format!("step {name}"), short_digest(script.as_bytes()))),
        )
        .collect()
}

fn contents(image: &Contents) -> Result<Parts> {
    let read = |member: &Option<Member>| member.as_ref().map_or(Ok(Vec::new()), Member::to_vec);
    let config = read(&image.kernel_config)?;
    let root = image.initrd.to_vec()?;
    let mut parts = Parts::from([
        ("kernel".into(), short_digest(&read(&image.kernel)?)),
        ("kernel.config".into(), short_digest(&config)),
        ("initrd".into(), short_digest(&root)),
    ]);
    flatten("manifest.json", &serde_json::to_value(&image.manifest)?, &mut parts);
    let config = String::from_utf8_lossy(&config);
    parts.extend(
        Config::parse(&config)
            .options()
            .map(|(name, value)| (format!("kernel.config {name}"), value.into())),
    );
    for entry in initrd::entries(&root).unwrap_or_default() {
        parts.insert(
            format!("initrd {}", entry.path),
            format!("{} mode {:o}", short_digest(&entry.contents), entry.mode),
        );
    }
    if let Some(disk) = image.root.as_ref().map(Member::to_vec).transpose()? {
        parts.insert("root".into(), short_digest(&disk));
        // A disk that cannot be listed still differs as a whole.
        let _ = root_disk::for_each_entry(&disk, |entry| {
            parts.insert(
                format!("root {}", entry.path),
                format!("{} mode {:o}", short_digest(&entry.contents), entry.mode),
            );
        });
    }
    Ok(parts)
}

fn flatten(path: &str, value: &Value, parts: &mut Parts) {
    match value {
        Value::Object(fields) => {
            fields.iter().for_each(|(name, field)| flatten(&format!("{path} {name}"), field, parts))
        }
        Value::Array(items) => {
            parts.extend(items.iter().map(|item| (format!("{path} {item}"), "present".into())))
        }
        leaf => drop(parts.insert(path.into(), leaf.to_string())),
    }
}

fn short_digest(bytes: &[u8]) -> String {
    Digest::of(bytes).short_hex()
}

#[cfg(test)]
mod tests {
    use ampoule_admission::Manifest;
    use ampoule_admission::archive::{MEMBERS, unpack_unverified};
    use ampoule_admission::sign::{compress, tar};

    use super::*;
    use crate::image::initrd::{EXECUTABLE_MODE, Files, pack};

    fn image(revision: u32, config: &str, tool: &str) -> Contents {
        let mut manifest =
            Manifest::from_json(include_bytes!("../../attestations/tests/fixtures/manifest.json"))
                .unwrap();
        manifest.tool.revision = revision;
        let files = Files::from(
            [("/bin/same", "same"), ("/bin/tool", tool)]
                .map(|(path, text)| (path.into(), (EXECUTABLE_MODE, text.into()))),
        );
        let members = [manifest.to_json(), "kernel".into(), config.into(), pack(&files).unwrap()];
        let archive = tar(MEMBERS.into_iter().zip(members.iter().map(Vec::as_slice))).unwrap();
        unpack_unverified(&compress(&archive).unwrap()).unwrap()
    }

    #[test]
    fn the_member_and_the_file_option_or_field_in_it_are_named() {
        let ours = image(1, "CONFIG_A=y\n", "tool");
        let differences =
            of_contents(&image(2, "CONFIG_A=y\nCONFIG_B=y\n", "other"), &ours).unwrap();
        let named: Vec<_> =
            differences.iter().map(|line| line.split(':').next().unwrap()).collect();
        assert_eq!(
            named,
            [
                "initrd",
                "initrd /bin/tool",
                "kernel.config",
                "kernel.config CONFIG_B",
                "manifest.json tool revision"
            ]
        );
        assert!(of_contents(&ours, &ours).unwrap()[0].contains("packed differently"));
    }
}

//! Compares the initrd's entries with what the recipe declared.

use std::collections::BTreeSet;
use std::path::Path;

use ampoule_admission::Manifest;
use ampoule_admission::initrd::Entry;
use ampoule_base::Architecture;
use ampoule_base::text::excerpt;
use rustix::fs::FileType;

use super::programs::is_program;
use super::{Findings, Requirements, Rule};
use crate::image::architecture::architecture_of;
use crate::image::initrd::{MOUNT_POINTS, RUNNER};
use crate::image::linking::libraries_of;

pub(super) fn check(
    entries: &[Entry],
    manifest: &Manifest,
    requirements: &Requirements,
    findings: &mut Findings,
) {
    let architecture = architecture_of(manifest.platform);
    let libraries = if requirements.is_prebuilt {
        linked_libraries(entries, architecture, requirements, findings)
    } else {
        Vec::new()
    };
    let executables = requirements.executables.iter().chain(&libraries).map(String::as_str);
    let executables: BTreeSet<_> =
        executables.chain(manifest.boot.as_ref().map(|_| RUNNER)).collect();
    let in_data_folder = |entry: &&Entry| {
        entry.kind().is_file()
            && requirements.data_folders.iter().any(|folder| folder.covers(&entry.path))
    };
    let data = requirements
        .data
        .iter()
        .chain(entries.iter().filter(in_data_folder).map(|entry| &entry.path));
    let declared: BTreeSet<_> =
        data.map(String::as_str).chain(executables.iter().copied()).collect();
    let parents = declared.iter().flat_map(|file| Path::new(file).ancestors().skip(1));
    let folders: BTreeSet<_> = parents.filter_map(Path::to_str).chain(MOUNT_POINTS).collect();

    let mut seen = BTreeSet::new();
    for entry in entries {
        let path = entry.path.as_str();
        let mut report =
            |rule, problem: &str| findings.add(rule, format!("{} {problem}", excerpt(path)));
        // Either would let the kernel put other contents under a name that was already checked.
        if !seen.insert(path) || (entry.kind().is_file() && entry.links > 1) {
            report(Rule::InitrdFormat, "appears twice, or is a hard link");
        }
        if entry.mode & 0o6000 != 0 {
            report(Rule::Setuid, "has a setuid or setgid bit");
        }
        if entry.owner != (0, 0) || entry.mode & 0o022 != 0 {
            report(Rule::Permissions, "can be changed by someone other than root");
        }
        match entry.kind() {
            FileType::Directory if folders.contains(path) => {}
            FileType::RegularFile if executables.contains(path) => {}
            FileType::RegularFile if entry.is_executable() || is_program(&entry.contents) => {
                report(Rule::UndeclaredExecutable, "is a program that the recipe does not declare");
            }
            FileType::RegularFile if declared.contains(path) => {}
            FileType::Directory | FileType::RegularFile | FileType::Symlink => {
                report(Rule::UndeclaredFile, "is not declared by the recipe");
            }
            _ => report(Rule::DeviceNode, "is a device node, pipe or socket"),
        }
    }

    let files: BTreeSet<_> =
        entries.iter().filter(|entry| entry.kind().is_file()).map(|entry| &*entry.path).collect();
    for path in declared.difference(&files) {
        findings.add(Rule::MissingFile, format!("{path} is declared, but is not there"));
    }
    let program = &manifest.tool.program;
    if !requirements.executables.contains(program) {
        let program = excerpt(program);
        findings.add(
            Rule::UndeclaredExecutable,
            format!("the manifest runs {program}, which is not declared"),
        );
    }
}

/// Returns the paths of the libraries that the declared executables link. A missing one is a
/// finding.
fn linked_libraries(
    entries: &[Entry],
    architecture: Architecture,
    requirements: &Requirements,
    findings: &mut Findings,
) -> Vec<String> {
    let read = |path: &str| Some(entries.iter().find(|entry| entry.path == path)?.contents.clone());
    let libraries = libraries_of(&requirements.executables, architecture, read);
    let libraries =
        libraries.inspect_err(|error| findings.add(Rule::MissingFile, error.to_string()));
    libraries.unwrap_or_default().into_keys().collect()
}

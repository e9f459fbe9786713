//! Checks the entries of an image's root, and compares them with what the recipe declared.

use std::collections::BTreeSet;
use std::path::Path;

use ampoule_admission::initrd::Entry;
use ampoule_base::Architecture;
use ampoule_base::text::excerpt;
use rustix::fs::FileType;

use super::programs::is_program;
use super::{Findings, Rule};
use crate::image::initrd::MOUNT_POINTS;
use crate::image::linking::libraries_of;
use crate::recipe::DataPath;

/// The files that an archive or a disk should hold.
#[derive(Clone, Default)]
pub(super) struct Declaration {
    pub executables: BTreeSet<String>,
    /// The folders whose programs are executables, and whose other files are data.
    pub executable_folders: Vec<DataPath>,
    pub data: BTreeSet<String>,
    pub data_folders: Vec<DataPath>,
    /// Whether the files come from Debian's packages. If so, the libraries that the executables
    /// link count as declared.
    pub is_prebuilt: bool,
}

/// Checks an entry's type, owner and mode, which no recipe has a say in.
pub(super) fn check_rights(entry: &Entry, findings: &mut Findings) {
    let mut report =
        |rule, problem: &str| findings.add(rule, format!("{} {problem}", excerpt(&entry.path)));
    let kind = entry.kind();
    if entry.mode & 0o6000 != 0 {
        report(Rule::Setuid, "has a setuid or setgid bit");
    }
    // A link's own mode means nothing.
    if entry.owner != (0, 0) || (entry.mode & 0o022 != 0 && !kind.is_symlink()) {
        report(Rule::Permissions, "can be changed by someone other than root");
    }
    if !kind.is_dir() && !kind.is_file() && !kind.is_symlink() {
        report(Rule::DeviceNode, "is a device node, pipe or socket");
    }
}

/// Checks that `entries` hold all that is `declared`, and nothing else. `runs` is the program that
/// the manifest runs, if it should be among them.
pub(super) fn check_declared(
    entries: &[Entry],
    architecture: Architecture,
    declaration: &Declaration,
    runs: Option<&str>,
    findings: &mut Findings,
) {
    let files_in = |folders: &[DataPath]| -> Vec<_> {
        let is_within = |entry: &&Entry| {
            entry.kind().is_file() && folders.iter().any(|folder| folder.covers(&entry.path))
        };
        entries.iter().filter(is_within).collect()
    };
    let (programs, others): (Vec<_>, Vec<_>) = files_in(&declaration.executable_folders)
        .into_iter()
        .partition(|entry| is_program(&entry.contents));
    let mut executables = declaration.executables.clone();
    executables.extend(programs.iter().map(|entry| entry.path.clone()));
    if declaration.is_prebuilt {
        executables.extend(linked_libraries(entries, architecture, &executables, findings));
    }
    let executables: BTreeSet<_> = executables.iter().map(String::as_str).collect();
    let in_folders = others.into_iter().chain(files_in(&declaration.data_folders));
    let data = declaration.data.iter().chain(in_folders.map(|entry| &entry.path));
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
            _ => {}
        }
    }

    let files: BTreeSet<_> =
        entries.iter().filter(|entry| entry.kind().is_file()).map(|entry| &*entry.path).collect();
    for path in declared.difference(&files) {
        findings.add(Rule::MissingFile, format!("{path} is declared, but is not there"));
    }
    if let Some(program) = runs.filter(|program| !declaration.executables.contains(*program)) {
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
    executables: &BTreeSet<String>,
    findings: &mut Findings,
) -> Vec<String> {
    let read = |path: &str| Some(entries.iter().find(|entry| entry.path == path)?.contents.clone());
    let libraries = libraries_of(executables, architecture, read);
    let libraries =
        libraries.inspect_err(|error| findings.add(Rule::MissingFile, error.to_string()));
    libraries.unwrap_or_default().into_keys().collect()
}

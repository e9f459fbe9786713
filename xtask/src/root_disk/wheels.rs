//! Installs wheels as the Python packaging specification says, and runs nothing of theirs.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use ampoule_base::text::excerpt;
use anyhow::{Result, ensure};
use packageurl::PackageUrl;

use super::found::FoundPackage;
use super::tree::{DEFAULT_TIME, Owner, Tree};
use crate::pins::{Pin, python_name};
use crate::tar_members::absolute;

/// The prefix under which Debian's Python looks for packages that are not Debian's own.
const PREFIX: &str = "/usr/local";
/// The most that is read of a file that describes a package.
const MAX_DESCRIPTION: u64 = 1 << 20;
const SHEBANG: &str = "#!/usr/bin/python3";

/// Adds the wheel in `file` for the Python whose `version` is such as `3.13`. Returns its package,
/// and those that it vendors.
pub fn install(
    tree: &mut Tree,
    pin: &Pin,
    file: &Path,
    version: &str,
) -> Result<Vec<FoundPackage>> {
    tree.owner = Owner::Wheel(pin.name.as_str().into());
    let packages = format!("{PREFIX}/lib/python{version}/dist-packages");
    let mut wheel = zip::ZipArchive::new(BufReader::new(File::open(file)?))?;
    let mut described = BTreeSet::new();
    for index in 0..wheel.len() {
        let member = wheel.by_index(index)?;
        let name = absolute(&String::from_utf8_lossy(member.name_raw()))?;
        if member.is_dir() {
            continue;
        }
        let mode =
            if member.unix_mode().is_some_and(|mode| mode & 0o111 != 0) { 0o755 } else { 0o644 };
        let path = match name.splitn(4, '/').collect::<Vec<_>>()[..] {
            [_, top, "scripts", rest] if top.ends_with(".data") => {
                let path = format!("{PREFIX}/bin/{rest}");
                tree.add_file(&path, 0o755, DEFAULT_TIME, member)?;
                set_interpreter(tree, &path)?;
                continue;
            }
            [_, top, "purelib" | "platlib", rest] if top.ends_with(".data") => {
                format!("{packages}/{rest}")
            }
            [_, top, "headers", rest] if top.ends_with(".data") => {
                format!("{PREFIX}/include/{}/{rest}", pin.name)
            }
            [_, top, _data, rest] if top.ends_with(".data") => format!("{PREFIX}/{rest}"),
            _ => format!("{packages}{name}"),
        };
        tree.add_file(&path, mode, DEFAULT_TIME, member)?;
        let folder = path.strip_suffix("/METADATA").filter(|folder| folder.ends_with(".dist-info"));
        described.extend(folder.map(String::from));
    }

    let read = |tree: &Tree, folder: &str, name: &str| {
        let start = tree.read_start(&format!("{folder}/{name}"), MAX_DESCRIPTION);
        String::from_utf8_lossy(&start.unwrap_or_default()).into_owned()
    };
    let mut found = Vec::new();
    let mut has_pinned_release = false;
    for folder in &described {
        let metadata = read(tree, folder, "METADATA");
        let headers = metadata.lines().take_while(|line| !line.is_empty());
        let header = |name: &str| {
            headers.clone().find_map(|line| Some(line.strip_prefix(name)?.trim().to_owned()))
        };
        let Some((name, version)) = header("Name:").zip(header("Version:")) else { continue };
        let name = python_name(&name);
        let parse = |version: &str| version.parse::<pep440_rs::Version>().ok();
        if Path::new(folder).parent() == Some(packages.as_ref())
            && (&name, parse(&version)) == (&pin.name, parse(&pin.version))
        {
            has_pinned_release = true;
            for (command, function) in commands(&read(tree, folder, "entry_points.txt")) {
                tree.add_bytes(
                    &format!("{PREFIX}/bin/{command}"),
                    0o755,
                    launcher(command, function)?,
                )?;
            }
        }
        found.push(FoundPackage {
            purl: PackageUrl::new("pypi", name)?.with_version(version)?.to_string(),
            digest: pin.digest,
            license: header("License-Expression:"),
            summary: header("Summary:"),
        });
    }
    tree.owner = Owner::Other;
    // Old bytes under a new version could pass a revocation or a scan.
    ensure!(
        has_pinned_release,
        "it is pinned as version {}, and its METADATA says otherwise",
        pin.version
    );
    Ok(found)
}

/// Replaces the placeholder that a wheel's script has for its interpreter.
fn set_interpreter(tree: &mut Tree, path: &str) -> Result<()> {
    if tree.read_start(path, 8).as_deref() != Some(b"#!python") {
        return Ok(());
    }
    let script = tree.read(path).unwrap_or_default();
    let rest = &script[memchr::memchr(b'\n', &script).unwrap_or(script.len())..];
    tree.add_bytes(path, 0o755, [SHEBANG.as_bytes(), rest].concat())
}

/// Returns each command in an `entry_points.txt`, with its `module:function`.
fn commands(entry_points: &str) -> Vec<(&str, &str)> {
    let mut section = "";
    let mut commands = Vec::new();
    for line in entry_points.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';'])) {
        match line.split_once('=') {
            _ if line.starts_with('[') => section = line,
            Some((command, function))
                if matches!(section, "[console_scripts]" | "[gui_scripts]") =>
            {
                // The extras that may follow in brackets mean nothing to an installer.
                commands
                    .push((command.trim(), function.split('[').next().unwrap_or_default().trim()));
            }
            _ => {}
        }
    }
    commands
}

/// Returns the script that calls `function`, as `pip` would write one.
fn launcher(command: &str, function: &str) -> Result<String> {
    let (module, attribute) = function.split_once(':').unwrap_or_default();
    let [module, attribute] = [module, attribute].map(str::trim);
    let is_name = |text: &str| {
        !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "_.".contains(c))
    };
    ensure!(
        is_name(module) && is_name(attribute) && !command.contains('/'),
        "its command `{}` is malformed",
        excerpt(command)
    );
    let first = attribute.split('.').next().unwrap_or_default();
    Ok(format!(
        "{SHEBANG}\nimport sys\nfrom {module} import {first}\nif __name__ == '__main__':\n    sys.exit({attribute}())\n"
    ))
}

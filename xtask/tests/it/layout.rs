//! Tests the rules of docs/architecture.md on what may depend on what.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use ampoule_test_support::host::checkout;
use regex::Regex;

/// The crates' folders, in layers. Each crate may depend only on those in earlier rows.
const LAYERS: &[&[&str]] = &[
    &["runtime/base", "init-runner/protocol"],
    &["attestations/admission", "runtime/jail"],
    &["runtime/store", "runtime/gateway", "runtime/wasm"],
    &["runtime/engine"],
    &["runtime/server"],
    &["attestations"],
    &["runtime"],
];

fn crates() -> impl Iterator<Item = &'static str> {
    LAYERS.iter().flat_map(|layer| layer.iter().copied())
}

fn manifest_of(folder: &str) -> toml::Table {
    fs::read_to_string(checkout().join(folder).join("Cargo.toml")).unwrap().parse().unwrap()
}

/// Returns each file's code, without its comments and its unit tests.
fn code_below(path: &Path) -> Vec<(PathBuf, String)> {
    if path.is_dir() {
        return path
            .read_dir()
            .unwrap()
            .flat_map(|entry| code_below(&entry.unwrap().path()))
            .collect();
    }
    let text = fs::read_to_string(path).unwrap();
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
    let code = code.filter(|line| !line.trim_start().starts_with("//"));
    vec![(path.into(), code.collect::<Vec<_>>().join("\n"))]
}

#[test]
fn each_crate_depends_only_on_those_below_it() {
    let mut below = BTreeSet::new();
    for layer in LAYERS {
        let manifests: Vec<_> = layer.iter().map(|folder| manifest_of(folder)).collect();
        for (folder, manifest) in layer.iter().zip(&manifests) {
            let dependencies = manifest["dependencies"].as_table().unwrap().keys();
            for name in dependencies.filter(|name| name.starts_with("ampoule")) {
                assert!(below.contains(name), "{folder} depends on {name}");
            }
        }
        below.extend(
            manifests
                .iter()
                .map(|manifest| manifest["package"]["name"].as_str().unwrap().to_owned()),
        );
    }
}

#[test]
fn no_program_of_ours_uses_the_released_views() {
    let views = Regex::new(r"\b(ampoule|ampoule_attestations)::").unwrap();
    for folder in ["runtime/src/bin", "xtask/src", "xtask/scanner/src", "xtask/bench/src"] {
        for (path, code) in code_below(&checkout().join(folder)) {
            assert!(!views.is_match(&code), "{path:?}");
        }
    }
}

#[test]
fn no_code_outside_the_back_ends_names_one() {
    let name = Regex::new(r#""(firecracker|qemu|gvisor|wasm)""#).unwrap();
    for folder in
        ["runtime/engine/src", "runtime/server/src", "runtime/src/bin", "runtime/jail/src"]
    {
        for (path, code) in code_below(&checkout().join(folder)) {
            let is_a_back_end = path.starts_with(checkout().join("runtime/engine/src/backend"));
            assert!(is_a_back_end || !name.is_match(&code), "{path:?}");
        }
    }
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    let sources =
        crates().map(|folder| format!("{folder}/src")).chain(["runtime/src/bin/ampoule".into()]);
    let circles: Vec<_> =
        sources.flat_map(|root| circles_in(&checkout().join(root), &[])).collect();
    assert_eq!(circles, Vec::<String>::new());
}

#[test]
fn a_circle_is_found_even_through_a_re_export() {
    let root = tempfile::tempdir().unwrap();
    for (name, code) in [
        ("lib.rs", "mod a; mod b; mod c;\npub use a::{First, Second};"),
        ("a.rs", "use super::b::Third;"),
        ("b.rs", "use crate::{Second, c};"),
        ("c.rs", "// use crate::First;"),
    ] {
        fs::write(root.path().join(name), code).unwrap();
    }
    assert_eq!(circles_in(root.path(), &[]), ["a → b", "b → a"]);
}

/// Lists the imports between the children of `module` that are part of a circle, and does the same
/// for each child. A child may use what its parent defines.
fn circles_in(root: &Path, module: &[&str]) -> Vec<String> {
    let folder = root.join(module.join("/"));
    let own_files = ["lib.rs", "main.rs", "mod.rs"].map(|name| folder.join(name));
    let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let children: BTreeMap<_, _> = entries
        .filter(|path| !own_files.contains(path) && !path.ends_with("bin"))
        .map(|path| (path.file_stem().unwrap().to_str().unwrap().to_owned(), path))
        .collect();

    // The parent may import a name from one child, for another to take from the parent.
    let mut owners: BTreeMap<_, _> = children.keys().map(|name| (name.clone(), name)).collect();
    for (_, code) in own_files.iter().filter(|path| path.exists()).flat_map(|path| code_below(path))
    {
        for path in paths_in(&code, r"use (?:self::)?") {
            if let Some((child, _)) = children.get_key_value(&path[0]) {
                owners.entry(path[path.len() - 1].clone()).or_insert(child);
            }
        }
    }

    let mut imports = BTreeSet::new();
    for (child, place) in &children {
        for (file, code) in code_below(place) {
            let own = file.strip_prefix(root).unwrap().with_extension("");
            let own: Vec<_> = own
                .iter()
                .map(|part| part.to_str().unwrap())
                .filter(|part| *part != "mod")
                .collect();
            for path in paths_in(&code, r"\b") {
                let ups = path.iter().take_while(|part| *part == "super").count();
                let (start, rest) = match path[0].as_str() {
                    "crate" => (&[][..], &path[1..]),
                    "super" => (&own[..own.len().saturating_sub(ups)], &path[ups..]),
                    _ => continue,
                };
                let absolute: Vec<_> =
                    start.iter().copied().chain(rest.iter().map(String::as_str)).collect();
                let target =
                    absolute.strip_prefix(module).and_then(|inside| owners.get(*inside.first()?));
                imports.extend(
                    target.filter(|target| **target != child).map(|target| (child, *target)),
                );
            }
        }
    }

    let leads_to = |from: &String, to: &String| {
        let mut reached = BTreeSet::from([from]);
        for _ in &children {
            let next: Vec<_> = imports.iter().filter(|(user, _)| reached.contains(user)).collect();
            reached.extend(next.into_iter().map(|(_, used)| *used));
        }
        reached.contains(to)
    };
    let name = |child: &str| [module, &[child]].concat().join("::");
    let circular = imports.iter().filter(|(user, used)| leads_to(used, user));
    let mut circles: Vec<_> =
        circular.map(|(user, used)| format!("{} → {}", name(user), name(used))).collect();
    for (child, _) in children.iter().filter(|(_, path)| path.is_dir()) {
        circles.extend(circles_in(root, &[module, &[child]].concat()));
    }
    circles
}

/// Returns each path that follows `prefix`, with `a::{b, c}` as `a::b` and `a::c`.
fn paths_in(code: &str, prefix: &str) -> Vec<Vec<String>> {
    let path = Regex::new(&format!(r"{prefix}((?:\w+::)+)(\w+|\{{[^}}]*\}})")).unwrap();
    let mut paths = Vec::new();
    for (_, [start, end]) in path.captures_iter(code).map(|found| found.extract()) {
        for name in end
            .trim_matches(['{', '}'])
            .split(',')
            .filter_map(|item| item.split_whitespace().next())
        {
            paths.push(format!("{start}{name}").split("::").map(String::from).collect());
        }
    }
    paths
}

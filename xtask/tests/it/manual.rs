//! The manual names tests and files, and each of them must exist.

use std::fs;
use std::path::{Path, PathBuf};

use ampoule_test_support::host::checkout;
use regex::Regex;

fn files_below(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| files_below(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.into()],
    }
}

/// Returns each match of `pattern`'s group in the manual, with the page that it is on.
fn mentions(pattern: &str) -> Vec<(PathBuf, String)> {
    let pattern = Regex::new(pattern).unwrap();
    let places = ["README.md", "CONTRIBUTING.md", "SECURITY.md", "docs"];
    let mut found = Vec::new();
    for page in places.iter().flat_map(|place| files_below(&checkout().join(place))) {
        let text = fs::read_to_string(&page).unwrap();
        found.extend(pattern.captures_iter(&text).map(|groups| (page.clone(), groups[1].into())));
    }
    assert!(!found.is_empty());
    found
}

#[test]
fn every_test_that_it_names_exists() {
    let folders = ["attestations", "runtime", "xtask/scanner", "xtask/tests"];
    let files = folders.iter().flat_map(|folder| files_below(&checkout().join(folder)));
    let sources: Vec<_> =
        files.filter_map(|path| Some((fs::read_to_string(&path).ok()?, path))).collect();
    let is_module = |path: &Path, module: &str| {
        ["{}.rs", "{}/tests.rs"].iter().any(|file| path.ends_with(file.replace("{}", module)))
    };
    let exists = |name: &str| {
        let (module, function) = name.rsplit_once("::").unwrap();
        let module = module.trim_end_matches("::tests");
        sources.iter().any(|(code, path)| {
            is_module(path, module) && code.contains(&format!("fn {function}("))
        })
    };
    let mut missing = mentions(r"`([a-z_]+(?:::tests)?::[a-z0-9]+_\w+)`");
    missing.retain(|(_, name)| !exists(name));
    assert_eq!(missing, []);
}

#[test]
fn every_file_that_it_names_exists() {
    let mut missing = mentions(r"`((?:attestations|init-runner|runtime|xtask)/[\w./-]*)`");
    missing.retain(|(_, path)| !checkout().join(path).exists());
    assert_eq!(missing, []);
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let leads_somewhere = |page: &Path, link: &str| {
        let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
        let target = if file.is_empty() { page.into() } else { page.with_file_name(file) };
        let has_heading = |text: String| {
            text.lines().filter(|line| line.starts_with('#')).any(|heading| {
                let words = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
                words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "") == anchor
            })
        };
        target.exists() && (anchor.is_empty() || fs::read_to_string(target).is_ok_and(has_heading))
    };
    let mut broken = mentions(r"\]\(([^):\s]+)\)");
    broken.retain(|(page, link)| !leads_somewhere(page, link));
    assert_eq!(broken, []);
}

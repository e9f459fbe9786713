//! Reads commands from the text of a package's install script, which is never run.
//!
//! This understands a command with plain words, and with variables that an assignment or a `for` loop
//! sets to plain words, which is how nearly every package writes them. It ignores conditions.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::steps::unpack::control_file;

/// The most ways in which one command's variables are filled in.
const MAX_EXPANSIONS: usize = 1000;

static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{(\w+)\}|\$(\w+)").expect("it is valid"));

/// The values that each variable may have.
type Variables = BTreeMap<String, Vec<String>>;

/// Returns the install script of the package in `file`. Most packages have none.
pub fn of_package(file: &Path) -> String {
    control_file(file, "postinst").unwrap_or_default()
}

/// Calls `visit` with the arguments of each call of `program` in `script`.
pub fn for_each_call(script: &str, program: &str, mut visit: impl FnMut(&[&str])) {
    let mut variables = Variables::new();
    for line in script.replace("\\\n", " ").lines() {
        let line = line.trim().trim_end_matches("do").trim_end_matches([';', ' ']);
        let words = shlex::split(line).unwrap_or_default();
        let words: Vec<_> = words.iter().map(String::as_str).collect();
        match words[..] {
            ["for", name, "in", ref values @ ..] => {
                let values = expansions(&values.join(" "), &variables).join(" ");
                variables
                    .insert(name.into(), values.split_whitespace().map(String::from).collect());
            }
            [word] if let Some((name, value)) = word.split_once('=') => {
                variables.insert(name.into(), expansions(value, &variables));
            }
            _ if let Some(at) = words.iter().position(|word| *word == program) => {
                for arguments in expansions(&words[at + 1..].join(" "), &variables) {
                    visit(&Vec::from_iter(arguments.split_whitespace()));
                }
            }
            _ => {}
        }
    }
}

/// Returns whether `word` is an absolute path with no variable left in it.
pub fn is_known_path(word: &str) -> bool {
    word.starts_with('/') && !word.contains(['$', '`', '*', ';'])
}

/// Returns `text` once for each choice of values for the known variables in it.
fn expansions(text: &str, variables: &Variables) -> Vec<String> {
    let name_in = |found: &Captures<'_>| {
        found.get(1).or(found.get(2)).map_or("", |name| name.as_str()).to_owned()
    };
    let mut all = vec![text.to_owned()];
    for (name, values) in variables {
        if VARIABLE.captures_iter(text).all(|found| name_in(&found) != *name) {
            continue;
        }
        let fill = |text: &str, value: &str| {
            let replacement = |found: &Captures<'_>| {
                if name_in(found) == *name { value } else { &found[0] }.to_owned()
            };
            VARIABLE.replace_all(text, replacement).into_owned()
        };
        let filled = all.iter().flat_map(|text| values.iter().map(|value| fill(text, value)));
        all = filled.take(MAX_EXPANSIONS).filter(|text| text.len() < 1 << 16).collect();
    }
    all
}

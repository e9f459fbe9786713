//! Reads which links `update-alternatives` would make, from the text of a package's install script.
//!
//! The script is never run. This understands a command with plain words, and with variables that an
//! assignment or a `for` loop sets to plain words, which is how nearly every package writes it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::steps::unpack::control_file;

/// The most ways in which one command's variables are filled in.
const MAX_EXPANSIONS: usize = 1000;

static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{(\w+)\}|\$(\w+)").expect("it is valid"));

/// The target of each link that some packages offer. Of two offers, the higher priority wins.
#[derive(Default)]
pub struct Alternatives(BTreeMap<String, (i64, String)>);

/// The values that each variable may have.
type Variables = BTreeMap<String, Vec<String>>;

impl Alternatives {
    /// Adds the offers of the package in `file`.
    pub fn add_package(&mut self, file: &Path) {
        // Most packages have no install script.
        self.add_script(&control_file(file, "postinst").unwrap_or_default());
    }

    /// Returns each link's path and its target.
    pub fn links(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(link, (_, target))| (&**link, &**target))
    }

    fn add_script(&mut self, script: &str) {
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
                _ if words.contains(&"update-alternatives") => {
                    expansions(&words.join(" "), &variables)
                        .iter()
                        .for_each(|command| self.add_command(command));
                }
                _ => {}
            }
        }
    }

    /// Reads `--install LINK NAME TARGET PRIORITY`, and each `--slave LINK NAME TARGET`.
    fn add_command(&mut self, command: &str) {
        let words: Vec<_> = command.split_whitespace().collect();
        let priority = words.windows(5).find(|some| some[0] == "--install").map(|some| some[4]);
        let Some(priority) = priority.map(|text| text.parse().unwrap_or_default()) else { return };
        for some in words.windows(4) {
            if let ["--install" | "--slave", link, _name, target] = *some
                && [link, target].iter().all(|path| path.starts_with('/') && !path.contains('$'))
                && self.0.get(link).is_none_or(|(known, _)| *known < priority)
            {
                self.0.insert(link.into(), (priority, target.into()));
            }
        }
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_are_read_from_plain_commands_loops_and_variables() {
        let mut alternatives = Alternatives::default();
        alternatives.add_script(
            "base=/usr/lib/jvm\ntools='java keytool'\nif [ \"$1\" = configure ]; then\n\
             for tool in $tools; do\n  update-alternatives --quiet --install /usr/bin/$tool $tool \"${base}/bin/$tool\" 9\ndone\n\
             update-alternatives --install /usr/lib/libblas.so.3 blas /usr/lib/fast/libblas.so.3 100 \\\n\
             --slave /usr/lib/libx.so x /usr/lib/fast/libx.so\n\
             update-alternatives --install /usr/lib/libblas.so.3 blas /usr/lib/slow/libblas.so.3 10\n\
             update-alternatives --install /usr/bin/a a $unknown/a 1\nupdate-alternatives --remove b /usr/bin/b\nfi",
        );
        let expected = [
            ("/usr/bin/java", "/usr/lib/jvm/bin/java"),
            ("/usr/bin/keytool", "/usr/lib/jvm/bin/keytool"),
            ("/usr/lib/libblas.so.3", "/usr/lib/fast/libblas.so.3"),
            ("/usr/lib/libx.so", "/usr/lib/fast/libx.so"),
        ];
        assert_eq!(Vec::from_iter(alternatives.links()), expected);
    }
}

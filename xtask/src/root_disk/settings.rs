//! Puts in place the settings that Debian's install scripts would have copied into `/etc`.

use anyhow::Result;

use super::tree::{Kind, Tree};
use crate::debian::install_script::{for_each_call, is_known_path};

/// The order in which PHP loads a module whose settings state none.
const PHP_PRIORITY: &str = "20";

/// Each file that some install scripts copy into `/etc`, with its place there.
#[derive(Default)]
pub struct Settings(Vec<(String, String)>);

impl Settings {
    pub fn add_script(&mut self, script: &str) {
        for program in ["ucf", "cp"] {
            for_each_call(script, program, |words| {
                let operands = Vec::from_iter(words.iter().filter(|word| !word.starts_with('-')));
                if let [template, place] = operands[..]
                    && template.starts_with("/usr/")
                    && place.starts_with("/etc/")
                    && is_known_path(template)
                    && is_known_path(place)
                {
                    self.0.push((template.to_string(), place.to_string()));
                }
            });
        }
    }

    /// Adds each setting that `tree` lacks, as a link to its template.
    pub fn apply(&self, tree: &mut Tree) -> Result<()> {
        for (template, place) in &self.0 {
            let is_folder = place.ends_with('/')
                || tree.find(place).is_some_and(|entry| entry.kind == Kind::Folder);
            let name = template.rsplit('/').next().unwrap_or_default();
            let place = if is_folder { format!("{place}/{name}") } else { place.clone() };
            if tree.is_file(template) && tree.find(&place).is_none() {
                tree.add_link(&place, template)?;
            }
        }
        enable_php_modules(tree)
    }
}

/// Does what `phpenmod` does for the command line. Without it PHP loads none of its modules.
fn enable_php_modules(tree: &mut Tree) -> Result<()> {
    let link = |path: &str| {
        let (version, file) = path.split_once("/mods-available/")?;
        let folder = format!("{version}/cli/conf.d");
        tree.entry(&folder).filter(|entry| entry.kind == Kind::Folder)?;
        let text = String::from_utf8(tree.read_start(path, 4096)?).ok()?;
        let priority = text.lines().find_map(|line| line.strip_prefix("; priority="));
        let priority = priority.filter(|number| number.parse::<u8>().is_ok());
        Some((format!("{folder}/{}-{file}", priority.unwrap_or(PHP_PRIORITY)), path.to_owned()))
    };
    let links: Vec<_> = tree.below("/etc/php").filter_map(|(path, _)| link(path)).collect();
    links.iter().try_for_each(|(link, target)| tree.add_link(link, target))
}

#[cfg(test)]
mod tests {
    use ampoule_base::Architecture;

    use super::*;
    use crate::cache::Cache;

    #[test]
    fn a_template_becomes_a_setting_unless_there_is_one_and_php_loads_its_modules() {
        let mut tree = Tree::new(&Cache::open(true).unwrap(), Architecture::X86_64).unwrap();
        tree.add_bytes("/usr/share/pdo.ini", 0o444, "; priority=10\n").unwrap();
        tree.add_bytes("/etc/own", 0o444, "own").unwrap();
        tree.add_folder("/etc/php/8.4/cli/conf.d").unwrap();
        let mut settings = Settings::default();
        settings.add_script(
            "for name in pdo absent; do\n ucf --three-way /usr/share/$name.ini /etc/php/8.4/mods-available/$name.ini\n\
             done\ncp -a /usr/share/pdo.ini /etc/own\ncp /usr/share/pdo.ini /etc/$unknown",
        );
        settings.apply(&mut tree).unwrap();
        let files = tree.below("/etc").map(|(path, _)| path).filter(|path| tree.is_file(path));
        assert_eq!(
            Vec::from_iter(files),
            [
                "/etc/own",
                "/etc/php/8.4/cli/conf.d/10-pdo.ini",
                "/etc/php/8.4/mods-available/pdo.ini"
            ]
        );
        assert_eq!(tree.read("/etc/own").unwrap(), b"own");
    }
}

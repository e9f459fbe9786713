//! Reads which links `update-alternatives` would make, from the text of a package's install script.

use std::collections::BTreeMap;

use super::install_script::{for_each_call, is_known_path};

/// The target of each link that some packages offer. Of two offers, the higher priority wins.
#[derive(Default)]
pub struct Alternatives(BTreeMap<String, (i64, String)>);

impl Alternatives {
    /// Adds the offers in a package's install script.
    pub fn add_script(&mut self, script: &str) {
        for_each_call(script, "update-alternatives", |words| self.add_command(words));
    }

    /// Returns each link's path and its target.
    pub fn links(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(link, (_, target))| (&**link, &**target))
    }

    /// Reads `--install LINK NAME TARGET PRIORITY`, and each `--slave LINK NAME TARGET`.
    fn add_command(&mut self, words: &[&str]) {
        let priority = words.windows(5).find(|some| some[0] == "--install").map(|some| some[4]);
        let Some(priority) = priority.map(|text| text.parse().unwrap_or_default()) else { return };
        for some in words.windows(4) {
            if let ["--install" | "--slave", link, _name, target] = *some
                && is_known_path(link)
                && is_known_path(target)
                && self.0.get(link).is_none_or(|(known, _)| *known < priority)
            {
                self.0.insert(link.into(), (priority, target.into()));
            }
        }
    }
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

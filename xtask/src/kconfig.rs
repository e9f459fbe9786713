//! Reads Kconfig text: the fragments in `kernel-configs/`, and a finished `.config`.

use std::collections::BTreeMap;
use std::path::Path;

use ampoule_base::text::{excerpt, printable_path};
use ampoule_base::{Architecture, files};
use anyhow::{Result, bail};

/// One line of a fragment.
#[derive(Debug, Clone)]
pub struct Setting {
    pub name: String,
    pub value: String,
    pub reason: String,
    /// Where the line is, as `file:line`.
    pub place: String,
}

/// Reads `kernel-configs/NAME.config`, and any file of that name in the architecture's folder. Each
/// option must stand under a comment that says why.
pub fn fragment(root: &Path, name: &str, architecture: Architecture) -> Result<Vec<Setting>> {
    let read = |path: &Path| {
        let text = files::read_text(path, ampoule_base::toml_file::MAX_SIZE)?;
        parse_fragment(&printable_path(path), &text)
    };
    let mut settings = read(&root.join(format!("kernel-configs/{name}.config")))?;
    let own = root.join(format!("kernel-configs/{}/{name}.config", architecture.name()));
    // The audit must not pass an image because its architecture's rules are missing.
    if own.exists() || ["forbidden", "hardening"].contains(&name) {
        settings.extend(read(&own)?);
    }
    Ok(settings)
}

/// Parses the text of a fragment. `file` names it in errors.
pub fn parse_fragment(file: &str, text: &str) -> Result<Vec<Setting>> {
    let mut settings = Vec::new();
    let mut reason = "";
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        let place = format!("{file}:{number}");
        match (assignment(line), line.strip_prefix('#')) {
            (Some((name, _)), _) if reason.is_empty() => {
                bail!("{place}: say in a comment above {name} why it is set")
            }
            (Some((name, value)), _) => {
                settings.push(Setting {
                    name: name.into(),
                    value: value.into(),
                    reason: reason.into(),
                    place,
                });
            }
            (None, Some(comment)) => reason = comment.trim(),
            (None, None) if line.is_empty() => reason = "",
            (None, None) => bail!("{place}: `{}` is not CONFIG_NAME=value", excerpt(line)),
        }
    }
    Ok(settings)
}

fn assignment(line: &str) -> Option<(&str, &str)> {
    let unset = line.strip_prefix("# ").and_then(|rest| rest.strip_suffix(" is not set"));
    let (name, value) = unset.map(|name| (name, "n")).or_else(|| line.split_once('='))?;
    let name = name.trim_end();
    let is_name =
        name.starts_with("CONFIG_") && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_name.then_some((name, value.trim()))
}

/// A finished configuration.
pub struct Config<'a>(BTreeMap<&'a str, &'a str>);

impl<'a> Config<'a> {
    pub fn parse(text: &'a str) -> Self {
        Self(text.lines().filter_map(assignment).collect())
    }

    /// Returns the value of an option, which is `n` if it is absent.
    pub fn value(&self, name: &str) -> &str {
        self.0.get(name).unwrap_or(&"n")
    }

    pub fn options(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (*name, *value))
    }

    pub fn enabled_count(&self) -> usize {
        self.0.values().filter(|value| **value == "y").count()
    }

    /// Returns those of `settings` that have another value in this configuration.
    pub fn unmet<'s>(&self, settings: &'s [Setting]) -> impl Iterator<Item = &'s Setting> {
        settings.iter().filter(|setting| self.value(&setting.name) != setting.value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_spellings_of_off_are_read_and_an_absent_option_is_off() {
        let text = "# why\nCONFIG_A=y\n CONFIG_B = n \n# CONFIG_C is not set\nCONFIG_D=y";
        let settings = parse_fragment("f", text).unwrap();
        let config = Config::parse("CONFIG_A=y\nCONFIG_C=y\n");
        let unmet: Vec<_> = config.unmet(&settings).map(|setting| setting.place.as_str()).collect();
        assert_eq!(unmet, ["f:4", "f:5"]);
    }

    #[test]
    fn an_option_needs_a_reason_and_a_line_needs_to_be_an_option() {
        let error = |text| parse_fragment("f", text).unwrap_err().to_string();
        assert_eq!(
            error("# heading\n\nCONFIG_A=y"),
            "f:3: say in a comment above CONFIG_A why it is set"
        );
        assert_eq!(error("# why\nA=y"), "f:2: `A=y` is not CONFIG_NAME=value");
    }
}

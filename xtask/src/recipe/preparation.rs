//! Reads `[prepare]`, the table by which a recipe names the work that is done before a call.

use std::collections::BTreeSet;

use ampoule_admission::manifest::{Preparation, Reseed};
use serde::Deserialize;

/// An interpreter that Ampoule's own hook can hand a call to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Interpreter {
    Python,
    Node,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct RawPreparation {
    python: Option<String>,
    node: Option<String>,
    reseed_code: Option<String>,
    variables: BTreeSet<String>,
    args: Vec<String>,
    reseed: Option<Reseed>,
}

/// What a recipe's `[prepare]` says.
#[derive(Debug)]
pub struct RecipePreparation {
    /// The manifest's entry, without what a hook adds to it.
    pub work: Preparation,
    pub hook: Option<Interpreter>,
}

impl Interpreter {
    /// Returns the interpreter that a program's name stands for, if any.
    pub fn of(program: &str) -> Option<Self> {
        let name = program.rsplit('/').next().unwrap_or_default();
        match name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') {
            "python" => Some(Self::Python),
            "node" | "nodejs" => Some(Self::Node),
            _ => None,
        }
    }

    /// Returns its key in `[prepare]`.
    pub fn key(self) -> &'static str {
        match self {
            Self::Python => "python",
            Self::Node => "node",
        }
    }
}

impl RawPreparation {
    pub fn resolve(self, program: &str) -> Result<RecipePreparation, String> {
        let mut work = Preparation::default();
        work.variables = self.variables;
        let (hook, code) = match (self.python, self.node) {
            (Some(code), None) => (Interpreter::Python, code),
            (None, Some(code)) => (Interpreter::Node, code),
            (Some(_), Some(_)) => return Err("give `python` or `node`, and not both".into()),
            (None, None) if self.reseed_code.is_some() => {
                return Err("`reseed-code` needs `python` or `node`, to say what runs it".into());
            }
            (None, None) => {
                (work.args, work.reseed) = (self.args, self.reseed);
                return Ok(RecipePreparation { work, hook: None });
            }
        };
        let key = hook.key();
        if Interpreter::of(program) != Some(hook) {
            let remedy = match Interpreter::of(program) {
                Some(other) => format!("write `{}` for this one", other.key()),
                None => "give a script's path in `args`".into(),
            };
            return Err(format!("`{key}` needs that interpreter as the `program`; {remedy}"));
        }
        if !self.args.is_empty() || self.reseed.is_some() {
            return Err(format!(
                "`args` and `reseed` are for a program that prepares itself; with `{key}`, any more reseeding goes in `reseed-code`"
            ));
        }
        work.reseed = Some(Reseed::OnCall);
        work.environment.insert("AMPOULE_PREPARE".into(), code);
        work.environment.extend(self.reseed_code.map(|code| ("AMPOULE_RESEED".into(), code)));
        Ok(RecipePreparation { work, hook: Some(hook) })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use crate::checkout;
    use crate::recipe::Recipe;

    #[test]
    fn each_mistake_in_the_table_is_refused_with_its_line() {
        let folder = tempfile::tempdir().unwrap();
        let read = |top: &str, table: &str| {
            let text = format!(
                "format = 1\nname = 'a'\nversion = '1'\nrevision = 1\ndescription = 'A'\n\
                 program = '/usr/bin/python3.13'\n{top}\n\
                 [build]\ndebian = {{ suite = 'trixie', packages = ['python3'] }}\n[prepare]\n{table}"
            );
            fs::write(folder.path().join("recipe.toml"), text).unwrap();
            Recipe::find(&checkout::root().unwrap(), folder.path().as_os_str()).map(drop)
        };
        let linux = "profile = 'ordinary'";
        read(linux, "python = ''").unwrap();
        for (top, table, refusal) in [
            (linux, "python = ''\nnode = ''", "and not both"),
            (linux, "node = ''", "write `python` for this one"),
            (linux, "reseed-code = ''", "to say what runs it"),
            (linux, "python = ''\nreseed = 'unneeded'", "a program that prepares itself"),
            (linux, "python = \"\\u0000\"", "has a NUL"),
            (linux, "variables = ['TZ']", "no caller may set `TZ`"),
            ("platform = 'wasi/p1'", "", "only a Linux image"),
            ("profile = 'ordinary'\nmcp = {}", "args = ['a']", "no `args` or `variables`"),
            ("profile = 'ordinary'\nmcp = { folders = ['/docs'] }", "", "has `folders`"),
        ] {
            let error = format!("{:#}", read(top, table).unwrap_err());
            assert!(error.contains(refusal) && error.contains("recipe.toml:"), "{error}");
        }
    }
}

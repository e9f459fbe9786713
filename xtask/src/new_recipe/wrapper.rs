//! Finds the program that a shell script starts, so that a recipe can start it with no shell.
//!
//! The script is run once, with no network, in a copy of the root that still has its shell. There
//! each program is behind a recorder, which notes the call that is handed the script's own argument.

use std::collections::BTreeMap;
use std::fs::{self, File};

use ampoule_base::Size;
use ampoule_base::files::read_text;
use anyhow::Result;

use crate::cache::Cache;
use crate::root_disk::sandbox::Sandbox;
use crate::root_disk::tree::{DEFAULT_TIME, Tree};

/// The Debian packages that a script may use without depending on them.
pub const ASSUMED_PACKAGES: [&str; 8] =
    ["bash", "coreutils", "dash", "debianutils", "findutils", "grep", "mawk", "sed"];

/// The argument that stands for a caller's.
const MARKER: &str = "ampoule-argument";
const RECORDER: &str = r#"#!/bin/sh
for last; do :; done
[ "$last" = MARKER ] || exec REAL "$@"
{ export -p; printf '%s\0' '' "$0" "$@"; } >/tmp/.record
"#;
/// The variables that a shell sets by itself.
const OF_THE_SHELL: [&str; 4] = ["OLDPWD", "PWD", "SHLVL", "_"];
const MAX_RECORD: Size = Size::mib(1);

/// A copy of a root in which a script can be tried.
pub struct Trial<'a> {
    cache: &'a Cache,
    sandbox: Sandbox,
}

/// What a script comes down to.
pub struct Started {
    /// The program, and the arguments that come before the caller's.
    pub words: Vec<String>,
    /// The variables that the script set or changed.
    pub environment: BTreeMap<String, String>,
}

impl<'a> Trial<'a> {
    /// Puts a recorder in `with_shell` in place of each program that the `image` will have too.
    pub fn new(cache: &'a Cache, image: &Tree, mut with_shell: Tree) -> Result<Self> {
        for (path, _) in image.entries().filter(|(path, _)| !path.contains(".so")) {
            let is_program =
                with_shell.resolve(path).as_deref() == Some(path) && with_shell.is_loadable(path);
            if is_program {
                // A program may look for its files from its own folder.
                let real = format!("{path}.real");
                with_shell.add_file(
                    &real,
                    0o755,
                    DEFAULT_TIME,
                    File::open(with_shell.on_host(path))?,
                )?;
                let recorder =
                    RECORDER.replace("MARKER", MARKER).replace("REAL", &shlex::try_quote(&real)?);
                with_shell.add_bytes(path, 0o755, recorder)?;
            }
        }
        Ok(Self { cache, sandbox: Sandbox::of(cache, &with_shell)? })
    }

    /// Runs `words` in `workdir`, and returns the last program to which that passed its arguments on.
    pub fn run(
        &self,
        words: &[String],
        workdir: &str,
        environment: &BTreeMap<String, String>,
    ) -> Result<Option<Started>> {
        let scratch = self.cache.scratch()?;
        let record = scratch.path.join("record");
        fs::write(&record, "")?;
        let command = Vec::from_iter(words.iter().map(String::as_str).chain([MARKER]));
        self.sandbox.try_briefly(&command, workdir, environment, &[(&record, "/tmp/.record")])?;

        let record = read_text(&record, MAX_RECORD)?;
        let [exported, ref words @ .., MARKER, ""] = record.split('\0').collect::<Vec<_>>()[..]
        else {
            return Ok(None);
        };
        let exported = shlex::split(exported).unwrap_or_default();
        let set = exported.iter().filter_map(|word| word.split_once('='));
        let changed = set.filter(|(name, value)| {
            !OF_THE_SHELL.contains(name) && environment.get(*name).is_none_or(|old| old != value)
        });
        let started = Started {
            words: words.iter().map(ToString::to_string).collect(),
            environment: changed.map(|(name, value)| (name.into(), value.into())).collect(),
        };
        Ok(Some(started).filter(|started| !started.words.is_empty()))
    }
}

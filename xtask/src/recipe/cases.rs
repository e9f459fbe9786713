//! Reads and runs `cases.toml`, the calls that must work on every tier that an image allows, before
//! it is signed.

use std::collections::{BTreeMap, BTreeSet};

use ampoule_base::Digest;
use ampoule_base::error::describe;
use ampoule_base::text::{excerpt, list, printable, printable_path};
use ampoule_base::toml_file::TomlFile;
use ampoule_engine::error::PreparationFault;
use ampoule_engine::{Call, Ending, Launcher, Outcome, Request, RunError, Stdio};
use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use toml::Spanned;

use super::samples::Samples;
use super::{FORMAT, Recipe, RelativePath};
use crate::cache::{Cache, Warnings};
use crate::printer::Task;
use crate::test_boot::{TestBoot, TestCall, Tier};

pub const CASES_FILE: &str = "cases.toml";
const STDERR_SHOWN: usize = 1000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawCases {
    #[serde(rename = "format")]
    _format: u32,
    case: Vec<Case>,
}

/// One call of the tool, and the result that it must give.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Case {
    name: Spanned<String>,
    #[serde(default)]
    args: Vec<String>,
    /// The variables to set, among those that the recipe lists.
    #[serde(default)]
    env: BTreeMap<String, String>,
    stdin: Option<String>,
    /// The text of files in `/input`, by name.
    #[serde(default)]
    files: BTreeMap<RelativePath, String>,
    /// Files and folders beside the recipe, which `/input` holds under the same names.
    #[serde(default)]
    samples: Vec<Spanned<RelativePath>>,
    stdout: Option<String>,
    stdout_contains: Option<String>,
    /// The files that it must leave in `/output`.
    #[serde(default)]
    outputs: BTreeSet<RelativePath>,
    #[serde(default)]
    status: u8,
    #[serde(skip)]
    inputs: Samples,
}

/// The error for a case that was stopped for a system call, which is what `learn` looks for.
#[derive(Debug, thiserror::Error)]
#[error(
    "the tool was stopped for a forbidden system call: {0}\n  \
     hint: if it needs that, add it to [syscalls]; `cargo xtask learn` finds them all"
)]
pub struct ForbiddenSyscall(pub String);

pub struct Cases {
    /// A digest of the cases and their samples.
    digest: Digest,
    pub all: Vec<Case>,
}

impl Cases {
    pub fn read(recipe: &Recipe) -> Result<Self> {
        let file = TomlFile::read(&recipe.build.folder.join(CASES_FILE));
        let file =
            file.context("a recipe needs at least one test case, as docs/recipe-format.md shows")?;
        let mut all = file.parse::<RawCases>(FORMAT)?.case;
        let mut covered = file.text.clone();
        ensure!(!all.is_empty(), file.error_at(0..0, "add at least one [[case]]"));
        for case in &mut all {
            if case.stdout.is_some() && case.stdout_contains.is_some() {
                bail!(
                    file.error_at(case.name.span(), "give `stdout` or `stdout-contains`, not both")
                );
            }
            case.files.iter().for_each(|(name, text)| case.inputs.add_text(name.as_str(), text));
            for sample in &case.samples {
                let added = case.inputs.add_path(&recipe.build.folder, sample.get_ref().as_str());
                added.map_err(|error| file.error_at(sample.span(), describe(error.as_ref())))?;
            }
            covered += &case.inputs.digest().hex();
        }
        Ok(Self { digest: Digest::of(covered), all })
    }

    /// Runs every case on each tier that `image` allows. A pass is remembered for these very bytes and cases.
    pub fn run(&self, cache: &Cache, image: &[u8]) -> Result<()> {
        let key = Digest::of(format!("every tier {} {}", Digest::of(image), self.digest));
        let run_all = |_: &_, warnings: &mut _| {
            let mut task = Task::start("Testing", &format!("{} case(s)", self.all.len()));
            let boot = TestBoot::new(image)?;
            for tier in &boot.tiers {
                for case in &self.all {
                    task.update(format!("{case} {tier}"));
                    let failed =
                        || format!("the case {case} failed {tier}, so the image is not signed");
                    case.run(cache, &boot, tier, warnings).with_context(failed)?;
                }
            }
            task.finish("Passed");
            Ok(())
        };
        cache.entry_with_warnings("passed", key, run_all).map(drop)
    }
}

impl Case {
    /// Makes the call from the tool's start, and on the first tier also from its preparation.
    pub fn run(
        &self,
        cache: &Cache,
        boot: &TestBoot,
        tier: &Tier,
        warnings: &mut Warnings,
    ) -> Result<()> {
        self.run_with(Call::run, cache, boot, tier)?;
        if boot.image.manifest().preparation.is_none() || !std::ptr::eq(tier, &boot.tiers[0]) {
            return Ok(());
        }
        let run_and_warn = |call: Call<'_>, launcher: &Launcher, stdio| {
            let outcome = call.run_prepared(launcher, stdio)?;
            if let Some(notice) =
                outcome.notices.first().filter(|_| boot.image.manifest().mcp.is_none())
            {
                warnings.add(format_args!("{notice}; leave that work out of [prepare]"));
            }
            Ok(outcome)
        };
        let Err(error) = self.run_with(run_and_warn, cache, boot, tier) else {
            return Ok(());
        };
        let Some(RunError::Preparation(failure)) = error.downcast_ref() else {
            return Err(error.context(
                "it passes only if the tool is not prepared; change or remove [prepare]",
            ));
        };
        match &failure.fault {
            PreparationFault::ForbiddenSyscall(name) => bail!(ForbiddenSyscall(name.clone())),
            // Many servers look for an update as they start, and are none the worse for starting afresh.
            PreparationFault::Network | PreparationFault::Unanswered => {
                warnings
                    .add(format_args!("{failure}, so each call starts afresh; remove [prepare]"));
                Ok(())
            }
            _ => {
                let lines =
                    last_part(&failure.stderr).trim_ascii_end().split(|&byte| byte == b'\n');
                let stderr = Vec::from_iter(lines.map(printable)).join("\n            ");
                bail!("{failure}\n  stderr    {stderr}\n  hint: change or remove [prepare]")
            }
        }
    }

    fn run_with<'a>(
        &self,
        run: impl FnOnce(Call<'a>, &Launcher, Stdio) -> Result<Outcome, RunError>,
        cache: &Cache,
        boot: &'a TestBoot,
        tier: &Tier,
    ) -> Result<()> {
        let scratch = cache.scratch()?;
        let mut request = Request::default();
        request.arguments = self.args.iter().map(Into::into).collect();
        request.variables =
            self.env.iter().map(|(name, value)| (name.clone(), value.into())).collect();
        request.inputs = self.inputs.write_to(&scratch.path.join("input"))?;
        request.output_dir = Some(scratch.path.join("output"));
        let TestCall { outcome, stdout, stderr } =
            boot.call_with(run, tier, request, self.stdin.clone())?;
        if let Ending::ForbiddenSyscall { syscall } = outcome.ending {
            bail!(ForbiddenSyscall(syscall));
        }

        let status = outcome.ending.status();
        let (how, text) = match &self.stdout_contains {
            Some(part) => ("stdout with", &**part),
            None => ("stdout", self.stdout.as_deref().unwrap_or_default()),
        };
        let has_text = match self.stdout_contains {
            Some(_) => memchr::memmem::find(&stdout, text.as_bytes()).is_some(),
            None => stdout == text.as_bytes(),
        };
        if status != self.status || !has_text {
            bail!(
                "the tool {}\n  expected  status {}, {how} `{}`\n  found     status {status}, stdout `{}`\n  stderr    `{}`{}",
                outcome.explanation().unwrap_or("gave another result".into()),
                self.status,
                excerpt(text),
                excerpt(stdout),
                printable(last_part(&stderr)),
                boot.image
                    .manifest()
                    .capabilities
                    .thread_limit_hint()
                    .map_or(String::new(), |hint| format!("\n  hint: {hint}")),
            );
        }
        let written: Vec<_> = outcome.output_files.iter().map(printable_path).collect();
        match self.outputs.iter().find(|name| !written.contains(&name.to_string())) {
            Some(name) => {
                bail!("the tool left no {name} in /output, which holds: {}", list(written))
            }
            None => Ok(()),
        }
    }
}

/// Returns as much of the end of `stderr` as a message shows, since a traceback ends with its cause.
fn last_part(stderr: &[u8]) -> &[u8] {
    &stderr[stderr.len().saturating_sub(STDERR_SHOWN)..]
}

impl std::fmt::Display for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "\"{}\"", printable(self.name.get_ref()))
    }
}

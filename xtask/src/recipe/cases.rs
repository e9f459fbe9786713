//! Reads and runs `cases.toml`, the calls that must work in a real VM, or in Wasmtime, before an
//! image is signed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Cursor;

use ampoule_base::error::describe;
use ampoule_base::text::{excerpt, list, printable, printable_path};
use ampoule_base::toml_file::TomlFile;
use ampoule_base::{Digest, Size, Span};
use ampoule_engine::{Call, Capture, Ending, Input, Request, Stdio};
use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use toml::Spanned;

use super::{FORMAT, Recipe, RelativePath};
use crate::cache::Cache;
use crate::printer::Task;
use crate::steps::tree::read_output;
use crate::test_boot::TestBoot;

pub const CASES_FILE: &str = "cases.toml";
/// The most output that a case may give. A recipe sets its own limits, and a case's output is held
/// in the builder's memory.
const MAX_OUTPUT: Size = Size::mib(64);
const MAX_TIME: Span = Span::seconds(600);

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
    #[serde(default)]
    stdin: String,
    /// The text of files in `/input`, by name.
    #[serde(default)]
    files: BTreeMap<RelativePath, String>,
    /// Files beside the recipe, which `/input` holds under the same names.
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
    inputs: BTreeMap<RelativePath, Vec<u8>>,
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
            file.context("a recipe needs at least one test case, as docs/recipes.md shows")?;
        let mut all = file.parse::<RawCases>(FORMAT)?.case;
        let mut covered = file.text.clone();
        ensure!(!all.is_empty(), file.error_at(0..0, "add at least one [[case]]"));
        for case in &mut all {
            if case.stdout.is_some() && case.stdout_contains.is_some() {
                bail!(
                    file.error_at(case.name.span(), "give `stdout` or `stdout-contains`, not both")
                );
            }
            case.inputs
                .extend(case.files.iter().map(|(name, text)| (name.clone(), text.clone().into())));
            for sample in &case.samples {
                let contents = read_output(&recipe.build.folder, sample.get_ref().as_str());
                let contents = contents
                    .map_err(|error| file.error_at(sample.span(), describe(error.as_ref())))?;
                covered += &Digest::of(&contents).hex();
                case.inputs.insert(sample.get_ref().clone(), contents);
            }
        }
        Ok(Self { digest: Digest::of(covered), all })
    }

    /// Runs every case on `image`. A pass is remembered for these very bytes and cases.
    pub fn run(&self, cache: &Cache, image: &[u8]) -> Result<()> {
        let key = Digest::of(format!("{} {}", Digest::of(image), self.digest));
        let run_all = |_: &_| {
            let mut task = Task::start("Testing", &format!("{} case(s)", self.all.len()));
            let boot = TestBoot::new(image)?;
            for case in &self.all {
                task.update(case.to_string());
                let failed = || format!("the case {case} failed, so the image is not signed");
                case.run(cache, &boot).with_context(failed)?;
            }
            task.finish("Passed");
            Ok(())
        };
        cache.entry("passed", key, run_all).map(drop)
    }
}

impl Case {
    pub fn run(&self, cache: &Cache, TestBoot { image, launcher }: &TestBoot) -> Result<()> {
        let scratch = cache.scratch()?;
        let mut inputs = Vec::new();
        for (index, (name, contents)) in self.inputs.iter().enumerate() {
            let path = scratch.path.join(index.to_string());
            fs::write(&path, contents)?;
            inputs.push(Input { name: name.as_str().into(), path });
        }
        let capabilities = &image.manifest().capabilities;
        let mut request = Request::default();
        request.arguments = self.args.iter().map(Into::into).collect();
        request.inputs = inputs;
        request.output_dir = Some(scratch.path.join("output"));
        request.allow_hosts = capabilities.egress.clone();
        request.timeout = Some(capabilities.limits.time.min(MAX_TIME));
        request.max_output = Some(capabilities.limits.output.min(MAX_OUTPUT));
        let stdout = Capture::default();
        let stderr = Capture::default();
        let stdio = Stdio::new(Cursor::new(self.stdin.clone()), stdout.clone(), stderr.clone());
        let outcome = Call::new(image, request)?.run(launcher, stdio)?;
        if let Ending::ForbiddenSyscall { syscall } = outcome.ending {
            bail!(ForbiddenSyscall(syscall));
        }

        let status = outcome.ending.status();
        let stdout = stdout.bytes();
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
                "the tool {}\n  expected  status {}, {how} `{}`\n  found     status {status}, stdout `{}`\n  stderr    `{}`",
                outcome.explanation().unwrap_or("gave another result".into()),
                self.status,
                excerpt(text),
                excerpt(stdout),
                excerpt(stderr.bytes()),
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

impl std::fmt::Display for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "\"{}\"", printable(self.name.get_ref()))
    }
}

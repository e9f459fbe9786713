//! A build is a graph of steps. A step's key is the digest of everything that it can see, so it is
//! known before anything runs, and a step whose key is in the cache needs none of its inputs.

mod sandbox;
pub mod tree;
pub mod unpack;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ampoule_base::Digest;
use anyhow::{Context, Result, ensure};
use serde_json::json;

pub use self::sandbox::quote_end_of_log;
use self::tree::Tree;
use self::unpack::Packaging;
use crate::cache::Cache;
use crate::disk_usage::SMALLEST_FILE;
use crate::pins::{Fetcher, Pin};
use crate::printer::Task;
use crate::step_limits::StepLimits;

/// A unit of work whose result is a folder in the cache.
#[derive(Debug, Clone)]
pub struct Step(Arc<Definition>);

#[derive(Debug)]
struct Definition {
    name: String,
    key: Digest,
    action: Action,
}

#[derive(Debug)]
enum Action {
    Unpack(Packaging, Vec<Pin>),
    Run(Script),
}

/// A shell script, run in `root` with `mounts` and nothing else. It starts in `/build`, and what
/// it leaves in `/out` is the step's result.
#[derive(Debug, Clone)]
pub struct Script {
    root: Step,
    mounts: BTreeMap<String, Input>,
    environment: BTreeMap<String, String>,
    text: String,
}

/// Something that is mounted, read-only, where a script can see it.
#[derive(Debug, Clone)]
pub enum Input {
    Download(Pin),
    Output(Step),
    Files(Tree),
}

impl Step {
    /// Returns a step that downloads `pins` and unpacks them into one folder.
    pub fn unpack(name: &str, packaging: Packaging, pins: &[Pin]) -> Self {
        let pinned: Vec<_> =
            pins.iter().map(|pin| json!([pin.name, pin.version, pin.digest])).collect();
        let inputs = json!([packaging.revision(), format!("{packaging:?}"), pinned]);
        Self::new(name, &inputs, Action::Unpack(packaging, pins.to_vec()))
    }

    fn new(name: &str, inputs: &serde_json::Value, action: Action) -> Self {
        Self(Arc::new(Definition {
            name: name.into(),
            key: Digest::of(inputs.to_string()),
            action,
        }))
    }

    /// Returns every file that this step and those below it download. Some may be listed twice.
    pub fn pins(&self) -> Vec<Pin> {
        let script = match &self.0.action {
            Action::Unpack(_, pins) => return pins.clone(),
            Action::Run(script) => script,
        };
        let of_input = |input: &Input| match input {
            Input::Download(pin) => vec![pin.clone()],
            Input::Output(step) => step.pins(),
            Input::Files(_) => Vec::new(),
        };
        script.mounts.values().flat_map(of_input).chain(script.root.pins()).collect()
    }

    /// Returns the script of this step and of every step below it, by name, for provenance.
    pub fn scripts(&self) -> BTreeMap<String, String> {
        let Action::Run(script) = &self.0.action else { return BTreeMap::new() };
        let exports =
            script.environment.iter().map(|(name, value)| format!("export {name}='{value}'\n"));
        let mut scripts =
            BTreeMap::from([(self.0.name.clone(), exports.collect::<String>() + &script.text)]);
        for input in script.mounts.values() {
            if let Input::Output(step) = input {
                scripts.extend(step.scripts());
            }
        }
        scripts
    }
}

impl Script {
    pub fn in_root(root: &Step) -> Self {
        let environment =
            sandbox::ENVIRONMENT.map(|(name, value)| (name.into(), value.into())).into();
        Self { root: root.clone(), mounts: BTreeMap::new(), environment, text: String::new() }
    }

    pub fn with_root(self, root: Step) -> Self {
        Self { root, ..self }
    }

    pub fn mount(mut self, path: impl Into<String>, input: Input) -> Self {
        self.mounts.insert(path.into(), input);
        self
    }

    /// Adds `files` to those that are mounted at `path` already.
    pub fn mount_files(mut self, path: &str, files: &Tree) -> Self {
        let files = match self.mounts.remove(path) {
            Some(Input::Files(earlier)) => earlier.with_all(files),
            _ => files.clone(),
        };
        self.mount(path, Input::Files(files))
    }

    /// Sets an environment variable.
    pub fn set(mut self, name: &str, value: impl Into<String>) -> Self {
        self.environment.insert(name.into(), value.into());
        self
    }

    /// Appends `commands` to the script.
    pub fn then(mut self, commands: &str) -> Self {
        self.text.extend([commands.trim(), "\n"]);
        self
    }

    pub fn into_step(self, name: &str) -> Step {
        let digest = |input: &Input| match input {
            Input::Download(pin) => json!(["download", pin.digest]),
            Input::Output(step) => json!(["output", step.0.key]),
            Input::Files(tree) => json!(["files", tree.digest()]),
        };
        let mounts: BTreeMap<_, _> =
            self.mounts.iter().map(|(path, input)| (path, digest(input))).collect();
        let inputs =
            json!([sandbox::FIXED_ARGUMENTS, self.root.0.key, mounts, self.environment, self.text]);
        Step::new(name, &inputs, Action::Run(self))
    }
}

/// Runs the steps that the cache lacks. Threads may share one runner.
pub struct Runner<'a> {
    cache: &'a Cache,
    /// Whether a step has failed, so that the other threads' steps stop too.
    abandoned: AtomicBool,
}

/// The error of a step that was stopped because another failed.
#[derive(Debug, thiserror::Error)]
#[error("another step failed")]
pub struct Abandoned;

impl<'a> Runner<'a> {
    pub fn new(cache: &'a Cache) -> Self {
        Self { cache, abandoned: AtomicBool::new(false) }
    }

    /// Stops the steps that are running, and any later ones.
    pub fn abandon(&self) {
        self.abandoned.store(true, Ordering::Relaxed);
    }

    /// Runs the step unless the cache has it, and returns the folder that holds its result.
    pub fn output_of(&self, step: &Step) -> Result<PathBuf> {
        let Definition { name, key, action } = &*step.0;
        let _span = tracing::info_span!("step", name, key = key.short_hex()).entered();
        if let Some(output) = self.cache.existing(name, *key)? {
            tracing::info!("found in the cache");
            return Ok(output);
        }
        match action {
            Action::Unpack(packaging, pins) => {
                self.cache.entry(name, *key, |out| self.unpack(name, *packaging, pins, out))
            }
            Action::Run(script) => {
                // Inputs come first, outside this step's lock, so two builds cannot deadlock.
                let scratch = self.cache.scratch()?;
                let mut mounts = Vec::new();
                for (index, (path, input)) in script.mounts.iter().enumerate() {
                    mounts.push((
                        self.host_path(input, &scratch.path.join(index.to_string()))?,
                        path.as_str(),
                    ));
                }
                let root = self.output_of(&script.root)?;
                self.cache.entry(name, *key, |out| {
                    self.check_not_abandoned()?;
                    let work = self.cache.scratch()?;
                    let log = self.cache.log(name, *key);
                    let run = sandbox::Run {
                        name,
                        script,
                        root: &root,
                        mounts: &mounts,
                        work: &work.path,
                        out,
                        log: &log,
                    };
                    run.execute(|| self.check_not_abandoned())
                })
            }
        }
    }

    fn host_path(&self, input: &Input, spare: &Path) -> Result<PathBuf> {
        match input {
            Input::Download(pin) => Fetcher(self.cache).fetch_one(pin),
            Input::Output(step) => self.output_of(step),
            Input::Files(tree) => tree.write_to(spare).map(|()| spare.to_owned()),
        }
    }

    fn unpack(&self, name: &str, packaging: Packaging, pins: &[Pin], out: &Path) -> Result<()> {
        let mut task = Task::start("Unpacking", name);
        let mut files = Vec::new();
        for pin in pins {
            self.check_not_abandoned()?;
            files.push(Fetcher(self.cache).fetch(pin, &mut task)?);
        }
        // A slow network is not the step's doing, so its time starts only now.
        let limits = StepLimits::start()?;
        let mut written = 0_u64;
        let mut reserve = |bytes: u64| {
            written = written.saturating_add(bytes.max(SMALLEST_FILE));
            limits.check(written).with_context(|| format!("the step {name} was stopped"))
        };
        for (pin, file) in pins.iter().zip(files) {
            self.check_not_abandoned()?;
            task.update(pin.name.clone());
            packaging
                .unpack(pin, &file, out, &mut reserve)
                .with_context(|| format!("cannot unpack {}", pin.name))?;
        }
        packaging.finish(out)?;
        task.finish("Unpacked");
        Ok(())
    }

    fn check_not_abandoned(&self) -> Result<()> {
        ensure!(!self.abandoned.load(Ordering::Relaxed), Abandoned);
        Ok(())
    }
}

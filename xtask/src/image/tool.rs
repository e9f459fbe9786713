//! The step that makes a recipe's tool, and those of its libraries.

use ampoule_attestations::Digest;
use ampoule_attestations::text::shell_word;
use anyhow::Result;

use super::compilers::{CargoBuild, Compilers};
use crate::pins::{self, LocalPin, Lock, Pin};
use crate::recipe::{Build, Method, Recipe, Source};
use crate::steps::tree::{Tree, read_output};
use crate::steps::unpack::Packaging;
use crate::steps::{Input, Script, Step};

/// Where every library installs, and where its users find it.
const PREFIX: &str = "/build/prefix";

pub struct ToolPlan {
    pub step: Step,
    pub inputs: Inputs,
    pub cargo: Option<CargoBuild>,
}

/// What the tool and its libraries are made from, for provenance and the SBOM.
#[derive(Default)]
pub struct Inputs {
    pub sources: Vec<PinnedSource>,
    pub build_packages: Vec<Pin>,
    pub prebuilt: Vec<Pin>,
}

#[derive(Clone)]
pub struct PinnedSource {
    pub source: Source,
    pub pin: Pin,
    pub patches: Vec<LocalPin>,
}

/// Starts a script that has a C compiler, in a root with these further packages.
type CompilerIn<'a> = dyn Fn(&[Pin]) -> Script + 'a;

struct Planner<'a> {
    recipe: &'a Recipe,
    c_with: &'a CompilerIn<'a>,
    inputs: Inputs,
}

impl ToolPlan {
    pub fn new(recipe: &Recipe, compilers: &Compilers, c_with: &CompilerIn<'_>) -> Result<Self> {
        let (name, build) = (format!("tool-{}", recipe.tool.name), &recipe.build);
        let mut planner = Planner { recipe, c_with, inputs: Inputs::default() };
        let with_step = |cargo: CargoBuild| (cargo.step.clone(), Some(cargo));
        let (step, cargo) = match &build.method {
            Method::Script(_) => (planner.script(build)?.into_step(&name), None),
            Method::Cargo(folder) if build.sources.is_empty() => {
                let files = Tree::default().with_path(&build.folder, folder.as_str())?;
                with_step(compilers.cargo(&name, files, folder.as_str())?)
            }
            Method::Cargo(_) => {
                let crates = Lock::read(&build.lock_path)?.crates;
                with_step(compilers.cargo_after(&name, planner.script(build)?, crates))
            }
            Method::Debian(_) => {
                planner.inputs.prebuilt = planner.lock_of(build)?.debian;
                (Step::unpack(&name, Packaging::Prebuilt, &planner.inputs.prebuilt), None)
            }
        };
        Ok(Self { step, inputs: planner.inputs, cargo })
    }
}

impl Planner<'_> {
    /// Lays out the libraries and the sources, and then runs the build's own script, if any.
    fn script(&mut self, build: &Build) -> Result<Script> {
        let lock = self.lock_of(build)?;
        let mut script = (self.c_with)(&lock.debian);
        for (index, library) in build.all_libraries().into_iter().enumerate() {
            let step = self.script(&library.build)?.into_step(&format!("library-{}", library.name));
            script = (script.mount(format!("/in/library/{index}"), Input::Output(step)))
                .then(&format!("cp -a /in/library/{index}{PREFIX} /build"));
        }
        script = self.with_sources(script, build, &lock)?;
        let packages = &mut self.inputs.build_packages;
        packages.extend(
            lock.debian.into_iter().filter(|pin| !packages.contains(pin)).collect::<Vec<_>>(),
        );
        let Method::Script(text) = &build.method else { return Ok(script) };
        Ok(script
            .set("PREFIX", PREFIX)
            .set("CPPFLAGS", format!("-I{PREFIX}/include"))
            .set("LDFLAGS", format!("-L{PREFIX}/lib"))
            .set("PKG_CONFIG_LIBDIR", format!("{PREFIX}/lib/pkgconfig"))
            .then(text))
    }

    fn with_sources(&mut self, mut script: Script, build: &Build, lock: &Lock) -> Result<Script> {
        let mut patch_files = Tree::default();
        for source in &build.sources {
            let pin = source.pin_in(&lock.source).ok_or_else(|| self.drift(build, source))?.clone();
            let folder = &source.name;
            script = script
                .mount(format!("/in/source/{folder}"), Input::Download(pin.clone()))
                .then(&format!(
                    "mkdir {folder}\ntar -xf /in/source/{folder} -C {folder} --strip-components=1"
                ));

            let mut patches = Vec::new();
            for path in &source.patches {
                let contents = read_output(&build.folder, path.as_str())?;
                let patch = LocalPin { path: path.to_string(), digest: Digest::of(&contents) };
                if !lock.patch.contains(&patch) {
                    return Err(
                        self.drift(build, format!("{path} as it is now ({})", patch.digest))
                    );
                }
                patch_files = patch_files.with(path.as_str(), contents);
                script = script.then(&format!(
                    "patch -d {folder} -p1 --fuzz=0 --forward --batch -i /in/patches/{path}"
                ));
                patches.push(patch);
            }
            if !self.inputs.sources.iter().any(|it| it.pin == pin && it.patches == patches) {
                self.inputs.sources.push(PinnedSource { source: source.clone(), pin, patches });
            }
        }
        if let Some(first) = build.sources.first() {
            script = script.then(&format!("cd {}", first.name));
        }
        Ok(script.mount("/in/patches", Input::Files(patch_files)))
    }

    fn lock_of(&self, build: &Build) -> Result<Lock> {
        match Lock::read(&build.lock_path)? {
            lock if lock.debian_request == build.debian_request() => Ok(lock),
            _ => Err(self.drift(build, "the Debian packages that are asked for")),
        }
    }

    fn drift(&self, build: &Build, what: impl std::fmt::Display) -> anyhow::Error {
        pins::drift(&build.lock_path, what, &shell_word(&self.recipe.build.folder))
    }
}

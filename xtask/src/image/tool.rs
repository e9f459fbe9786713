//! Plans the step that makes a recipe's tool, and the steps of its libraries.

use anyhow::Result;

use super::architecture::{architecture_of, with_ending};
use super::compilers::{CargoBuild, Compilers};
use super::prebuilt;
use crate::pinned_source::PinnedSource;
use crate::pins;
use crate::pins::{Lock, Pin};
use crate::recipe::packages::PackageRequest;
use crate::recipe::{Build, Library, Method, Recipe};
use crate::steps::tree::Tree;
use crate::steps::{Input, Script, Step};

/// The folder where every library installs, and where its users find it.
pub const PREFIX: &str = "/build/prefix";

/// The step that makes a tool, and what goes into it.
pub struct ToolPlan {
    /// The step whose result holds the declared files. An image that takes every file has none.
    pub step: Option<Step>,
    /// The step that compiles the time zone database, if the image needs that.
    pub time_zones: Option<Step>,
    /// The recipe's own lock.
    pub lock: Lock,
    /// The files beside the recipe that the image holds.
    pub own_files: Tree,
    pub inputs: Inputs,
    pub cargo: Option<CargoBuild>,
}

/// The pins that the tool and its libraries are made from, for provenance and the SBOM.
#[derive(Default)]
pub struct Inputs {
    pub sources: Vec<PinnedSource>,
    pub build_packages: Vec<Pin>,
    pub prebuilt: Vec<Pin>,
}

/// A function that starts a script with a C compiler, in a root that also has the given packages.
type CompilerIn<'a> = dyn Fn(&[Pin]) -> Script + 'a;

struct Planner<'a> {
    recipe: &'a Recipe,
    c_with: &'a CompilerIn<'a>,
    inputs: Inputs,
}

impl ToolPlan {
    pub fn new(recipe: &Recipe, compilers: &Compilers, c_with: &CompilerIn<'_>) -> Result<Self> {
        let name = format!("tool-{}", recipe.tool.name);
        let build = &recipe.build;
        let mut planner = Planner { recipe, c_with, inputs: Inputs::default() };
        let lock = planner.lock_of(build)?;
        let with_step = |cargo: CargoBuild| (Some(cargo.step.clone()), Some(cargo));
        let (step, cargo) = match &build.method {
            Method::Script(_) => (
                Some(planner.script(build)?.into_step(&with_ending(&name, compilers.architecture))),
                None,
            ),
            Method::Cargo(folder) if build.sources.is_empty() => {
                let files = Tree::default().with_path(&build.folder, folder.as_str())?;
                with_step(compilers.cargo(&name, files, folder.as_str())?)
            }
            Method::Cargo(_) => {
                with_step(compilers.cargo_after(&name, planner.script(build)?, lock.crates.clone()))
            }
            Method::Debian(request) => {
                planner.inputs.prebuilt = lock.debian.clone();
                ((!request.whole).then(|| prebuilt::unpack_step(recipe, &lock.debian)), None)
            }
            Method::Oci(_) => (None, None),
        };
        let time_zones =
            recipe.time_zone_library().map(|library| planner.library(library)).transpose()?;
        let own_files = own_files(build)?;
        Ok(Self { step, time_zones, lock, own_files, inputs: planner.inputs, cargo })
    }
}

/// Reads the `files` that are beside a recipe.
pub fn own_files(build: &Build) -> Result<Tree> {
    build
        .files
        .iter()
        .try_fold(Tree::default(), |tree, path| tree.with_path(&build.folder, path.as_str()))
}

impl Planner<'_> {
    fn library(&mut self, library: &Library) -> Result<Step> {
        let name = format!("library-{}", library.name);
        let name = with_ending(&name, architecture_of(self.recipe.platform));
        Ok(self.script(&library.build)?.into_step(&name))
    }

    /// Lays out the libraries and the sources, and then runs the build's own script, if any.
    fn script(&mut self, build: &Build) -> Result<Script> {
        let lock = self.lock_of(build)?;
        let mut script = (self.c_with)(&lock.debian);
        for (index, library) in build.all_libraries().into_iter().enumerate() {
            let step = self.library(library)?;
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
        for source in &build.sources {
            let pinned = PinnedSource::new(source, lock, &build.folder, |what| {
                self.not_pinned(build, what)
            })?;
            script = pinned.unpack(script, source.name.as_str());
            // A library is laid out again for each of its users.
            if self.inputs.sources.iter().all(|known| known.source.name != source.name) {
                self.inputs.sources.push(pinned);
            }
        }
        Ok(build
            .sources
            .iter()
            .take(1)
            .fold(script, |script, first| script.then(&format!("cd {}", first.name))))
    }

    fn lock_of(&self, build: &Build) -> Result<Lock> {
        let lock = Lock::read(&build.lock_path)?;
        let container = match &build.method {
            Method::Oci(source) => source.summary(),
            _ => String::new(),
        };
        let requests = [
            (
                "the Debian packages that are asked for",
                build.debian_request(),
                &*lock.debian_request,
            ),
            (
                "the Python packages that are asked for",
                build.pypi.iter().map(PackageRequest::summary).collect(),
                &lock.pypi_request,
            ),
            (
                "the npm packages that are asked for",
                build.npm.iter().map(PackageRequest::summary).collect(),
                &lock.npm_request,
            ),
            (
                "the container image that is asked for",
                container,
                lock.oci.as_ref().map_or("", |pin| &pin.request),
            ),
        ];
        match requests.iter().find(|(_, wanted, pinned)| wanted != pinned) {
            Some((what, ..)) => Err(self.not_pinned(build, what)),
            None => Ok(lock),
        }
    }

    fn not_pinned(&self, build: &Build, what: impl std::fmt::Display) -> anyhow::Error {
        pins::not_pinned(&build.lock_path, what, &self.recipe.lock_arguments())
    }
}

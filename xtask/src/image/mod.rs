//! Builds `image.tar.zst` from a recipe.

pub mod architecture;
pub mod compilers;
mod files;
pub mod initrd;
pub mod kernel;
pub mod linking;
pub mod prebuilt;
pub mod runner;
pub mod tool;
pub mod wasi;

use std::path::{Path, PathBuf};
use std::{fs, thread};

use ampoule_admission::archive::MEMBERS;
use ampoule_admission::manifest::{Boot, BootMethod, Manifest, Platform};
use ampoule_admission::sign;
use ampoule_base::Digest;
use anyhow::{Context, Result};

use self::architecture::architecture_of;
use self::compilers::{CargoBuild, Compilers};
use self::initrd::{RUNNER, RUNNER_MODE};
use self::kernel::{Kernel, KernelPlan};
use self::tool::ToolPlan;
use self::wasi::WasiCompiler;
use crate::cache::Cache;
use crate::pinned_source::PinnedSource;
use crate::printer::Task;
use crate::recipe::Recipe;
use crate::steps::tree::read_output;
use crate::steps::{Abandoned, Runner};
use crate::toolchain::{Kit, Toolchain};

/// Returns the guest kernel's command line. A panic or an oops resets the machine at once, and a
/// reset ends the VMM.
pub fn command_line() -> String {
    format!("console=ttyS0 quiet panic=-1 reboot=t rdinit={RUNNER}")
}

/// Every input of an image, read and checked. Making a plan runs nothing.
pub struct Plan {
    pub recipe: Recipe,
    pub toolchain: Toolchain,
    pub base: Base,
    pub tool: ToolPlan,
}

/// The part of an image's plan that depends on its platform.
pub enum Base {
    Linux(Box<Linux>),
    /// WebAssembly, with the pins that it adds to the toolchain.
    Wasi(Box<Toolchain>),
}

/// The kernel and `tool_runner`, which every Linux image has.
pub struct Linux {
    pub kernel: KernelPlan,
    pub runner: CargoBuild,
}

impl Plan {
    pub fn new(checkout: &Path, recipe: Recipe) -> Result<Self> {
        let toolchain = Kit::Toolchain.load(checkout)?;
        let compilers = Compilers::new(&toolchain, architecture_of(recipe.platform))?;
        if recipe.platform == Platform::WasiP1 {
            let wasi = Kit::Wasi.load(checkout)?;
            let compiler = WasiCompiler::new(&toolchain, &wasi)?;
            let tool = ToolPlan::new(&recipe, &compilers, &|packages| compiler.c_with(packages))?;
            return Ok(Self { recipe, toolchain, base: Base::Wasi(wasi.into()), tool });
        }
        let sources =
            runner::workspace(checkout)?.with("Cargo.lock", read_output(checkout, runner::LOCK)?);
        let runner = compilers.cargo("tool_runner", sources, ".")?;
        let source = toolchain.source("linux")?;
        let kernel = KernelPlan::new(checkout, &compilers.root, source, &recipe.capabilities)?;
        let tool = ToolPlan::new(&recipe, &compilers, &|packages| compilers.c_with(packages))?;
        Ok(Self { recipe, toolchain, base: Base::Linux(Linux { kernel, runner }.into()), tool })
    }

    pub fn linux(&self) -> Option<&Linux> {
        match &self.base {
            Base::Linux(linux) => Some(linux),
            Base::Wasi(_) => None,
        }
    }

    pub fn cargo_builds(&self) -> impl Iterator<Item = &CargoBuild> {
        self.linux().map(|linux| &linux.runner).into_iter().chain(&self.tool.cargo)
    }

    /// Returns the sources of the platform's toolchain, and then those of the tool.
    pub fn sources(&self) -> impl Iterator<Item = &PinnedSource> {
        let toolchain = match &self.base {
            Base::Linux(_) => &self.toolchain,
            Base::Wasi(wasi) => wasi,
        };
        toolchain.sources().iter().chain(&self.tool.inputs.sources)
    }

    /// Builds the image, and returns the bytes of `image.tar.zst`.
    pub fn build(&self, cache: &Cache) -> Result<Vec<u8>> {
        let (kernel, config, files) = match self.linux() {
            Some(linux) => {
                let (kernel, runner, tool) = self.compile(linux, cache)?;
                let mut files = files::declared(&self.recipe, &tool)?;
                files
                    .insert(RUNNER.into(), (RUNNER_MODE, read_output(&runner, "bin/tool_runner")?));
                (Some(kernel.image), Some(kernel.config), files)
            }
            None => {
                let tool = Runner::new(cache).output_of(&self.tool.step)?;
                (None, None, files::declared(&self.recipe, &tool)?)
            }
        };
        let members =
            [Some(self.manifest().to_json()), kernel, config, Some(initrd::pack(&files)?)];
        let members = MEMBERS
            .into_iter()
            .zip(&members)
            .filter_map(|(name, contents)| Some((name, contents.as_deref()?)));
        let pieces = sign::pieces(&Vec::from_iter(members))?;
        Ok(pieces.iter().map(|piece| compress(cache, piece)).collect::<Result<Vec<_>>>()?.concat())
    }

    /// Returns the kernel, and the output folders of `tool_runner` and of the tool. The kernel
    /// compiles beside the two programs, whose configure scripts leave processors idle.
    fn compile(&self, linux: &Linux, cache: &Cache) -> Result<(Kernel, PathBuf, PathBuf)> {
        let runner = Runner::new(cache);
        let (kernel, programs) = thread::scope(|scope| {
            let kernel =
                scope.spawn(|| linux.kernel.build(&runner).inspect_err(|_| runner.abandon()));
            let programs =
                || Ok((runner.output_of(&self.tool.step)?, runner.output_of(&linux.runner.step)?));
            let programs: Result<_> = programs().inspect_err(|_| runner.abandon());
            (kernel.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), programs)
        });
        match (kernel, programs) {
            (Ok(kernel), Ok((tool, runner))) => Ok((kernel, runner, tool)),
            (Err(error), _) if !error.is::<Abandoned>() => Err(error),
            (_, Err(error)) | (Err(error), _) => Err(error),
        }
    }

    fn manifest(&self) -> Manifest {
        let Recipe { platform, tool, capabilities, .. } = &self.recipe;
        let mut manifest =
            Manifest::new(ampoule_protocol::VERSION, *platform, tool.clone(), capabilities.clone());
        manifest.boot = self.linux().map(|_| Boot::new(BootMethod::PvhMpTable, command_line()));
        manifest
    }
}

/// Compresses one piece of an image, or a list of files. Large pieces are cached, since only they take long, and the
/// kernel's is the same for many images.
pub fn compress(cache: &Cache, piece: &[u8]) -> Result<Vec<u8>> {
    if piece.len() < 256 << 10 {
        return Ok(sign::compress(piece)?);
    }
    let key = Digest::of(format!("{:?} {}", sign::COMPRESSOR, Digest::of(piece)));
    let packed = cache.entry("frame", key, |out| {
        let task = Task::start("Packing", &format!("{} kB", piece.len() / 1000));
        fs::write(out.join("frame"), sign::compress(piece)?)
            .context("cannot write to the cache")?;
        task.finish("Packed");
        Ok(())
    })?;
    read_output(&packed, "frame")
}

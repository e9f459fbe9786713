//! Builds `image.tar.zst` from a recipe.

pub mod architecture;
pub mod compilers;
pub mod emulator;
pub mod files;
mod gateway_hooks;
pub mod initrd;
pub mod kernel;
pub mod linking;
mod listing;
pub mod prebuilt;
pub mod preparation_hooks;
pub mod runner;
pub mod tool;
pub mod wasi;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, thread};

use ampoule_admission::archive::{MEMBERS, ROOT_MEMBER};
use ampoule_admission::manifest::mcp::Listing;
use ampoule_admission::manifest::{Boot, BootMethod, Manifest, Platform, Syscall};
use ampoule_admission::{limits, sign};
use ampoule_base::{Architecture, Digest};
use anyhow::{Context, Result, ensure};

use self::architecture::{architecture_of, facts};
use self::compilers::{CargoBuild, Compilers};
use self::emulator::Emulator;
use self::initrd::{DATA_MODE, Files, RUNNER, RUNNER_MODE};
use self::kernel::{Kernel, KernelPlan};
use self::tool::ToolPlan;
use self::wasi::WasiCompiler;
use crate::cache::Cache;
use crate::pinned_source::PinnedSource;
use crate::printer::Task;
use crate::recipe::Recipe;
use crate::root_disk::{APP, RootDisk, RootInputs};
use crate::steps::tree::{Tree, read_output};
use crate::steps::{Abandoned, Runner, Step};
use crate::toolchain::{Kit, Toolchain};

/// Returns the guest kernel's command line. A panic or an oops resets the machine at once, and a
/// reset ends the VMM.
pub fn command_line(architecture: Architecture) -> Result<String> {
    Ok(format!("{} rdinit={RUNNER}", facts(architecture)?.kernel_words))
}

/// Every input of an image, read and checked. Making a plan runs nothing.
pub struct Plan {
    pub checkout: PathBuf,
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

/// The kernel and `tool_runner`, which every Linux image has, and what compiles them.
pub struct Linux {
    pub kernel: KernelPlan,
    pub runner: CargoBuild,
    pub compilers: Compilers,
    boot: Boot,
}

impl Plan {
    pub fn new(checkout: &Path, recipe: Recipe) -> Result<Self> {
        let toolchain = Kit::Toolchain.load(checkout)?;
        let architecture = architecture_of(recipe.platform);
        let compilers = Compilers::new(checkout, &toolchain, architecture)?;
        if recipe.platform == Platform::WasiP1 {
            let wasi = Kit::Wasi.load(checkout)?;
            let compiler = WasiCompiler::new(&toolchain, &wasi)?;
            let tool = ToolPlan::new(&recipe, &compilers, &|packages| compiler.c_with(packages))?;
            return Ok(Self {
                checkout: checkout.into(),
                recipe,
                toolchain,
                base: Base::Wasi(wasi.into()),
                tool,
            });
        }
        let sources =
            runner::workspace(checkout)?.with("Cargo.lock", read_output(checkout, runner::LOCK)?);
        let runner = compilers.cargo("tool_runner", sources, ".")?;
        let source = toolchain.source("linux")?;
        let kernel = KernelPlan::new(
            checkout,
            &compilers,
            source,
            &recipe.capabilities,
            recipe.has_root_disk,
        )?;
        let tool = ToolPlan::new(&recipe, &compilers, &|packages| compilers.c_with(packages))?;
        let mut boot = Boot::new(BootMethod::of(architecture), command_line(architecture)?);
        boot.root_disk = recipe.has_root_disk;
        Ok(Self {
            checkout: checkout.into(),
            recipe,
            toolchain,
            base: Base::Linux(Linux { kernel, runner, compilers, boot }.into()),
            tool,
        })
    }

    pub fn linux(&self) -> Option<&Linux> {
        match &self.base {
            Base::Linux(linux) => Some(linux),
            Base::Wasi(_) => None,
        }
    }

    /// Returns the last steps of the build. Every other step is below one of them.
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        let linux = self.linux().into_iter();
        let base = linux.flat_map(|linux| [&linux.kernel.list_files, &linux.runner.step]);
        base.chain(&self.tool.step).chain(&self.tool.time_zones)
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

    /// Returns the emulator that runs the programs of the root disk, if the build needs one.
    pub fn emulator(&self) -> Result<Option<Emulator>> {
        Emulator::for_recipe(&self.checkout, &self.recipe)
    }

    /// Builds the image, and returns the bytes of `image.tar.zst`.
    pub fn build(&self, cache: &Cache) -> Result<Vec<u8>> {
        self.build_with(cache, self.listing(cache)?.as_ref())
    }

    /// Asks the tool what it offers, if it is an MCP server.
    pub fn listing(&self, cache: &Cache) -> Result<Option<Listing>> {
        if self.recipe.mcp.is_none() {
            return Ok(None);
        }
        let mut draft = self.manifest(None);
        // A list that Python makes from a set would otherwise have another order each time.
        draft.tool.environment.entry("PYTHONHASHSEED".into()).or_insert("0".into());
        listing::of(cache, &self.pack(cache, &draft)?).map(Some)
    }

    /// Builds the image, with a [`Self::listing`] that is known already.
    pub fn build_with(&self, cache: &Cache, listing: Option<&Listing>) -> Result<Vec<u8>> {
        self.pack(cache, &self.manifest(listing))
    }

    fn pack(&self, cache: &Cache, manifest: &Manifest) -> Result<Vec<u8>> {
        let mut members = vec![(MEMBERS[0], manifest.to_json())];
        let mut files = Files::new();
        if let Some(linux) = self.linux() {
            let (kernel, runner) = self.compile(linux, cache)?;
            members.extend([(MEMBERS[1], kernel.image), (MEMBERS[2], kernel.config)]);
            files.insert(RUNNER.into(), (RUNNER_MODE, read_output(&runner, "bin/tool_runner")?));
        }
        let root = self.root_disk(cache)?;
        if root.is_none() {
            files.extend(self.tool_files(cache)?);
        }
        members.push((MEMBERS[3], initrd::pack(&files)?));
        members
            .extend(root.as_ref().map(RootDisk::read).transpose()?.map(|disk| (ROOT_MEMBER, disk)));

        let pieces = sign::pieces(&Vec::from_iter(
            members.iter().map(|(name, contents)| (*name, &contents[..])),
        ))?;
        drop(members);
        // Each member is a header and its contents, and the archive's end is the last piece.
        let root_piece = root.map(|_| pieces.len() - 2);
        let mut image = Vec::new();
        for (index, piece) in pieces.into_iter().enumerate() {
            image.extend(if Some(index) == root_piece {
                sign::compress_lightly(&piece)?
            } else {
                compress(cache, &piece)?
            });
        }
        ensure!(
            image.len() as u64 <= limits::IMAGE.bytes(),
            "the image is over the limit of {}",
            limits::IMAGE
        );
        Ok(image)
    }

    /// Builds the root disk, if the image has one.
    pub fn root_disk(&self, cache: &Cache) -> Result<Option<RootDisk>> {
        self.recipe.has_root_disk.then(|| self.root_inputs(cache)?.build()).transpose()
    }

    pub fn root_inputs<'a>(&'a self, cache: &'a Cache) -> Result<RootInputs<'a>> {
        let Self { checkout, recipe, tool, .. } = self;
        Ok(RootInputs { cache, checkout, recipe, lock: &tool.lock, files: self.tool_files(cache)? })
    }

    /// Returns the files that the recipe declares, that its grants add, and that are beside it.
    fn tool_files(&self, cache: &Cache) -> Result<Files> {
        let runner = Runner::new(cache);
        let time_zones =
            self.tool.time_zones.as_ref().map(|step| runner.output_of(step)).transpose()?;
        let mut files = files::granted(&self.recipe, time_zones.as_deref())?;
        files.extend(below_app(&self.tool.own_files));
        files.extend(self.has_gateway_hooks().then(gateway_hooks::files).unwrap_or_default());
        files.extend(self.recipe.preparation_hook().map(preparation_hooks::file));
        if let Some(step) = &self.tool.step {
            let alternatives = match &self.tool.inputs.prebuilt[..] {
                [] => BTreeMap::new(),
                pins => prebuilt::alternatives(cache, pins)?,
            };
            files.extend(files::declared(&self.recipe, &runner.output_of(step)?, &alternatives)?);
        }
        Ok(files)
    }

    /// Returns the kernel and the output folder of `tool_runner`, and also builds the tool. The
    /// kernel compiles beside the two programs, whose configure scripts leave processors idle.
    fn compile(&self, linux: &Linux, cache: &Cache) -> Result<(Kernel, PathBuf)> {
        let runner = Runner::new(cache);
        let (kernel, programs) = thread::scope(|scope| {
            let kernel =
                scope.spawn(|| linux.kernel.build(&runner).inspect_err(|_| runner.abandon()));
            let programs = || {
                self.tool.step.as_ref().map(|step| runner.output_of(step)).transpose()?;
                runner.output_of(&linux.runner.step)
            };
            let programs = programs().inspect_err(|_| runner.abandon());
            (kernel.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), programs)
        });
        match (kernel, programs) {
            (Ok(kernel), Ok(runner)) => Ok((kernel, runner)),
            (Err(error), _) if !error.is::<Abandoned>() => Err(error),
            (_, Err(error)) | (Err(error), _) => Err(error),
        }
    }

    /// Returns whether the image is that of an MCP server which may have an interpreter and a network.
    fn has_gateway_hooks(&self) -> bool {
        let Recipe { mcp, capabilities, build, .. } = &self.recipe;
        mcp.is_some() && !capabilities.egress.is_empty() && build.method.takes_every_file()
    }

    fn manifest(&self, listing: Option<&Listing>) -> Manifest {
        let Recipe { platform, tool, capabilities, .. } = &self.recipe;
        let mut manifest =
            Manifest::new(ampoule_protocol::VERSION, *platform, tool.clone(), capabilities.clone());
        manifest.boot = self.linux().map(|linux| linux.boot.clone());
        manifest.start = self.recipe.start.clone();
        manifest.mcp = self.recipe.mcp.clone();
        manifest
            .mcp
            .iter_mut()
            .zip(listing)
            .for_each(|(server, listing)| server.listing = listing.clone());
        if self.has_gateway_hooks() {
            gateway_hooks::add_to_environment(&mut manifest.tool.environment);
        }
        let preparation = self.recipe.preparation.as_ref();
        manifest.preparation = preparation.map(|own| preparation_hooks::complete(own, &manifest));
        // The kernel makes this call for a thread that was stopped in its sleep, as a prepared one is.
        manifest
            .capabilities
            .syscalls
            .extend(preparation.and("restart_syscall".parse::<Syscall>().ok()));
        manifest
    }
}

fn below_app(files: &Tree) -> impl Iterator<Item = (String, (u32, Vec<u8>))> {
    files.files().map(|(path, contents)| (format!("{APP}/{path}"), (DATA_MODE, contents.into())))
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

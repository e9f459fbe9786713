//! Compiles each image's module once.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, LazyLock, Mutex};

use ampoule_admission::{VerifiedImage, initrd};
use ampoule_base::error::Escaped;
use ampoule_base::{Digest, Size, lock};
use wasmtime::{Config, Engine, InstancePre, Module, WasmFeatures};

use crate::WasmError;
use crate::tree::Tree;
use crate::wasi::{self, Process};

/// The size of a module's own call stack.
pub(crate) const MODULE_STACK: Size = Size::mib(8);

static ENGINE: LazyLock<Result<Engine, String>> = LazyLock::new(|| {
    let mut config = Config::new();
    config.epoch_interruption(true).max_wasm_stack(MODULE_STACK.bytes() as usize);
    config.async_stack_size(2 * MODULE_STACK.bytes() as usize);
    // The audit allows no other feature, and each would be more compiler to attack.
    config.wasm_features(WasmFeatures::all().difference(WasmFeatures::WASM2), false);
    config.wasm_backtrace_max_frames(None).generate_address_map(false);
    Engine::new(&config).map_err(|error| error.to_string())
});

/// Keeps one image's compiled code between processes.
///
/// # Safety
///
/// The bytes are run as native code. [`Self::find`] must return only bytes that were given to
/// [`Self::add`] for the same image, and nobody else may be able to change them.
#[allow(unsafe_code)]
pub unsafe trait CodeCache {
    /// Returns the code that was added under `compiler`, if any.
    fn find(&self, compiler: u64) -> Option<Box<dyn AsRef<[u8]>>>;

    /// Keeps `code`. `compiler` differs with Wasmtime's version, its settings and the processor.
    fn add(&self, compiler: u64, code: &[u8]);
}

/// Where a module's compiled code came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum CodeSource {
    /// It was compiled by this load.
    Compiled,
    /// It was in memory already, or in the [`CodeCache`].
    Reused,
}

/// An image's compiled module and its files. Every call starts from these, and none can change
/// them.
#[derive(Clone)]
pub struct LoadedModule(pub(crate) Arc<ModuleAndRoot>);

pub(crate) struct ModuleAndRoot {
    pub linked: InstancePre<Process>,
    pub root: Tree,
}

/// The place for one image's module. Whoever holds its lock is compiling, and others who want the
/// same image wait.
type Slot = Arc<Mutex<Option<LoadedModule>>>;

/// The modules that this process has loaded most recently.
pub struct Modules {
    capacity: usize,
    /// Each image's slot by its measurement, with the most recently used first.
    slots: Mutex<VecDeque<(Digest, Slot)>>,
}

impl LoadedModule {
    pub(crate) fn engine(&self) -> &Engine {
        self.0.linked.module().engine()
    }
}

impl Modules {
    /// Makes an empty set that keeps at most `capacity` modules in memory.
    pub fn new(capacity: usize) -> Self {
        Self { capacity, slots: Mutex::default() }
    }

    /// Returns `image`'s module: from memory, else from `cache`, and else by compiling it.
    #[tracing::instrument(name = "load_module", skip_all)]
    pub fn load(
        &self,
        image: &VerifiedImage,
        cache: Option<&dyn CodeCache>,
    ) -> Result<(LoadedModule, CodeSource), WasmError> {
        let slot = self.slot(image.measurement());
        let mut slot = lock(&slot);
        if let Some(module) = &*slot {
            return Ok((module.clone(), CodeSource::Reused));
        }
        let (module, source) = prepare(image, cache)?;
        Ok((slot.insert(module).clone(), source))
    }

    fn slot(&self, measurement: Digest) -> Slot {
        let mut slots = lock(&self.slots);
        let index = slots.iter().position(|(known, _)| *known == measurement);
        let slot =
            index.and_then(|index| slots.remove(index)).map(|(_, slot)| slot).unwrap_or_default();
        slots.push_front((measurement, slot.clone()));
        slots.truncate(self.capacity);
        slot
    }
}

fn prepare(
    image: &VerifiedImage,
    cache: Option<&dyn CodeCache>,
) -> Result<(LoadedModule, CodeSource), WasmError> {
    let engine =
        ENGINE.as_ref().map_err(|reason| WasmError::Unsupported { reason: reason.clone() })?;
    let entries = initrd::entries(&image.initrd().to_vec()?)?;
    let path = &image.manifest().tool.program;
    let unusable = |cause: wasmtime::Error| WasmError::UnusableProgram {
        path: path.clone(),
        source: Escaped::new(cause.into_boxed_dyn_error()),
    };

    let (module, source) = match cache.and_then(|cache| from_cache(engine, cache)) {
        Some(module) => (module, CodeSource::Reused),
        None => {
            let program = entries.iter().find(|entry| entry.path == *path);
            let program =
                program.ok_or_else(|| WasmError::MissingProgram { path: path.clone() })?;
            let module = compile(engine, &program.contents).map_err(unusable)?;
            if let Some(cache) = cache {
                cache.add(fingerprint(engine), &module.serialize().map_err(unusable)?);
            }
            (module, CodeSource::Compiled)
        }
    };
    let linked = wasi::linker(engine)
        .and_then(|linker| linker.instantiate_pre(&module))
        .map_err(unusable)?;
    let root = Tree::from_image(entries)?;
    Ok((LoadedModule(Arc::new(ModuleAndRoot { linked, root })), source))
}

#[tracing::instrument(name = "compile_module", skip_all)]
fn compile(engine: &Engine, program: &[u8]) -> wasmtime::Result<Module> {
    panic::catch_unwind(AssertUnwindSafe(|| Module::from_binary(engine, program)))
        .unwrap_or_else(|_| Err(wasmtime::Error::msg("the compiler panicked")))
}

/// Returns the number that identifies this compiler in a [`CodeCache`].
///
/// Wasmtime checks its version, its settings and the processor again on loading, so this number
/// only has to keep their files apart.
fn fingerprint(engine: &Engine) -> u64 {
    let mut hasher = DefaultHasher::new();
    engine.precompile_compatibility_hash().hash(&mut hasher);
    hasher.finish()
}

#[allow(unsafe_code)]
fn from_cache(engine: &Engine, cache: &dyn CodeCache) -> Option<Module> {
    let code = cache.find(fingerprint(engine))?;
    // SAFETY: the bytes must be what `Module::serialize` wrote, which `CodeCache` promises.
    unsafe { Module::deserialize(engine, &*code) }.ok()
}

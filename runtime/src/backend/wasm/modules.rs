//! Compiles each image's module once.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, LazyLock, Mutex};

use ampoule_attestations::text::excerpt;
use ampoule_attestations::{Digest, VerifiedImage};
use wasmtime::{Config, Engine, InstancePre, Module, WasmFeatures};

use super::tree::Tree;
use super::wasi::{self, Process};
use crate::snapshot::{Authentic, Derivation};
use crate::{Boot, RunError, Snapshots, initrd, limits, lock};

static ENGINE: LazyLock<Result<Engine, String>> = LazyLock::new(|| {
    let mut config = Config::new();
    config.epoch_interruption(true).max_wasm_stack(limits::WASM_STACK.bytes() as usize);
    config.async_stack_size(2 * limits::WASM_STACK.bytes() as usize);
    // What the audit does not allow is only more compiler to attack.
    config.wasm_features(WasmFeatures::all().difference(WasmFeatures::WASM2), false);
    config.wasm_backtrace_max_frames(None).generate_address_map(false);
    Engine::new(&config).map_err(|error| format!("Wasmtime cannot run here: {error}"))
});

/// What every call on one image starts from. No call can change it.
pub(super) struct Program {
    pub module: InstancePre<Process>,
    pub root: Tree,
}

/// Whoever holds its lock is compiling, and others who want the same image wait.
type Slot = Arc<Mutex<Option<Arc<Program>>>>;

/// By measurement, the most recently used first.
#[derive(Default)]
pub(crate) struct Modules(Mutex<VecDeque<(Digest, Slot)>>);

impl Modules {
    pub(super) fn load(
        &self,
        image: &VerifiedImage,
        snapshots: Option<&Snapshots>,
        notify: &dyn Fn(&str),
    ) -> Result<(Arc<Program>, Boot), RunError> {
        let slot = self.slot(image.measurement());
        let mut slot = lock(&slot);
        if let Some(program) = &*slot {
            return Ok((program.clone(), snapshots.map_or(Boot::Cold, |_| Boot::Snapshot)));
        }
        let (program, boot) = prepare(image, snapshots, notify)?;
        Ok((slot.insert(Arc::new(program)).clone(), boot))
    }

    fn slot(&self, measurement: Digest) -> Slot {
        let mut slots = lock(&self.0);
        let index = slots.iter().position(|(it, _)| *it == measurement);
        let slot = index.and_then(|index| slots.remove(index)).map(|it| it.1).unwrap_or_default();
        slots.push_front((measurement, slot.clone()));
        slots.truncate(limits::SNAPSHOTS_LOADED);
        slot
    }
}

fn prepare(
    image: &VerifiedImage,
    snapshots: Option<&Snapshots>,
    notify: &dyn Fn(&str),
) -> Result<(Program, Boot), RunError> {
    let engine = ENGINE.as_ref().map_err(|cause| RunError::Unavailable(cause.clone()))?;
    let (entries, path) =
        (initrd::entries(&image.initrd().to_vec()?)?, &image.manifest().tool.program);
    let unusable = |cause: wasmtime::Error| {
        RunError::Boot(format!("{} is unusable: {}", excerpt(path), excerpt(format!("{cause:#}"))))
    };
    let compile = || {
        let source = entries.iter().find(|entry| entry.path == *path);
        let source =
            source.ok_or_else(|| RunError::Boot(format!("it has no {}", excerpt(path))))?;
        let compiled =
            panic::catch_unwind(AssertUnwindSafe(|| Module::from_binary(engine, &source.contents)));
        compiled
            .unwrap_or_else(|_| Err(wasmtime::Error::msg("the compiler panicked")))
            .map_err(unusable)
    };

    let derivation = Derivation::code(image, fingerprint(engine));
    let cached = snapshots
        .and_then(|it| it.find_derived(derivation))
        .and_then(|it| deserialize(engine, &it));
    let (module, boot) = match (cached, snapshots) {
        (Some(module), _) => (module, Boot::Snapshot),
        (None, None) => (compile()?, Boot::Cold),
        (None, Some(snapshots)) => {
            let module = compile()?;
            snapshots.add_derived(derivation, &module.serialize().map_err(unusable)?, notify);
            (module, Boot::NewSnapshot)
        }
    };
    let module =
        wasi::linker(engine).and_then(|it| it.instantiate_pre(&module)).map_err(unusable)?;
    Ok((Program { module, root: Tree::of_image(entries).map_err(RunError::Boot)? }, boot))
}

/// Differs with Wasmtime's version, its settings and the processor. Wasmtime checks those again on
/// loading, so this need only keep their files apart.
fn fingerprint(engine: &Engine) -> u64 {
    let mut hasher = DefaultHasher::new();
    engine.precompile_compatibility_hash().hash(&mut hasher);
    hasher.finish()
}

#[allow(unsafe_code)]
fn deserialize(engine: &Engine, code: &Authentic) -> Option<Module> {
    // SAFETY: the bytes must be what `Module::serialize` wrote. The host's key vouches that they
    // are, and they are in this process's own memory, so nobody has changed them since.
    unsafe { Module::deserialize(engine, code.bytes()) }.ok()
}

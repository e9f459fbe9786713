//! WebAssembly, in Wasmtime inside this process.

use ampoule_admission::manifest::{Isolation, Platform};

use super::Accel;
use super::description::Description;

pub(super) const DESCRIPTION: Description = Description {
    name: "wasm",
    title: "WebAssembly",
    isolation: Isolation::Wasm,
    accels: &[Accel::None],
    runs: |platform| platform == Platform::WasiP1,
    oldest_protocol: 1,
    has_shares: false,
    is_optional: false,
    locate: None,
    sidecars: |_| Vec::new(),
    weakness: Some("it runs inside this process and in no jail, so Wasmtime is its only wall"),
    create: implementation::create,
};

#[cfg(feature = "wasm")]
mod implementation {
    use std::os::unix::net::UnixStream;

    use ampoule_admission::VerifiedImage;
    use ampoule_wasm::{CodeCache, CodeSource, Instance, InstanceLimits, Modules, WasmError};

    use super::super::traits::{Backend, Boot, BootRequest, Resources, Sandbox};
    use crate::error::{BootError, RunError, SandboxFailure, Unavailable};
    use crate::snapshot::Derivation;
    use crate::{Snapshots, limits};

    pub fn create() -> Box<dyn Backend> {
        Box::new(Modules::new(limits::SNAPSHOTS_LOADED))
    }

    impl Backend for Modules {
        fn start(
            &self,
            request: &BootRequest<'_>,
            resources: &Resources<'_>,
        ) -> Result<(Box<dyn Sandbox>, Boot), RunError> {
            let image = request.image;
            let cache = resources.snapshots.map(|snapshots| SnapshotCache {
                snapshots,
                image,
                notify: resources.notify,
            });
            let loaded = self.load(image, cache.as_ref().map(|cache| cache as _));
            let (module, source) = loaded.map_err(|error| match error {
                WasmError::Unsupported { .. } => Unavailable::Backend(error.into()).into(),
                WasmError::Io(error) => RunError::Io(error),
                _ => BootError::Backend(error.into()).into(),
            })?;
            let boot = match (cache, source) {
                (None, _) => Boot::Cold,
                (Some(_), CodeSource::Compiled) => Boot::NewSnapshot,
                (Some(_), _) => Boot::Snapshot,
            };
            request.cancellation.check()?;
            let output_bytes = limits::output_room(request.limits.output);
            let limits = InstanceLimits::new(request.limits, output_bytes, limits::PATH_BYTES);
            Ok((Box::new(Instance::start(module, image.manifest().tool.clone(), limits)?), boot))
        }
    }

    impl Sandbox for Instance {
        fn channel(&self) -> &UnixStream {
            Instance::channel(self)
        }

        fn is_alive(&self) -> bool {
            Instance::is_alive(self)
        }

        fn kill_without_waiting(&self) {
            Instance::kill_without_waiting(self);
        }

        fn explain_failure(&mut self) -> SandboxFailure {
            SandboxFailure::ThreadPanicked
        }
    }

    /// Keeps one image's compiled code where snapshots are kept.
    struct SnapshotCache<'a> {
        snapshots: &'a Snapshots,
        image: &'a VerifiedImage,
        notify: &'a dyn Fn(&str),
    }

    impl SnapshotCache<'_> {
        fn derivation(&self, compiler: u64) -> Derivation {
            Derivation::new(&format!("code {compiler}"), self.image, limits::DERIVED_FILE)
        }
    }

    #[allow(unsafe_code)]
    // SAFETY: `find_derived` returns only bytes that the host's key vouches for under this image
    // and this compiler. They are in this process's own memory, where nobody can change them.
    unsafe impl CodeCache for SnapshotCache<'_> {
        fn find(&self, compiler: u64) -> Option<Box<dyn AsRef<[u8]>>> {
            Some(Box::new(self.snapshots.find_derived(self.derivation(compiler))?))
        }

        fn add(&self, compiler: u64, code: &[u8]) {
            self.snapshots.add_derived(self.derivation(compiler), code, self.notify);
        }
    }
}

#[cfg(not(feature = "wasm"))]
mod implementation {
    use super::super::traits::{Backend, Boot, BootRequest, Resources, Sandbox};
    use crate::error::{RunError, Unavailable};

    /// Takes the back end's place in a build without the `wasm` feature.
    struct DisabledBackend;

    pub fn create() -> Box<dyn Backend> {
        Box::new(DisabledBackend)
    }

    impl Backend for DisabledBackend {
        fn start(
            &self,
            _: &BootRequest<'_>,
            _: &Resources<'_>,
        ) -> Result<(Box<dyn Sandbox>, Boot), RunError> {
            Err(Unavailable::Feature { name: "wasm" }.into())
        }
    }
}

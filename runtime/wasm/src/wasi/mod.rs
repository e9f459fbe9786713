//! WASI preview 1, over a [`Tree`] and the call's streams.
//!
//! `wasmtime-wasi` offers a module real folders, with no limit on what it writes there. This offers
//! it nothing of the host's at all.

mod descriptors;
mod environment;
mod memory;
mod paths;
mod transfer;

use std::collections::BTreeMap;
use std::time::Instant;

use ampoule_admission::manifest::Tool;
use ampoule_protocol::Bytes;
use wasip1::{ERRNO_INVAL, ERRNO_NOTSOCK, ERRNO_NOTSUP};
use wasmtime::{Caller, Engine, Linker, ResourceLimiter};

use self::descriptors::Descriptor;
use self::memory::Memory;
use crate::fault::{Fault, Stop};
use crate::streams::Streams;
use crate::tree::Tree;

const MODULE: &str = "wasi_snapshot_preview1";

/// The state of one instance: its files, memory, streams, arguments and environment.
pub(crate) struct Process {
    pub tree: Tree,
    pub memory: Option<wasmtime::Memory>,
    pub streams: Streams,
    descriptors: BTreeMap<u32, Descriptor>,
    arguments: Vec<Vec<u8>>,
    environment: Vec<Vec<u8>>,
    started: Instant,
}

type WasiResult = Result<(), Fault>;

/// One call from the module, with a view of its memory.
struct Wasi<'a> {
    memory: Memory<'a>,
    process: &'a mut Process,
}

impl Process {
    pub fn new(tool: &Tool, arguments: Vec<Bytes>, mut tree: Tree, streams: Streams) -> Self {
        let name = tool.program.rsplit('/').next().unwrap_or_default().into();
        let environment =
            tool.environment.iter().map(|(name, value)| format!("{name}={value}").into());
        Self {
            descriptors: descriptors::standard(&mut tree),
            arguments: [name]
                .into_iter()
                .chain(arguments.into_iter().map(Bytes::into_vec))
                .collect(),
            environment: environment.collect(),
            tree,
            streams,
            memory: None,
            started: Instant::now(),
        }
    }

    /// Decides whether a memory or a table may grow to `wanted` elements of `unit` bytes.
    ///
    /// Past the module's own maximum, the module is told so. Past the call's limit it is ended, as
    /// a kernel's out-of-memory killer would end it.
    fn grow(
        &mut self,
        current: usize,
        wanted: usize,
        maximum: Option<usize>,
        unit: usize,
    ) -> wasmtime::Result<bool> {
        if maximum.is_some_and(|maximum| wanted > maximum) {
            return Ok(false);
        }
        self.tree.claim_memory(wanted.saturating_sub(current).saturating_mul(unit) as u64)?;
        Ok(true)
    }
}

impl ResourceLimiter for Process {
    fn memory_growing(
        &mut self,
        current: usize,
        wanted: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.grow(current, wanted, maximum, 1)
    }

    fn table_growing(
        &mut self,
        current: usize,
        wanted: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.grow(current, wanted, maximum, size_of::<usize>())
    }
}

/// Lists each function that [`Wasi`] implements, for the linker and for the fuzzer.
macro_rules! functions {
    ($($name:ident($($argument:ident: $type:ty),*);)+) => {
        fn link_functions(linker: &mut Linker<Process>) -> wasmtime::Result<()> {
            $(linker.func_wrap(MODULE, stringify!($name), |caller: Caller<'_, Process>, $($argument: $type),*| {
                enter(caller, |wasi| wasi.$name($($argument),*))
            })?;)+
            Ok(())
        }

        /// Every function, for the fuzzer. Each takes its arguments from the closure that it is
        /// given.
        pub(crate) const FUNCTIONS: &[DirectCall] = &[$(|process, memory, next| {
            Wasi { memory: Memory(memory), process }.$name($({ let $argument: $type = next() as _; $argument }),*)
        }),+];
    };
}

type DirectCall = fn(&mut Process, &mut [u8], &mut dyn FnMut() -> u64) -> WasiResult;

functions! {
    args_get(pointers: u32, text: u32);
    args_sizes_get(count: u32, size: u32);
    environ_get(pointers: u32, text: u32);
    environ_sizes_get(count: u32, size: u32);
    clock_res_get(clock: u32, result: u32);
    clock_time_get(clock: u32, precision: u64, result: u32);
    poll_oneoff(subscriptions: u32, events: u32, count: u32, result: u32);
    random_get(buffer: u32, length: u32);
    fd_allocate(fd: u32, offset: u64, length: u64);
    fd_close(fd: u32);
    fd_datasync(fd: u32);
    fd_fdstat_get(fd: u32, result: u32);
    fd_fdstat_set_flags(fd: u32, flags: u32);
    fd_filestat_get(fd: u32, result: u32);
    fd_filestat_set_size(fd: u32, size: u64);
    fd_filestat_set_times(fd: u32, accessed: u64, modified: u64, flags: u32);
    fd_pread(fd: u32, vectors: u32, count: u32, offset: u64, result: u32);
    fd_prestat_dir_name(fd: u32, buffer: u32, length: u32);
    fd_prestat_get(fd: u32, result: u32);
    fd_pwrite(fd: u32, vectors: u32, count: u32, offset: u64, result: u32);
    fd_read(fd: u32, vectors: u32, count: u32, result: u32);
    fd_readdir(fd: u32, buffer: u32, length: u32, cookie: u64, result: u32);
    fd_renumber(from: u32, to: u32);
    fd_seek(fd: u32, offset: i64, whence: u32, result: u32);
    fd_sync(fd: u32);
    fd_tell(fd: u32, result: u32);
    fd_write(fd: u32, vectors: u32, count: u32, result: u32);
    path_create_directory(fd: u32, path: u32, length: u32);
    path_filestat_get(fd: u32, lookup: u32, path: u32, length: u32, result: u32);
    path_filestat_set_times(fd: u32, lookup: u32, path: u32, length: u32, accessed: u64, modified: u64, flags: u32);
    path_open(fd: u32, lookup: u32, path: u32, length: u32, how: u32, rights: u64, inherited: u64, flags: u32, result: u32);
    path_readlink(fd: u32, path: u32, length: u32, buffer: u32, room: u32, result: u32);
    path_remove_directory(fd: u32, path: u32, length: u32);
    path_rename(fd: u32, path: u32, length: u32, new_fd: u32, new_path: u32, new_length: u32);
    path_unlink_file(fd: u32, path: u32, length: u32);
}

pub(crate) fn linker(engine: &Engine) -> wasmtime::Result<Linker<Process>> {
    let mut linker = Linker::new(engine);
    macro_rules! always {
        ($($name:ident($($type:ty),*) => $answer:expr;)+) => {$(
            linker.func_wrap(MODULE, stringify!($name), |$(_: $type),*| u32::from($answer.raw()))?;
        )+};
    }
    link_functions(&mut linker)?;
    always! {
        fd_advise(u32, u64, u64, u32) => wasip1::ERRNO_SUCCESS;
        sched_yield() => wasip1::ERRNO_SUCCESS;
        fd_fdstat_set_rights(u32, u64, u64) => ERRNO_NOTSUP;
        path_link(u32, u32, u32, u32, u32, u32, u32) => ERRNO_NOTSUP;
        path_symlink(u32, u32, u32, u32, u32) => ERRNO_NOTSUP;
        proc_raise(u32) => ERRNO_INVAL;
        sock_accept(u32, u32, u32) => ERRNO_NOTSOCK;
        sock_recv(u32, u32, u32, u32, u32, u32) => ERRNO_NOTSOCK;
        sock_send(u32, u32, u32, u32, u32) => ERRNO_NOTSOCK;
        sock_shutdown(u32, u32) => ERRNO_NOTSOCK;
    }
    linker.func_wrap(MODULE, "proc_exit", |status: u32| -> wasmtime::Result<()> {
        Err(Stop::Exit(status as u8).into())
    })?;
    Ok(linker)
}

/// Runs one WASI function for the module, and turns its result into an error number or a stop.
fn enter(
    mut caller: Caller<'_, Process>,
    function: impl FnOnce(&mut Wasi<'_>) -> WasiResult,
) -> wasmtime::Result<u32> {
    // Wasmtime looks at the epoch only in loops and on entering a function of the module's own.
    caller.data().streams.check()?;
    let memory =
        caller.data().memory.ok_or_else(|| wasmtime::Error::msg("it exports no memory"))?;
    let (bytes, process) = memory.data_and_store_mut(&mut caller);
    match function(&mut Wasi { memory: Memory(bytes), process }) {
        Ok(()) => Ok(0),
        Err(Fault::Error(error)) => Ok(error.raw().into()),
        Err(Fault::Stop(stop)) => Err(stop.into()),
    }
}

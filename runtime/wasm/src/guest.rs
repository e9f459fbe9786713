//! Serves the guest's side of one call, as `tool_runner` does in a microVM.

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::{io, panic};

use ampoule_admission::manifest::{Limits, Tool};
use ampoule_protocol::{Exit, Frame, FromGuest, FromHost, MAX_CHUNK, Start, Summary};
use wasmtime::{Store, Trap, UpdateDeadline};

use crate::fault::Stop;
use crate::modules::LoadedModule;
use crate::streams::Streams;
use crate::tree::{Area, Tree};
use crate::wasi::Process;

/// The limits on what one instance may use.
#[derive(Debug, Clone, Copy)]
pub struct InstanceLimits {
    memory_bytes: u64,
    tmp_bytes: u64,
    output_bytes: u64,
    path_bytes: usize,
}

impl InstanceLimits {
    /// Takes the memory and `/tmp` from a call's `limits`. `/output` holds `output_bytes`, and is
    /// not searched below a path that is longer than `path_bytes`.
    pub fn new(limits: &Limits, output_bytes: u64, path_bytes: usize) -> Self {
        Self {
            memory_bytes: limits.memory.bytes(),
            tmp_bytes: limits.tmp.bytes(),
            output_bytes,
            path_bytes,
        }
    }
}

pub(crate) struct Guest {
    pub module: LoadedModule,
    pub tool: Tool,
    pub limits: InstanceLimits,
    pub channel: Arc<UnixStream>,
    pub is_killed: Arc<AtomicBool>,
}

impl Guest {
    pub fn serve(self) {
        if let Ok(Err(error)) = panic::catch_unwind(AssertUnwindSafe(|| self.call())) {
            let _ = self.send(FromGuest::Failed(error.to_string()));
        }
        let _ = self.channel.shutdown(Shutdown::Write);
    }

    fn call(&self) -> io::Result<()> {
        let mut tree = self.module.0.root.clone();
        tree.limit_memory(self.limits.memory_bytes);
        tree.limit(Area::Tmp, self.limits.tmp_bytes);
        tree.limit(Area::Output, self.limits.output_bytes);
        let mut tool = self.tool.clone();
        let start = self.receive_input(&mut tree, &mut tool)?;

        let process = Process::new(
            &tool,
            start.arguments,
            tree,
            Streams::new(self.channel.clone(), self.is_killed.clone()),
        );
        let mut store = Store::new(self.module.engine(), process);
        let exit = self.run(&mut store)?;
        let tree = &store.data().tree;
        self.send(FromGuest::Ended(Summary {
            exit,
            killed_stragglers: false,
            tmp_full: tree.is_full(Area::Tmp),
            output_full: tree.is_full(Area::Output),
            unsent_files: self.send_outputs(tree, start.send_output_files)?,
        }))
    }

    /// Applies the frames before `Start` to the files in `tree` and to the environment of `tool`.
    fn receive_input(&self, tree: &mut Tree, tool: &mut Tool) -> io::Result<Start> {
        let mut file = None;
        loop {
            match (FromHost::read_from(&mut &*self.channel)?, file) {
                (FromHost::LimitOutput(bytes), _) => tree.limit(Area::Output, bytes),
                (FromHost::Variables(entries), _) => {
                    for entry in entries {
                        let entry = String::from_utf8_lossy(&entry);
                        let (name, value) = entry.split_once('=').unwrap_or_default();
                        tool.environment.insert(name.into(), value.into());
                    }
                }
                (FromHost::InputDirectory(path), _) => tree.add_input_folder(&path)?,
                (FromHost::InputFile(path), _) => file = Some(tree.add_input_file(&path)?),
                (FromHost::FileData(data), Some(file)) => tree.append_input(file, &data)?,
                (FromHost::Start(start), _) => return Ok(start),
                _ => return Err(io::Error::other("WebAssembly has no network and no shares")),
            }
        }
    }

    fn run(&self, store: &mut Store<Process>) -> io::Result<Exit> {
        store.limiter(|process| process);
        // All instances share the epoch, so a new one may be meant for another.
        store.epoch_deadline_callback(|store| {
            store.data().streams.check()?;
            Ok(UpdateDeadline::Continue(1))
        });
        store.set_epoch_deadline(0);

        let ran = self.module.0.linked.instantiate(&mut *store).and_then(|instance| {
            store.data_mut().memory = instance.get_memory(&mut *store, "memory");
            instance.get_typed_func::<(), ()>(&mut *store, "_start")?.call(store, ())
        });
        let Err(error) = ran else { return Ok(Exit::Status(0)) };
        match (error.downcast_ref(), error.downcast_ref()) {
            (Some(Stop::Exit(status)), _) => Ok(Exit::Status(*status)),
            (Some(Stop::OutOfMemory), _) => Ok(Exit::OutOfMemory),
            (_, Some(trap)) => Ok(Exit::Signal(signal_for(*trap) as u8)),
            _ => Err(io::Error::other(format!("{error:#}"))),
        }
    }

    /// Sends the files in `/output` if they are `wanted`, and returns how many stayed behind.
    fn send_outputs(&self, tree: &Tree, wanted: bool) -> io::Result<u32> {
        let files = tree.outputs(self.limits.path_bytes);
        if !wanted {
            return Ok(files.len() as u32);
        }
        for (path, contents) in files {
            // A file with no contents claims the largest size. The host then ends the call at its
            // limit, as it would for a microVM.
            let size = contents.map_or(u64::MAX, |contents| contents.length());
            self.send(FromGuest::OutputFile { path: path.into(), size })?;
            let Some(contents) = contents else { break };
            for at in (0..contents.length()).step_by(MAX_CHUNK) {
                let mut chunk = vec![0; MAX_CHUNK.min((contents.length() - at) as usize)];
                contents.read(at, &mut chunk);
                self.send(FromGuest::FileData(chunk.into()))?;
            }
        }
        Ok(0)
    }

    fn send(&self, frame: FromGuest) -> io::Result<()> {
        frame.write_to(&mut &*self.channel)
    }
}

/// Returns the signal that the same fault would raise under Linux.
fn signal_for(trap: Trap) -> i32 {
    match trap {
        Trap::UnreachableCodeReached => libc::SIGABRT,
        Trap::IntegerDivisionByZero | Trap::IntegerOverflow | Trap::BadConversionToInteger => {
            libc::SIGFPE
        }
        _ => libc::SIGSEGV,
    }
}

//! One module, running for one call on a thread of its own.

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use ampoule_admission::manifest::Tool;
use wasmtime::Engine;

use crate::guest::{Guest, InstanceLimits};
use crate::modules::{LoadedModule, MODULE_STACK};

/// The stack for Wasmtime's frames and the host's, beyond what the module may use.
const HOST_STACK: usize = 1 << 20;
/// How long dropping an instance waits for its thread to end.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// A module that is ready for one call. Dropping it stops the module and frees its memory.
pub struct Instance {
    channel: UnixStream,
    engine: Engine,
    guest_end: Arc<UnixStream>,
    is_killed: Arc<AtomicBool>,
    /// Disconnects once the thread has freed the instance's memory.
    stopped: mpsc::Receiver<()>,
}

impl Instance {
    /// Starts the thread that serves the call. None of the module's code runs until the host sends
    /// the call's first frames.
    pub fn start(module: LoadedModule, tool: Tool, limits: InstanceLimits) -> io::Result<Self> {
        let (channel, guest_end) = UnixStream::pair()?;
        let guest_end = Arc::new(guest_end);
        let is_killed = Arc::<AtomicBool>::default();
        let engine = module.engine().clone();
        let guest = Guest {
            module,
            tool,
            limits,
            channel: guest_end.clone(),
            is_killed: is_killed.clone(),
        };
        let (running, stopped) = mpsc::channel();
        let stack = MODULE_STACK.bytes() as usize + HOST_STACK;
        thread::Builder::new().name("wasm".into()).stack_size(stack).spawn(move || {
            let _running = running;
            guest.serve();
        })?;
        Ok(Self { channel, engine, guest_end, is_killed, stopped })
    }

    /// Returns the host's end of the channel, on which the guest protocol is spoken.
    pub fn channel(&self) -> &UnixStream {
        &self.channel
    }

    /// Returns whether the instance's thread is still running.
    pub fn is_alive(&self) -> bool {
        self.stopped.try_recv() == Err(mpsc::TryRecvError::Empty)
    }

    /// Tells the module to stop, and returns at once.
    ///
    /// Closing the channel wakes a guest that waits, and a new epoch stops one that computes.
    pub fn kill_without_waiting(&self) {
        self.is_killed.store(true, Ordering::SeqCst);
        let _ = self.guest_end.shutdown(Shutdown::Both);
        self.engine.increment_epoch();
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        // An epoch is missed if it comes just as the guest is setting its next deadline. And code
        // with no loop and no call sees none, so the thread may have to be left to end by itself.
        let started = Instant::now();
        while self.is_alive() && started.elapsed() < STOP_TIMEOUT {
            self.kill_without_waiting();
            let _ = self.stopped.recv_timeout(Duration::from_millis(10));
        }
    }
}

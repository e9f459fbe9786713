//! WebAssembly, in Wasmtime inside this process.
//!
//! An instance stands where a machine would: a thread plays the guest's side of the protocol over a
//! socket pair, so limits, input and output go through the same code as on every other tier.

mod guest;
mod modules;
mod streams;
mod tree;
mod wasi;

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use wasmtime::Engine;

use self::guest::Guest;
pub(crate) use self::modules::Modules;
use super::Order;
use crate::{Boot, RunError, Snapshots, limits};

/// Beyond what the module may use, for Wasmtime's frames and ours.
const HOST_STACK: usize = 1 << 20;
const WIND_DOWN: Duration = Duration::from_secs(5);

/// Dropping it destroys it.
pub(crate) struct Instance {
    pub channel: UnixStream,
    engine: Engine,
    guest_end: Arc<UnixStream>,
    is_doomed: Arc<AtomicBool>,
    /// Disconnects once the thread has freed the instance's memory.
    gone: mpsc::Receiver<()>,
}

/// Why a module's code stopped, other than by a trap or by returning.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
enum Stop {
    #[error("it exited")]
    Exit(u8),
    #[error("it ran out of memory")]
    OutOfMemory,
    #[error("the call is over")]
    Abandoned,
}

/// None of the module's code runs until the call starts.
pub(crate) fn start(
    modules: &Modules,
    snapshots: Option<&Snapshots>,
    order: &Order<'_>,
    notify: &dyn Fn(&str),
) -> Result<(Instance, Boot), RunError> {
    let (program, boot) = modules.load(order.image, snapshots, notify)?;
    order.cancellation.check()?;
    let (channel, guest_end) = UnixStream::pair()?;
    let (guest_end, is_doomed) = (Arc::new(guest_end), Arc::<AtomicBool>::default());
    let engine = program.module.module().engine().clone();
    let guest = Guest {
        program,
        tool: order.image.manifest().tool.clone(),
        limits: *order.limits,
        channel: guest_end.clone(),
        is_doomed: is_doomed.clone(),
    };
    let (running, gone) = mpsc::channel();
    let stack = limits::WASM_STACK.bytes() as usize + HOST_STACK;
    thread::Builder::new().name("wasm".into()).stack_size(stack).spawn(move || {
        let _running = running;
        guest.serve();
    })?;
    Ok((Instance { channel, engine, guest_end, is_doomed, gone }, boot))
}

impl Instance {
    pub fn is_alive(&self) -> bool {
        self.gone.try_recv() == Err(mpsc::TryRecvError::Empty)
    }

    /// Closing the channel wakes a guest that waits, and a new epoch stops one that computes.
    pub fn doom(&self) {
        self.is_doomed.store(true, Ordering::SeqCst);
        let _ = self.guest_end.shutdown(Shutdown::Both);
        self.engine.increment_epoch();
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        // An epoch is missed if it comes just as the guest is setting its next deadline. And code
        // with no loop and no call sees none, so the thread may have to be left to end by itself.
        let started = Instant::now();
        while self.is_alive() && started.elapsed() < WIND_DOWN {
            self.doom();
            let _ = self.gone.recv_timeout(Duration::from_millis(10));
        }
    }
}

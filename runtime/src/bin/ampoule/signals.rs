//! The signals that stop a command. A thread of their own handles them, so a command ends even if all
//! its other threads are stuck, as on a pipe that nobody reads.

use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{fs, io, thread};

use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

/// How long a command has to log its cancelled calls and end.
const GRACE_PERIOD: Duration = Duration::from_secs(8);

/// The signal that has interrupted a call, once one has.
pub struct Interruption(Arc<OnceLock<i32>>);

/// Undoes a parent's ignoring of SIGCHLD, under which the kernel would discard the exit status of
/// every VMM and helper.
pub fn allow_waiting_for_children() -> io::Result<()> {
    match is_ignored(SIGCHLD) {
        true => signal_hook::flag::register(SIGCHLD, Arc::default()).map(drop),
        false => Ok(()),
    }
}

/// Calls `on_stop` for each SIGTERM, SIGINT or SIGHUP. The process ends by itself if it outlasts the
/// first by more than `drain`, or the second at all, and the grace period.
#[cfg(feature = "serve")]
pub fn stop_server(drain: Duration, on_stop: impl Fn() + Send + 'static) -> io::Result<()> {
    // `nohup` ignores SIGHUP so that the server outlives its terminal.
    let hangup = (!is_ignored(SIGHUP)).then_some(SIGHUP);
    let mut drain = Some(drain);
    handle([SIGTERM, SIGINT].into_iter().chain(hangup), move |_| {
        after(drain.take().unwrap_or_default() + GRACE_PERIOD, || signal_hook::low_level::exit(0));
        on_stop();
    })
}

impl Interruption {
    /// Calls `cancel` at the first signal that would have ended this process. A second one does end it.
    pub fn watch(cancel: impl Fn() + Send + 'static) -> io::Result<Self> {
        let received = Arc::new(OnceLock::new());
        let noted = received.clone();
        let signals = [SIGTERM, SIGINT, SIGHUP].into_iter().filter(|signal| !is_ignored(*signal));
        handle(signals, move |signal| {
            let wait = if noted.set(signal).is_ok() { GRACE_PERIOD } else { Duration::ZERO };
            after(wait, move || drop(emulate_default_handler(signal)));
            cancel();
        })?;
        Ok(Self(received))
    }

    /// Ends this process by the signal, if one came, so that a shell knows that it was interrupted.
    pub fn pass_on(&self) {
        self.0.get().into_iter().for_each(|signal| drop(emulate_default_handler(*signal)));
    }
}

fn handle(
    signals: impl Iterator<Item = i32>,
    on_signal: impl FnMut(i32) + Send + 'static,
) -> io::Result<()> {
    let mut signals = Signals::new(signals)?;
    thread::Builder::new()
        .name("signals".into())
        .spawn(move || signals.forever().for_each(on_signal))
        .map(drop)
}

fn after(wait: Duration, end: impl FnOnce() + Send + 'static) {
    let _ = thread::Builder::new().name("deadline".into()).spawn(move || {
        thread::sleep(wait);
        end();
    });
}

fn is_ignored(signal: i32) -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}

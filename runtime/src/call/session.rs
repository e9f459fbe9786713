//! Runs both halves of the conversation at once, under one deadline.
//!
//! Each half has a thread, since either may block on the caller's streams. This thread only waits,
//! so nothing that the guest or the caller does can delay the deadline.

use std::collections::BTreeSet;
use std::io::{self, BufReader};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use ampoule_attestations::manifest::Limits;
use ampoule_protocol::ToGuest;

use super::outputs::OutputFolder;
use super::receive::{Receiver, Tally};
use super::send::{self, Briefing, Outlet, Window};
use super::{Ending, Limit, Stdio};
use crate::gateway::{Gateway, Tunnels};
use crate::{Cancellation, RunError, lock};

/// How long the receiver gets to finish a write, once the channel is shut.
const WIND_DOWN: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub(super) struct Verdict {
    pub ending: Ending,
    pub complete: bool,
    pub discarded_files: u32,
}

impl Verdict {
    pub fn cut(ending: Ending) -> Self {
        Self { ending, complete: false, discarded_files: 0 }
    }
}

#[derive(Debug)]
pub(super) enum SessionError {
    /// The channel closed early. The machine may know why.
    Closed,
    Failed(RunError),
}

impl From<RunError> for SessionError {
    fn from(error: RunError) -> Self {
        Self::Failed(error)
    }
}

pub(super) fn run(
    channel: &UnixStream,
    mut briefing: Briefing,
    output: Option<OutputFolder>,
    Stdio { stdin, stdout, stderr }: Stdio,
    limits: &Limits,
    cancellation: &Cancellation,
) -> Result<(Verdict, Tally), SessionError> {
    cancellation.check()?;
    let (window, tally) = (Arc::new(Window::default()), Arc::new(Mutex::new(Tally::default())));
    let (report, result) = mpsc::channel();
    let report_cancellation = report.clone();
    let _watcher = cancellation.watch(move || {
        let _ = report_cancellation.send(Err(RunError::Cancelled.into()));
    });
    let (receiving, receiver_gone) = mpsc::channel::<()>();
    let writing_end = Arc::new(Mutex::new(channel.try_clone().map_err(RunError::Io)?));
    let start = || {
        let record = briefing.record.clone();
        let (outlet, gateway) = (Outlet(Arc::downgrade(&writing_end)), briefing.gateway.take());
        let (certificate, for_gateway) =
            (gateway.as_ref().map(Gateway::certificate), outlet.clone());
        let reply = move |number, flow| drop(for_gateway.send(&ToGuest::Tunnel(number, flow)));
        let tunnels =
            Arc::new(Mutex::new(gateway.map(|it| Tunnels::start(it, reply)).transpose()?));

        let (window_to_fill, report_fault) = (window.clone(), report.clone());
        thread::Builder::new().name("to-guest".into()).spawn(move || {
            let sent =
                guarded(|| send::send_all(&outlet, briefing, certificate, stdin, &window_to_fill));
            // A closed channel is the receiver's to report, after it has read what came before.
            if let Err(error @ SessionError::Failed(_)) = sent {
                let _ = report_fault.send(Err(error));
            }
        })?;

        let mut from_guest = BufReader::new(channel.try_clone()?);
        let (room, window, tally) = (limits.output.bytes(), window.clone(), tally.clone());
        let entries = BTreeSet::new();
        let receiver = Receiver {
            stdout,
            stderr,
            output,
            room,
            entries,
            window,
            tally,
            record,
            tunnels: Arc::downgrade(&tunnels),
        };
        thread::Builder::new().name("from-guest".into()).spawn(move || {
            let _ = report.send(guarded(|| receiver.run(&mut from_guest)));
            drop((from_guest, receiving));
        })?;
        Ok(tunnels)
    };

    // This thread owns the gateway, so that no request outlives the call, whatever else blocks.
    let mut gateway = None;
    let verdict = start().map_err(|error| RunError::Io(error).into()).and_then(|tunnels| {
        gateway = Some(tunnels);
        match result.recv_timeout(limits.time.duration()) {
            Ok(verdict) => verdict,
            Err(RecvTimeoutError::Timeout) => {
                Ok(Verdict::cut(Ending::Limit { limit: Limit::Time }))
            }
            Err(RecvTimeoutError::Disconnected) => Err(SessionError::Closed),
        }
    });
    window.close();
    let _ = channel.shutdown(Shutdown::Both);
    drop(gateway);
    let _ = receiver_gone.recv_timeout(WIND_DOWN);
    let tally = lock(&tally).clone();
    Ok((verdict?, tally))
}

/// A panic in one of the caller's streams ends the call at once, as an error.
fn guarded<T>(half: impl FnOnce() -> Result<T, SessionError>) -> Result<T, SessionError> {
    let panicked = |_| Err(RunError::Io(io::Error::other("a stream of the call panicked")).into());
    panic::catch_unwind(AssertUnwindSafe(half)).unwrap_or_else(panicked)
}

//! Runs both halves of the conversation at once, under one deadline.
//!
//! Each half has a thread, since either may block on the caller's streams. This thread only waits,
//! so nothing that the guest or the caller does can delay the deadline.

use std::collections::BTreeSet;
use std::io::BufReader;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::panic::AssertUnwindSafe;
use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;
use std::{io, panic, thread};

use ampoule_admission::manifest::Limits;

use super::outputs::OutputFolder;
use super::receive::{Delivered, Receiver};
use super::send::{CallSetup, ChannelWriter, StdinWindow};
use super::session_end::{SessionEnd, SessionError};
use super::{Ending, Limit, Stdio, send};
use crate::{Cancellation, RunError};

/// How long the receiver gets to finish a write, once the channel is shut.
pub(super) const RECEIVER_GRACE_PERIOD: Duration = Duration::from_millis(500);

/// Runs one call over `channel`, and returns how it ended. However that is, `delivered` says what
/// reached the caller.
pub(super) fn run(
    channel: &UnixStream,
    mut setup: CallSetup,
    output: Option<OutputFolder>,
    Stdio { stdin, stdout, stderr }: Stdio,
    limits: &Limits,
    cancellation: &Cancellation,
    delivered: &Arc<Mutex<Delivered>>,
) -> Result<SessionEnd, SessionError> {
    cancellation.check()?;
    let window = Arc::new(StdinWindow::default());
    let (report, result) = mpsc::channel();
    let report_cancellation = report.clone();
    let _callback = cancellation.on_cancel(move || {
        let _ = report_cancellation.send(Err(RunError::Cancelled.into()));
    });
    let (receiving, receiver_gone) = mpsc::channel::<()>();
    let writing_end = Arc::new(Mutex::new(channel.try_clone().map_err(RunError::Io)?));
    let start = || {
        let record = setup.record.clone();
        let architecture = setup.architecture;
        let writer = ChannelWriter(Arc::downgrade(&writing_end));
        let (tunnels, certificate) = writer.start_gateway(setup.gateway.take())?;

        let window_to_fill = window.clone();
        let report_fault = report.clone();
        thread::Builder::new().name("to-guest".into()).spawn(move || {
            let sent = catching_panics(|| {
                send::send_all(&writer, setup, certificate, stdin, &window_to_fill)
            });
            // A closed channel is the receiver's to report, after it has read what came before.
            if let Err(error @ SessionError::Failed(_)) = sent {
                let _ = report_fault.send(Err(error));
            }
        })?;

        let mut from_guest = BufReader::new(channel.try_clone()?);
        let room = limits.output.bytes();
        let window = window.clone();
        let delivered = delivered.clone();
        let entries = BTreeSet::new();
        let receiver = Receiver {
            stdout,
            stderr,
            output,
            room,
            entries,
            window,
            delivered,
            record,
            architecture,
            tunnels: Arc::downgrade(&tunnels),
            can_pause: false,
        };
        thread::Builder::new().name("from-guest".into()).spawn(move || {
            let _ = report.send(catching_panics(|| receiver.run(&mut from_guest)));
            drop((from_guest, receiving));
        })?;
        Ok(tunnels)
    };

    // This thread owns the gateway, so that no request outlives the call, whatever else blocks.
    let mut gateway = None;
    let end = start().map_err(|error| RunError::Io(error).into()).and_then(|tunnels| {
        gateway = Some(tunnels);
        match result.recv_timeout(limits.time.duration()) {
            Ok(end) => end,
            Err(RecvTimeoutError::Timeout) => {
                Ok(SessionEnd::cut_short(Ending::Limit { limit: Limit::Time }))
            }
            Err(RecvTimeoutError::Disconnected) => Err(SessionError::Closed),
        }
    });
    window.close();
    let _ = channel.shutdown(Shutdown::Both);
    drop(gateway);
    let _ = receiver_gone.recv_timeout(RECEIVER_GRACE_PERIOD);
    end
}

/// Runs `half`, and turns a panic in one of the caller's streams into an error that ends the call
/// at once.
pub(super) fn catching_panics<T>(
    half: impl FnOnce() -> Result<T, SessionError>,
) -> Result<T, SessionError> {
    let panicked = |_| Err(RunError::Io(io::Error::other("a stream of the call panicked")).into());
    panic::catch_unwind(AssertUnwindSafe(half)).unwrap_or_else(panicked)
}

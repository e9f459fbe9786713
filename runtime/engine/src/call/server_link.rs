//! The channel to a running MCP server, which can carry one call after another.
//!
//! Between the calls of a session, none of the guest's frames is read, and the gateway serves no
//! connection.

use std::collections::BTreeSet;
use std::io::{self, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use ampoule_base::{Architecture, lock};
use ampoule_gateway::{Traffic, Tunnels};
use ampoule_protocol::FromHost;
use serde_json::Value;

use super::outcome::{Ending, Limit};
use super::outputs::OutputFolder;
use super::receive::{Delivered, Receiver};
use super::send::{CallSetup, ChannelWriter, SharedTunnels, StdinWindow, send_setup, send_stdin};
use super::session::{RECEIVER_GRACE_PERIOD, catching_panics};
use super::session_end::{SessionEnd, SessionError};
use crate::mcp::{Answer, Link, Stop};
use crate::{Cancellation, Record, RunError, ServerFault, limits};

/// How often a wait looks whether its call has been cancelled.
const CANCELLATION_CHECK: Duration = Duration::from_millis(20);
/// How long the guest of a cancelled call gets to show that it can take another.
const CANCELLATION_GRACE_PERIOD: Duration = Duration::from_secs(5);
/// How many lines may wait to be parsed before the guest has to.
const QUEUED_LINES: usize = 4;

/// The channel to a server that has been started. Dropping it closes the channel and the gateway.
pub(super) struct ServerLink {
    channel: UnixStream,
    _writing_end: Arc<Mutex<UnixStream>>,
    to_guest: mpsc::Sender<Outgoing>,
    /// How many bytes for the server's stdin are in that queue.
    unsent_bytes: Arc<AtomicUsize>,
    /// What has come from the guest and belongs to the next call. A call holds it while it runs.
    unread: Option<Unread>,
    window: Arc<StdinWindow>,
    tunnels: SharedTunnels,
    /// Why the setup could not be sent, if that is the host's doing.
    send_fault: Arc<Mutex<Option<RunError>>>,
    architecture: Option<Architecture>,
}

/// Where one call's output goes, and how much of it there may be.
pub(super) struct CallOutput {
    pub stderr: Box<dyn Write + Send>,
    pub folder: Option<OutputFolder>,
    pub room: u64,
    pub delivered: Arc<Mutex<Delivered>>,
    pub record: Record,
    pub traffic: Traffic,
}

/// A link during one call.
pub(super) struct Turn<'a> {
    link: &'a mut ServerLink,
    events: mpsc::Receiver<Event>,
    deadline: Instant,
    cancellation: Cancellation,
    wants_files: bool,
    /// How the call ended, once it has.
    end: Option<Result<SessionEnd, SessionError>>,
    is_receiving: bool,
}

enum Outgoing {
    Stdin(Vec<u8>),
    Frame(FromHost),
}

enum Event {
    Line(Vec<u8>),
    LineTooLong,
    /// The receiving thread has ended.
    Received(Result<SessionEnd, SessionError>, Unread),
}

struct Unread {
    frames: BufReader<UnixStream>,
    line: Arc<Mutex<Vec<u8>>>,
}

/// Splits the server's stdout into lines.
struct Lines {
    unfinished: Arc<Mutex<Vec<u8>>>,
    events: mpsc::SyncSender<Event>,
}

impl ServerLink {
    /// Sends `setup` to the guest on `channel`, which starts the server.
    pub fn start(channel: &UnixStream, mut setup: CallSetup) -> io::Result<Self> {
        let writing_end = Arc::new(Mutex::new(channel.try_clone()?));
        let writer = ChannelWriter(Arc::downgrade(&writing_end));
        let (tunnels, certificate) = writer.start_gateway(setup.gateway.take())?;
        let (to_guest, queue) = mpsc::channel();
        let link = Self {
            channel: channel.try_clone()?,
            _writing_end: writing_end,
            to_guest,
            unsent_bytes: Arc::default(),
            unread: Some(Unread {
                frames: BufReader::new(channel.try_clone()?),
                line: Arc::default(),
            }),
            window: Arc::default(),
            tunnels,
            send_fault: Arc::default(),
            architecture: setup.architecture,
        };
        let window = link.window.clone();
        let unsent_bytes = link.unsent_bytes.clone();
        let fault = link.send_fault.clone();
        let channel = channel.try_clone()?;
        thread::Builder::new().name("to-guest".into()).spawn(move || {
            let sent = send_setup(&writer, setup, certificate, true).and_then(|()| {
                queue.iter().try_for_each(|outgoing| match outgoing {
                    Outgoing::Stdin(bytes) => send_stdin(&writer, &window, &bytes)
                        .map(|()| _ = unsent_bytes.fetch_sub(bytes.len(), Relaxed)),
                    Outgoing::Frame(frame) => writer.send(&frame),
                })
            });
            if let Err(SessionError::Failed(error)) = sent {
                *lock(&fault) = Some(error);
                let _ = channel.shutdown(Shutdown::Both);
            }
        })?;
        Ok(link)
    }

    /// Starts to read the guest's frames, for a call that must be over by `deadline`.
    pub fn begin_call(
        &mut self,
        output: CallOutput,
        deadline: Instant,
        cancellation: Cancellation,
    ) -> io::Result<Turn<'_>> {
        let mut unread = self.unread.take().ok_or(io::ErrorKind::NotConnected)?;
        let CallOutput { stderr, folder, room, delivered, record, traffic } = output;
        lock(&self.tunnels).iter().for_each(|tunnels| tunnels.begin_call(traffic.clone()));
        let (sender, events) = mpsc::sync_channel(QUEUED_LINES);
        let wants_files = folder.is_some();
        let receiver = Receiver {
            stdout: Box::new(Lines { unfinished: unread.line.clone(), events: sender.clone() }),
            stderr,
            output: folder,
            room,
            entries: BTreeSet::new(),
            window: self.window.clone(),
            delivered,
            record,
            architecture: self.architecture,
            tunnels: Arc::downgrade(&self.tunnels),
            can_pause: true,
        };
        thread::Builder::new().name("from-guest".into()).spawn(move || {
            let end = catching_panics(|| receiver.run(&mut unread.frames));
            let _ = sender.send(Event::Received(end, unread));
        })?;
        Ok(Turn {
            link: self,
            events,
            deadline,
            cancellation,
            wants_files,
            end: None,
            is_receiving: true,
        })
    }

    /// Returns whether the last call left the server able to take another.
    pub fn is_usable(&self) -> bool {
        self.unread.is_some()
    }

    fn close(&mut self) {
        self.unread = None;
        self.window.close();
        let _ = self.channel.shutdown(Shutdown::Both);
    }
}

impl Drop for ServerLink {
    fn drop(&mut self) {
        self.close();
    }
}

impl Turn<'_> {
    /// Ends a call that has its answer, once the server's output files have come.
    pub fn finish(mut self) -> Result<SessionEnd, SessionError> {
        self.pause(self.wants_files);
        self.into_end()
    }

    /// Ends a call that was stopped. If it was cancelled and the server is to be told so with
    /// `notification`, that server may go on.
    pub fn abandon(
        mut self,
        stop: Stop,
        notification: Option<Value>,
    ) -> Result<SessionEnd, SessionError> {
        if let Stop::Fault(fault) = stop {
            self.end = Some(Ok(SessionEnd::cut_short(Ending::Unanswered { fault })));
        } else if let (Some(Err(SessionError::Failed(RunError::Cancelled))), Some(notification)) =
            (&self.end, notification)
        {
            self.send(&notification);
            self.end = None;
            self.cancellation = Cancellation::default();
            self.deadline = Instant::now() + CANCELLATION_GRACE_PERIOD;
            self.pause(false);
            return self.into_end().and(Err(RunError::Cancelled.into()));
        } else if self.link.is_usable() {
            // The guest paused unasked, so it cannot be trusted with another call.
            self.end =
                Some(Ok(SessionEnd::cut_short(Ending::Unanswered { fault: ServerFault::Noise })));
        }
        self.into_end()
    }

    /// Has the guest end the call, and discards what the server says meanwhile.
    fn pause(&mut self, send_files: bool) {
        let _ = self.link.to_guest.send(Outgoing::Frame(FromHost::CollectOutput { send_files }));
        while self.end.is_none() {
            if let Err(Stop::Fault(fault)) = self.next_line() {
                self.end = Some(Ok(SessionEnd::cut_short(Ending::Unanswered { fault })));
            }
        }
    }

    /// Closes the link unless the guest has paused, and returns how the call ended.
    fn into_end(mut self) -> Result<SessionEnd, SessionError> {
        lock(&self.link.tunnels).iter().for_each(Tunnels::end_call);
        let end = self.end.take().unwrap_or(Err(SessionError::Closed));
        if !end.as_ref().is_ok_and(|end| end.is_paused) {
            self.link.close();
            let deadline = Instant::now() + RECEIVER_GRACE_PERIOD;
            while self.is_receiving {
                let event =
                    self.events.recv_timeout(deadline.saturating_duration_since(Instant::now()));
                self.is_receiving = matches!(event, Ok(Event::Line(_) | Event::LineTooLong));
            }
        }
        lock(&self.link.send_fault).take().map_or(end, |fault| Err(fault.into()))
    }

    /// Returns how long the next wait may be, or notes that the call is over.
    fn next_wait(&mut self) -> Result<Duration, Stop> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        self.end = Some(match () {
            () if self.cancellation.is_cancelled() => Err(RunError::Cancelled.into()),
            () if self.link.unsent_bytes.load(Relaxed) as u64 > 2 * limits::MCP_MESSAGE.bytes() => {
                Ok(SessionEnd::cut_short(Ending::Unanswered { fault: ServerFault::NotReading }))
            }
            () if left.is_zero() => Ok(SessionEnd::cut_short(Ending::Limit { limit: Limit::Time })),
            () => return Ok(left.min(CANCELLATION_CHECK)),
        });
        Err(Stop::Link)
    }
}

impl Link for Turn<'_> {
    fn send(&mut self, message: &Value) {
        let line = format!("{message}\n");
        self.link.unsent_bytes.fetch_add(line.len(), Relaxed);
        // If the sender has ended, the receiver finds out why.
        let _ = self.link.to_guest.send(Outgoing::Stdin(line.into()));
    }

    fn next_line(&mut self) -> Result<Vec<u8>, Stop> {
        let end = loop {
            let wait = self.next_wait()?;
            match self.events.recv_timeout(wait) {
                Ok(Event::Line(line)) => return Ok(line),
                Ok(Event::LineTooLong) => return Err(Stop::Fault(ServerFault::MessageTooLarge)),
                Ok(Event::Received(end, unread)) => {
                    self.link.unread =
                        end.as_ref().is_ok_and(|end| end.is_paused).then_some(unread);
                    break end;
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break Err(SessionError::Closed),
            }
        };
        self.is_receiving = false;
        self.end = Some(end);
        Err(Stop::Link)
    }

    fn wait_for(&mut self, answer: &mpsc::Receiver<Answer>) -> Result<Option<Answer>, Stop> {
        loop {
            match answer.recv_timeout(self.next_wait()?) {
                Err(RecvTimeoutError::Timeout) => {}
                received => return Ok(received.ok()),
            }
        }
    }
}

impl Write for Lines {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut line = lock(&self.unfinished);
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            line.extend_from_slice(part);
            let event = match () {
                () if line.len() as u64 > limits::MCP_MESSAGE.bytes() => Event::LineTooLong,
                () if !part.ends_with(b"\n") => continue,
                () if line.trim_ascii().is_empty() => {
                    line.clear();
                    continue;
                }
                () => Event::Line(std::mem::take(&mut line)),
            };
            self.events.send(event).map_err(|_| io::ErrorKind::BrokenPipe)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

//! Sends the host's frames during a call: its setup, its inputs and its stdin.

use std::io;
use std::io::Read;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::time::SystemTime;

use ampoule_base::Architecture;
use ampoule_gateway::{Gateway, Tunnels};
use ampoule_protocol::{Bytes, Frame, FromHost, MAX_STREAM_CHUNK, STDIN_WINDOW};

use super::inputs::InputTree;
use super::session_end::SessionError;
use crate::backend::start_frame;
use crate::error::RequestError;
use crate::record::GivenEntry;
use crate::{Facts, Fingerprint, Prepared, Record, RunError};

/// Everything that the guest is told before the tool starts.
pub(super) struct CallSetup {
    pub resume: Option<Resume>,
    /// The paths of an MCP server's folders, whose entries are among the `inputs`.
    pub folders: Vec<Bytes>,
    pub clock: Option<SystemTime>,
    /// The size of the guest's `/output`, if the call allows less output than the image does.
    pub output_room: Option<u64>,
    pub gateway: Option<Gateway>,
    pub inputs: InputTree,
    pub arguments: Vec<Bytes>,
    pub variables: Vec<Bytes>,
    /// Whether the tool can be given `/dev/null` in place of an empty pipe.
    pub can_lack_stdin: bool,
    pub send_output_files: bool,
    pub record: Record,
    /// The guest's architecture, by which a forbidden system call is named.
    pub architecture: Option<Architecture>,
}

/// How a call goes on from its tool's preparation.
#[derive(Clone, Copy)]
pub(super) struct Resume {
    pub kind: Prepared,
    /// How many of the arguments the tool was started with already.
    pub fixed_arguments: u32,
}

/// A call's running gateway, if it has one. Dropping the last reference ends it.
pub(super) type SharedTunnels = Arc<Mutex<Option<Tunnels>>>;

/// The channel's writing end, which takes whole frames from any thread. It holds the channel only
/// while it writes, since a read of stdin may outlast the call.
#[derive(Clone)]
pub(super) struct ChannelWriter(pub Weak<Mutex<UnixStream>>);

impl ChannelWriter {
    pub fn send(&self, frame: &FromHost) -> Result<(), SessionError> {
        let channel = self.0.upgrade().ok_or(SessionError::Closed)?;
        frame
            .write_to(&mut NoSigpipe(&ampoule_base::lock(&channel)))
            .map_err(|_| SessionError::Closed)
    }

    /// Starts `gateway`, if there is one, so that it replies through this writer. Returns it with
    /// the certificate that the guest must trust.
    pub fn start_gateway(
        &self,
        gateway: Option<Gateway>,
    ) -> io::Result<(SharedTunnels, Option<String>)> {
        let certificate = gateway.as_ref().map(Gateway::certificate);
        let writer = self.clone();
        let reply = move |number, flow| drop(writer.send(&FromHost::Tunnel(number, flow)));
        let tunnels = gateway.map(|gateway| Tunnels::start(gateway, reply)).transpose()?;
        Ok((Arc::new(Mutex::new(tunnels)), certificate))
    }
}

/// Sends the call's setup, starts the tool, and forwards `stdin` until it or the call ends.
pub(super) fn send_all(
    writer: &ChannelWriter,
    setup: CallSetup,
    certificate: Option<String>,
    stdin: Option<impl Read>,
    window: &StdinWindow,
) -> Result<(), SessionError> {
    let record = setup.record.clone();
    let send = |frame| send_noted(writer, &record, frame);
    send_setup(writer, setup, certificate, stdin.is_some())?;
    let Some(mut stdin) = stdin else { return send(FromHost::StdinEnd) };
    let mut buffer = vec![0; MAX_STREAM_CHUNK];
    while window.wait_for_room() {
        match stdin.read(&mut buffer) {
            Ok(0) => return send(FromHost::StdinEnd),
            Ok(length) => {
                window.note_sent(length);
                send(FromHost::Stdin(Bytes::from(&buffer[..length])))?;
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(source) => {
                return Err(RequestError::Stdin { source }.into());
            }
        }
    }
    Ok(())
}

/// Sends the call's setup, and starts the tool.
pub(super) fn send_setup(
    writer: &ChannelWriter,
    setup: CallSetup,
    certificate: Option<String>,
    has_stdin: bool,
) -> Result<(), SessionError> {
    let send = |frame| send_noted(writer, &setup.record, frame);
    setup.record.note(|facts| facts.given.has_stdin = has_stdin);
    if let Some(Resume { fixed_arguments, .. }) = setup.resume {
        send(FromHost::Resume { fixed_arguments })?;
    }
    if !setup.folders.is_empty() {
        send(FromHost::Folders(setup.folders))?;
    }
    setup.output_room.map(FromHost::LimitOutput).map(send).transpose()?;
    certificate.map(FromHost::Gateway).map(send).transpose()?;
    if !setup.variables.is_empty() {
        send(FromHost::Variables(setup.variables))?;
    }
    if !has_stdin && setup.can_lack_stdin {
        send(FromHost::NoStdin)?;
    }
    setup.inputs.send(send)?;
    let now = setup.clock.unwrap_or_else(SystemTime::now);
    send(start_frame(setup.arguments, now, setup.send_output_files).map_err(RunError::Io)?)
}

/// Sends `bytes` to the tool's stdin, as fast as it takes them.
pub(super) fn send_stdin(
    writer: &ChannelWriter,
    window: &StdinWindow,
    bytes: &[u8],
) -> Result<(), SessionError> {
    bytes.chunks(MAX_STREAM_CHUNK).take_while(|_| window.wait_for_room()).try_for_each(|chunk| {
        window.note_sent(chunk.len());
        writer.send(&FromHost::Stdin(Bytes::from(chunk)))
    })
}

fn send_noted(
    writer: &ChannelWriter,
    record: &Record,
    frame: FromHost,
) -> Result<(), SessionError> {
    record.note(|facts| note_frame(facts, &frame));
    writer.send(&frame)
}

/// Adds what `frame` gives the guest to the call's facts.
fn note_frame(facts: &mut Facts, frame: &FromHost) {
    let (name, entry) = match frame {
        FromHost::FileData(data) => return Fingerprint::add_to_last(&mut facts.input_files, data),
        FromHost::Stdin(data) => return facts.stdin.add(data),
        FromHost::StdinEnd => return facts.given.stdin_has_ended = true,
        FromHost::InputFile(name) => (name, GivenEntry::File),
        FromHost::InputProgram(name) => (name, GivenEntry::Program),
        FromHost::InputDirectory(name) => (name, GivenEntry::Folder),
        FromHost::InputLink { path, target } => (path, GivenEntry::Link(target.to_vec())),
        FromHost::Share { path, .. } => (path, GivenEntry::Share),
        _ => return,
    };
    if matches!(entry, GivenEntry::File | GivenEntry::Program) {
        facts.input_files.push(Fingerprint::default());
    }
    facts.given.entries.push((name.to_vec(), entry));
}

/// A writer that never raises SIGPIPE, which a program that embeds this library might not ignore.
struct NoSigpipe<'a>(&'a UnixStream);

impl io::Write for NoSigpipe<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(rustix::net::send(self.0, bytes, rustix::net::SendFlags::NOSIGNAL)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Counts stdin that is sent but not yet taken, so that neither side buffers without bound.
#[derive(Default)]
pub(super) struct StdinWindow {
    state: Mutex<WindowState>,
    changed: Condvar,
}

#[derive(Default)]
struct WindowState {
    in_flight: usize,
    closed: bool,
}

impl StdinWindow {
    /// Notes that the guest has taken `taken` bytes. Returns false if that is more than it was
    /// sent.
    pub fn acknowledge(&self, taken: usize) -> bool {
        let mut state = self.lock();
        let Some(rest) = state.in_flight.checked_sub(taken) else { return false };
        state.in_flight = rest;
        self.changed.notify_one();
        true
    }

    pub fn close(&self) {
        self.lock().closed = true;
        self.changed.notify_one();
    }

    pub fn is_closed(&self) -> bool {
        self.lock().closed
    }

    fn note_sent(&self, sent: usize) {
        self.lock().in_flight += sent;
    }

    /// Waits until another chunk may be sent. Returns false once the call is over.
    fn wait_for_room(&self) -> bool {
        let is_full = |state: &mut WindowState| {
            !state.closed && state.in_flight + MAX_STREAM_CHUNK > STDIN_WINDOW
        };
        !self
            .changed
            .wait_while(self.lock(), is_full)
            .unwrap_or_else(PoisonError::into_inner)
            .closed
    }

    fn lock(&self) -> MutexGuard<'_, WindowState> {
        ampoule_base::lock(&self.state)
    }
}

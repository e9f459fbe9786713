//! Sends the host's frames during a call: its setup, its inputs and its stdin.

use std::io;
use std::io::Read;
use std::os::unix::net::UnixStream;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError, Weak};

use ampoule_base::Architecture;
use ampoule_gateway::Gateway;
use ampoule_protocol::{Bytes, Frame, FromHost, MAX_CHUNK, STDIN_WINDOW};

use super::inputs::InputTree;
use super::session_end::SessionError;
use crate::backend::start_frame;
use crate::error::RequestError;
use crate::record::GivenEntry;
use crate::{Facts, Fingerprint, Record, RunError};

/// Everything that the guest is told before the tool starts.
pub(super) struct CallSetup {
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
}

/// Sends the call's setup, starts the tool, and forwards `stdin` until it or the call ends.
pub(super) fn send_all(
    writer: &ChannelWriter,
    setup: CallSetup,
    certificate: Option<String>,
    stdin: Option<impl Read>,
    window: &StdinWindow,
) -> Result<(), SessionError> {
    let send = |frame: FromHost| {
        setup.record.note(|facts| note_frame(facts, &frame));
        writer.send(&frame)
    };
    setup.record.note(|facts| facts.given.has_stdin = stdin.is_some());
    setup.output_room.map(FromHost::LimitOutput).map(send).transpose()?;
    certificate.map(FromHost::Gateway).map(send).transpose()?;
    if !setup.variables.is_empty() {
        send(FromHost::Variables(setup.variables))?;
    }
    if stdin.is_none() && setup.can_lack_stdin {
        send(FromHost::NoStdin)?;
    }
    setup.inputs.send(send)?;
    send(start_frame(setup.arguments, setup.send_output_files).map_err(RunError::Io)?)?;

    let Some(mut stdin) = stdin else { return send(FromHost::StdinEnd) };
    let mut buffer = vec![0; MAX_CHUNK];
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
        let is_full =
            |state: &mut WindowState| !state.closed && state.in_flight + MAX_CHUNK > STDIN_WINDOW;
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

//! Receives the guest's frames during a call. Every frame is treated as hostile.

use std::collections::BTreeSet;
use std::io;
use std::io::{Read, Write};
use std::ops::ControlFlow;
use std::ops::ControlFlow::{Break, Continue};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use ampoule_base::{Architecture, lock};
use ampoule_gateway::Tunnels;
use ampoule_protocol::{Exit, Frame, FromGuest, Summary};

use super::outputs::{OutputFile, OutputFolder};
use super::send::{CallSetup, StdinWindow};
use super::session_end::{SessionEnd, SessionError};
use super::{Ending, Limit, outputs};
use crate::error::ProtocolError;
use crate::{Fingerprint, Prepared, Record, RunError, limits};

/// What has been delivered so far.
#[derive(Debug, Clone, Default)]
pub(super) struct Delivered {
    pub stdout_bytes: u64,
    pub stderr_bytes: u64,
    pub files: Vec<PathBuf>,
    /// Whose preparation the call goes on from, unless the tool has declined it.
    pub prepared: Option<Prepared>,
}

impl Delivered {
    /// Describes a call that is about to be sent `setup`.
    pub fn of(setup: &CallSetup) -> Self {
        Self { prepared: setup.resume.map(|resume| resume.kind), ..Self::default() }
    }
}

/// Checks the guest's frames, and delivers its output within the call's limits.
pub(super) struct Receiver {
    pub stdout: Box<dyn Write + Send>,
    pub stderr: Box<dyn Write + Send>,
    pub output: Option<OutputFolder>,
    /// The bytes of output still allowed.
    pub room: u64,
    /// The output files and folders so far.
    pub entries: BTreeSet<PathBuf>,
    pub window: Arc<StdinWindow>,
    pub delivered: Arc<Mutex<Delivered>>,
    pub record: Record,
    pub architecture: Option<Architecture>,
    pub tunnels: Weak<Mutex<Option<Tunnels>>>,
    /// Whether the tool is an MCP server, whose guest ends each call with `Armed` and goes on.
    pub can_pause: bool,
}

/// The result of handling one frame, which may end the session.
type Step = Result<ControlFlow<SessionEnd>, SessionError>;

impl Receiver {
    pub fn run(mut self, channel: &mut impl Read) -> Result<SessionEnd, SessionError> {
        let mut tool_has_ended = false;
        loop {
            // Frames still queued when the call ended are not delivered late.
            if self.window.is_closed() {
                return Err(SessionError::Closed);
            }
            let step = match next_frame(channel)? {
                FromGuest::Stdout(data) if !tool_has_ended => self.forward(&data, Stream::Stdout),
                FromGuest::Stderr(data) if !tool_has_ended => self.forward(&data, Stream::Stderr),
                FromGuest::StdinTaken(count @ 1..) if self.window.acknowledge(count as usize) => {
                    continue;
                }
                FromGuest::Tunnel(number, flow) if !tool_has_ended => {
                    let tunnels = self.tunnels.upgrade().ok_or(SessionError::Closed)?;
                    let received =
                        lock(&tunnels).as_mut().map(|tunnels| tunnels.receive(number, flow));
                    received.unwrap_or(Err("it has no network")).map(Continue).map_err(violation)
                }
                FromGuest::OutputFile { path, size } => {
                    tool_has_ended = true;
                    self.save_file(&path, size, channel)
                }
                FromGuest::Ended(summary) => return Ok(end_of(&summary, self.architecture)),
                FromGuest::Armed if self.can_pause => return Ok(SessionEnd::paused()),
                FromGuest::Ready { .. }
                    if !self.can_pause
                        && self.update_delivered(|so_far| so_far.prepared.take().is_some()) =>
                {
                    self.record.note(|facts| facts.prepared = None);
                    continue;
                }
                FromGuest::Failed(message) => return Err(RunError::Guest { message }.into()),
                _ => Err(violation("it sent a frame out of order")),
            };
            if let Break(end) = step? {
                return Ok(end);
            }
        }
    }

    fn forward(&mut self, data: &[u8], stream: Stream) -> Step {
        if data.is_empty() {
            return Err(violation("it sent an empty frame"));
        }
        let allowed = &data[..self.room.min(data.len() as u64) as usize];
        self.room -= allowed.len() as u64;
        let sink = match stream {
            Stream::Stdout => &mut self.stdout,
            Stream::Stderr => &mut self.stderr,
        };
        match sink.write_all(allowed).and_then(|()| sink.flush()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                return Ok(Break(SessionEnd::cut_short(Ending::OutputClosed)));
            }
            Err(error) => {
                let error =
                    io::Error::new(error.kind(), format!("cannot write the output: {error}"));
                return Err(RunError::Io(error).into());
            }
            Ok(()) => self.update_delivered(|delivered| match stream {
                Stream::Stdout => delivered.stdout_bytes += allowed.len() as u64,
                Stream::Stderr => delivered.stderr_bytes += allowed.len() as u64,
            }),
        }
        self.record.note(|facts| match stream {
            Stream::Stdout => facts.stdout.add(allowed),
            Stream::Stderr => facts.stderr.add(allowed),
        });
        if allowed.len() < data.len() { stop_at(Limit::Output) } else { Ok(Continue(())) }
    }

    fn save_file(&mut self, path: &[u8], size: u64, channel: &mut impl Read) -> Step {
        let folder = self.output.as_ref().ok_or_else(|| violation("it sent a file unasked"))?;
        let escapes = || ProtocolError::BadOutputName { name: path.into() };
        let path = outputs::confined_path(path).ok_or_else(escapes)?;
        // Folders take disk too, so they count as files do.
        let entries = path.ancestors().filter(|entry| !entry.as_os_str().is_empty());
        self.entries.extend(entries.take(limits::PATH_DEPTH + 1).map(Path::to_owned));
        if self.entries.len() > limits::OUTPUT_FILES || !outputs::is_within_path_limits(path) {
            return stop_at(Limit::OutputFiles);
        }
        let Some(room) = self.room.checked_sub(size) else { return stop_at(Limit::Output) };
        self.room = room;

        let mut pending = folder.create(path).map_err(RunError::Io)?;
        self.record.note(|facts| facts.output_files.push(Fingerprint::default()));
        receive_file_data(&mut pending, size, channel, &self.record)?;
        if self.window.is_closed() {
            return Err(SessionError::Closed);
        }
        pending.finish().map_err(RunError::Io)?;
        self.update_delivered(|delivered| delivered.files.push(path.to_owned()));
        Ok(Continue(()))
    }

    fn update_delivered<T>(&self, update: impl FnOnce(&mut Delivered) -> T) -> T {
        update(&mut lock(&self.delivered))
    }
}

/// Receives `bytes` as if from a guest, and returns how much output that made. It is for the
/// fuzzer.
pub fn replay_guest(mut bytes: &[u8], folder: &Path, room: u64) -> u64 {
    let output = OutputFolder::new(folder.into()).ok();
    let delivered = Arc::<Mutex<Delivered>>::default();
    let stdout = Box::new(io::sink());
    let stderr = Box::new(io::sink());
    let _ = Receiver {
        stdout,
        stderr,
        output,
        room,
        entries: BTreeSet::new(),
        window: Arc::default(),
        delivered: delivered.clone(),
        record: Record::default(),
        architecture: Architecture::of_host(),
        tunnels: Weak::new(),
        can_pause: false,
    }
    .run(&mut bytes);
    let delivered = lock(&delivered);
    let files = delivered.files.iter().flat_map(|file| folder.join(file).metadata());
    delivered.stdout_bytes + delivered.stderr_bytes + files.map(|file| file.len()).sum::<u64>()
}

#[derive(Clone, Copy)]
enum Stream {
    Stdout,
    Stderr,
}

/// Copies the next `missing` bytes of file data from the guest into `pending`.
fn receive_file_data(
    pending: &mut OutputFile,
    mut missing: u64,
    channel: &mut impl Read,
    record: &Record,
) -> Result<(), SessionError> {
    while missing > 0 {
        match next_frame(channel)? {
            FromGuest::FileData(data) if (1..=missing).contains(&(data.len() as u64)) => {
                missing -= data.len() as u64;
                pending.append(&data).map_err(RunError::Io)?;
                record.note(|facts| Fingerprint::add_to_last(&mut facts.output_files, &data));
            }
            _ => return Err(violation("a file was not the size that it announced")),
        }
    }
    Ok(())
}

fn next_frame(channel: &mut impl Read) -> Result<FromGuest, SessionError> {
    FromGuest::read_from(channel).map_err(|error| match error.kind() {
        io::ErrorKind::InvalidData => ProtocolError::MalformedFrame(error).into(),
        _ => SessionError::Closed,
    })
}

fn end_of(summary: &Summary, architecture: Option<Architecture>) -> SessionEnd {
    let failed = summary.exit != Exit::Status(0);
    let ending = match summary.exit {
        Exit::ForbiddenSyscall(number) => Ending::forbidden(architecture, number),
        Exit::OutOfMemory => Ending::Limit { limit: Limit::Memory },
        _ if failed && summary.output_full => Ending::Limit { limit: Limit::Output },
        _ if failed && summary.tmp_full => Ending::Limit { limit: Limit::Tmp },
        Exit::Status(code) => Ending::Exited { code },
        Exit::Signal(signal) => Ending::Signalled { signal },
    };
    let exited = matches!(ending, Ending::Exited { .. });
    let complete = exited && !summary.killed_stragglers && !summary.output_full;
    SessionEnd { ending, complete, discarded_files: summary.unsent_files, is_paused: false }
}

fn stop_at(limit: Limit) -> Step {
    Ok(Break(SessionEnd::cut_short(Ending::Limit { limit })))
}

fn violation(what: &'static str) -> SessionError {
    ProtocolError::Violation { what }.into()
}

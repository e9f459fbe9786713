//! The guest's half of the conversation. Every frame is hostile.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::ops::ControlFlow::{self, Break, Continue};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use ampoule_attestations::text::excerpt;
use ampoule_protocol::{Exit, Frame, FromGuest, Summary};

use super::outputs::{self, OutputFile, OutputFolder};
use super::send::Window;
use super::session::{SessionError, Verdict};
use super::{Ending, Limit};
use crate::gateway::Tunnels;
use crate::{Fingerprint, Record, RunError, limits, lock};

/// What has been delivered so far.
#[derive(Debug, Clone, Default)]
pub(super) struct Tally {
    pub stdout_bytes: u64,
    pub stderr_bytes: u64,
    pub files: Vec<PathBuf>,
}

pub(super) struct Receiver {
    pub stdout: Box<dyn Write + Send>,
    pub stderr: Box<dyn Write + Send>,
    pub output: Option<OutputFolder>,
    /// The bytes of output still allowed.
    pub room: u64,
    /// The output files and folders so far.
    pub entries: BTreeSet<PathBuf>,
    pub window: Arc<Window>,
    pub tally: Arc<Mutex<Tally>>,
    pub record: Record,
    pub tunnels: Weak<Mutex<Option<Tunnels>>>,
}

type Step = Result<ControlFlow<Verdict>, SessionError>;

impl Receiver {
    pub fn run(mut self, channel: &mut impl Read) -> Result<Verdict, SessionError> {
        let mut tool_has_ended = false;
        loop {
            // Frames still queued when the call ended are not delivered late.
            if self.window.is_closed() {
                return Err(SessionError::Closed);
            }
            let step = match next_frame(channel)? {
                FromGuest::Stdout(data) if !tool_has_ended => self.forward(&data, Stream::Stdout),
                FromGuest::Stderr(data) if !tool_has_ended => self.forward(&data, Stream::Stderr),
                FromGuest::StdinTaken(count @ 1..) if self.window.refund(count as usize) => {
                    continue;
                }
                FromGuest::Tunnel(number, flow) if !tool_has_ended => {
                    let tunnels = self.tunnels.upgrade().ok_or(SessionError::Closed)?;
                    let received = lock(&tunnels).as_mut().map(|it| it.receive(number, flow));
                    received.unwrap_or(Err("it has no network")).map(Continue).map_err(violation)
                }
                FromGuest::OutputFile { path, size } => {
                    tool_has_ended = true;
                    self.save_file(&path, size, channel)
                }
                FromGuest::Ended(summary) => return Ok(verdict_on(&summary)),
                FromGuest::Failed(cause) => return Err(RunError::Guest(excerpt(cause)).into()),
                _ => Err(violation("it sent a frame out of order")),
            };
            if let Break(verdict) = step? {
                return Ok(verdict);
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
                return Ok(Break(Verdict::cut(Ending::OutputClosed)));
            }
            Err(error) => {
                let error =
                    io::Error::new(error.kind(), format!("cannot write the output: {error}"));
                return Err(RunError::Io(error).into());
            }
            Ok(()) => self.count(|tally| match stream {
                Stream::Stdout => tally.stdout_bytes += allowed.len() as u64,
                Stream::Stderr => tally.stderr_bytes += allowed.len() as u64,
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
        let escapes = || violation(&format!("it named an output file `{}`", excerpt(path)));
        let path = outputs::confined_path(path).ok_or_else(escapes)?;
        // Folders take disk too, so they count as files do.
        let entries = path.ancestors().filter(|entry| !entry.as_os_str().is_empty());
        self.entries.extend(entries.take(limits::PATH_DEPTH + 1).map(Path::to_owned));
        if self.entries.len() > limits::OUTPUT_FILES || !outputs::is_within_path_limits(path) {
            return stop_at(Limit::OutputFiles);
        }
        let Some(room) = self.room.checked_sub(size) else { return stop_at(Limit::Output) };
        self.room = room;

        let mut draft = folder.create(path).map_err(RunError::Io)?;
        self.record.note(|facts| facts.output_files.push(Fingerprint::default()));
        fill(&mut draft, size, channel, &self.record)?;
        if self.window.is_closed() {
            return Err(SessionError::Closed);
        }
        draft.finish().map_err(RunError::Io)?;
        self.count(|tally| tally.files.push(path.to_owned()));
        Ok(Continue(()))
    }

    fn count<T>(&self, update: impl FnOnce(&mut Tally) -> T) -> T {
        update(&mut lock(&self.tally))
    }
}

/// For the fuzzer: receives `bytes` as if from a guest, and returns how much output that made.
pub fn replay_guest(mut bytes: &[u8], folder: &Path, room: u64) -> u64 {
    let (output, tally) = (OutputFolder::new(folder.into()).ok(), Arc::<Mutex<Tally>>::default());
    let (stdout, stderr) = (Box::new(io::sink()), Box::new(io::sink()));
    let _ = Receiver {
        stdout,
        stderr,
        output,
        room,
        entries: BTreeSet::new(),
        window: Arc::default(),
        tally: tally.clone(),
        record: Record::default(),
        tunnels: Weak::new(),
    }
    .run(&mut bytes);
    let tally = lock(&tally);
    let files = tally.files.iter().flat_map(|file| folder.join(file).metadata());
    tally.stdout_bytes + tally.stderr_bytes + files.map(|file| file.len()).sum::<u64>()
}

#[derive(Clone, Copy)]
enum Stream {
    Stdout,
    Stderr,
}

fn fill(
    draft: &mut OutputFile,
    mut missing: u64,
    channel: &mut impl Read,
    record: &Record,
) -> Result<(), SessionError> {
    while missing > 0 {
        match next_frame(channel)? {
            FromGuest::FileData(data) if (1..=missing).contains(&(data.len() as u64)) => {
                missing -= data.len() as u64;
                draft.append(&data).map_err(RunError::Io)?;
                record.note(|facts| Fingerprint::add_to_last(&mut facts.output_files, &data));
            }
            _ => return Err(violation("a file was not the size that it announced")),
        }
    }
    Ok(())
}

fn next_frame(channel: &mut impl Read) -> Result<FromGuest, SessionError> {
    FromGuest::read_from(channel).map_err(|error| match error.kind() {
        io::ErrorKind::InvalidData => violation(&error.to_string()),
        _ => SessionError::Closed,
    })
}

fn verdict_on(summary: &Summary) -> Verdict {
    let failed = summary.exit != Exit::Status(0);
    let ending = match summary.exit {
        Exit::ForbiddenSyscall(number) => Ending::forbidden(number),
        Exit::OutOfMemory => Ending::Limit { limit: Limit::Memory },
        _ if failed && summary.output_full => Ending::Limit { limit: Limit::Output },
        _ if failed && summary.tmp_full => Ending::Limit { limit: Limit::Tmp },
        Exit::Status(code) => Ending::Exited { code },
        Exit::Signal(signal) => Ending::Signalled { signal },
    };
    let exited = matches!(ending, Ending::Exited { .. });
    let complete = exited && !summary.killed_stragglers && !summary.output_full;
    Verdict { ending, complete, discarded_files: summary.unsent_files }
}

fn stop_at(limit: Limit) -> Step {
    Ok(Break(Verdict::cut(Ending::Limit { limit })))
}

fn violation(cause: &str) -> SessionError {
    RunError::Protocol(cause.into()).into()
}

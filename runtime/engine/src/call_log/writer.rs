//! Adds records to a log, one process at a time, and finishes what a killed process left.

use std::fs::File;
use std::io::{self, BufReader, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use ampoule_admission::AuditKey;
use ampoule_base::Digest;

use super::destination::Destination;
use super::link::{self, LinesAbove, Link};
use super::reader::{LogLines, LoggedCall};
use super::state::{ChainEnd, LockedEnd, Place, StartRecord, StateFolder};

/// How long a write waits for the reader of a stream.
const STREAM_WAIT: Duration = Duration::from_secs(5);
/// How long it waits if that reader has already kept one write waiting in vain.
const SHORT_STREAM_WAIT: Duration = Duration::from_millis(100);

/// The right to write one log, until it is dropped.
pub(super) struct Writer<'a> {
    destination: Destination,
    key: &'a AuditKey,
    state: &'a StateFolder,
    lock: LockedEnd,
    end: ChainEnd,
    /// The file's length and its lines, unless it is a stream or cannot be read.
    file: Option<(u64, LinesAbove)>,
    /// Whether what was written last lacks its line break.
    is_in_line: bool,
}

impl<'a> Writer<'a> {
    pub fn open(path: &Path, key: &'a AuditKey, state: &'a StateFolder) -> io::Result<Self> {
        // The time runs from before the lock, or each waiting call would add its own to the next's.
        let asked = Instant::now();
        let (lock, end) = state.lock()?;
        let deadline = asked + if end.is_cut { SHORT_STREAM_WAIT } else { STREAM_WAIT };
        let destination = Destination::open(path, deadline)?;
        let is_in_line = end.is_cut;
        let mut writer = Self { destination, key, state, lock, end, file: None, is_in_line };
        if let Some(file) = writer.destination.reader() {
            writer.catch_up(file)?;
        }
        for call in writer.state.started_calls(&writer.lock, false)? {
            writer.append(&call.line, Some(&call.id))?;
        }
        Ok(writer)
    }

    pub fn require_room(&mut self) -> io::Result<()> {
        self.destination.require_room().map_err(|error| self.note_failure(error))
    }

    /// Records that the tool of the call `id` is about to start.
    pub fn start(&mut self, id: &str, line: &str) -> io::Result<StartRecord> {
        self.require_room()?;
        self.state.start(&self.lock, id, line)
    }

    /// Signs `line` as the chain's next record, and writes it. `started` is the call's id, if its
    /// start was recorded.
    pub fn append(&mut self, line: &str, started: Option<&str>) -> io::Result<()> {
        let link = Link {
            format: link::FORMAT,
            id: self.end.chain.clone(),
            number: self.end.number + 1,
            previous: self.end.digest,
            above: self.file.map(|(_, lines)| lines),
            key: self.key.public_key().fingerprint(),
        };
        let line = link.sign(line, self.key)?;
        let line_break = if self.is_in_line { "\n" } else { "" };
        let written = self.destination.write(format!("{line_break}{line}\n").as_bytes());
        written.map_err(|error| self.note_failure(error))?;
        let digest = Digest::of(&line);
        let place = self.file.map(|(length, lines)| {
            let start = length + line_break.len() as u64;
            Place { start, end: start + line.len() as u64 + 1, digest, lines: lines.and(digest) }
        });
        self.file = place.map(|place| (place.end, place.lines));
        self.is_in_line = false;
        self.advance(digest, place, started)
    }

    fn note_failure(&mut self, error: io::Error) -> io::Error {
        self.end.is_cut = matches!(self.destination, Destination::Stream { .. });
        let _ = self.lock.save(&self.end);
        error
    }

    /// Makes the line with `digest` the chain's end.
    fn advance(
        &mut self,
        digest: Digest,
        place: Option<Place>,
        id: Option<&str>,
    ) -> io::Result<()> {
        id.into_iter().for_each(|id| self.state.forget(&self.lock, id));
        self.end.number += 1;
        self.end.digest = Some(digest);
        self.end.place = place;
        self.end.is_cut = false;
        self.lock.save(&self.end)
    }

    /// Reads what has been added to `file` since the last line that is known, or all of a file that
    /// does not hold that line. Usually that is nothing.
    fn catch_up(&mut self, mut file: File) -> io::Result<()> {
        let known = self.end.place.filter(|place| is_in(&file, place));
        let (first, mut above) =
            known.map_or((0, LinesAbove::none()), |place| (place.end, place.lines));
        file.seek(SeekFrom::Start(first))?;
        let mut lines = LogLines::new(BufReader::new(file));
        let mut length = first;
        self.is_in_line = false;
        while let Some(line) = lines.next_line()? {
            // A writer was killed in the middle of a record, which is written again from its start.
            let is_part_of_a_record = !line.is_terminated
                && line.text.iter().zip(b"{\"a").all(|(found, usual)| found == usual)
                && !line.text.is_empty()
                && serde_json::from_slice::<serde::de::IgnoredAny>(line.text)
                    .is_err_and(|error| error.is_eof());
            if is_part_of_a_record && self.destination.truncate(length).is_ok() {
                break;
            }
            let start = length;
            length += line.bytes;
            self.is_in_line = !line.is_terminated;
            if line.text.is_empty() {
                continue;
            }
            let digest = Digest::of(line.text);
            above = above.and(digest);
            if line.is_terminated {
                self.end.place = Some(Place { start, end: length, digest, lines: above });
            }
            // A writer was killed after it wrote this record, and before it noted that.
            if self.is_next_record(line.text) {
                let id = LoggedCall::parse(line.text).and_then(|call| call.id);
                self.advance(digest, self.end.place, id.as_deref())?;
            }
        }
        self.file = Some((length, above));
        // A long log of the first release is read once, and not at every check.
        if length > first { self.lock.save(&self.end) } else { Ok(()) }
    }

    fn is_next_record(&self, line: &[u8]) -> bool {
        let follows = |link: Link| link.id == self.end.chain && link.previous == self.end.digest;
        Link::claimed_by(line).is_some_and(follows)
            && link::is_signed_by(line, self.key.public_key())
    }
}

/// Returns whether `file` still has the line of `place` there.
fn is_in(file: &File, place: &Place) -> bool {
    let length = place.end.saturating_sub(place.start).min(LoggedCall::MAX_LINE.bytes());
    let mut line = vec![0; length as usize];
    file.read_exact_at(&mut line, place.start).is_ok()
        && line.ends_with(b"\n")
        && Digest::of(line.trim_ascii()) == place.digest
}

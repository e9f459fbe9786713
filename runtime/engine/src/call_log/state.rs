//! What a host remembers of one log: where its chain ends, and which calls have started.
//!
//! It is kept beside the key and not beside the log. Whoever can write only the log therefore cannot
//! hide a running call, or make the next record follow an end that they have cut.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use ampoule_base::files::failed_to;
use ampoule_base::{Digest, random_bytes};
use serde::{Deserialize, Serialize};

use super::destination::STDERR;
use super::link::LinesAbove;
use crate::AuditFolder;

const FORMAT: u32 = 1;
const END_FILE: &str = "end.json";
/// The end's file is padded to this size and overwritten in place, which a full disk allows.
const END_SIZE: usize = 512;

/// The folder that holds one log's state.
#[derive(Debug, Clone)]
pub(super) struct StateFolder(PathBuf);

/// The last record of a chain.
#[derive(Serialize, Deserialize)]
pub(super) struct ChainEnd {
    format: u32,
    pub chain: String,
    /// The record's number, which is 0 until there is one.
    pub number: u64,
    pub digest: Option<Digest>,
    /// The last line that has been read or written, if the log is a file that can be read.
    pub place: Option<Place>,
    /// Whether a later write to a stream failed, and may have left part of a line.
    pub is_cut: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Place {
    /// The offset of the line's first byte.
    pub start: u64,
    /// The offset after its line break.
    pub end: u64,
    /// The line's own digest.
    pub digest: Digest,
    /// The file's lines up to there.
    pub lines: LinesAbove,
}

/// The file of a chain's end. No other writer of the log can work until this is dropped.
pub(super) struct LockedEnd(File);

/// The record of a call's start. It is locked while the call runs, so one that is not locked is from
/// a process that has died, or that could not write the log.
pub(super) struct StartRecord(File);

/// A call whose tool has started, and that has no line in the log yet.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct UnfinishedCall {
    /// The call's id.
    pub id: String,
    /// The line that the log gets if the call's process does not write one. It is not yet signed.
    pub line: String,
    /// Whether that process is still making the call.
    pub is_running: bool,
}

impl StateFolder {
    /// Returns the state of the log at `path`. Links are not resolved, or whoever can replace the log
    /// with one could move calls to another chain.
    pub fn of(audit: &AuditFolder, path: &Path) -> Self {
        let name = std::path::absolute(path)
            .ok()
            .filter(|_| path != Path::new(STDERR))
            .unwrap_or(path.into());
        Self(audit.path().join("logs").join(Digest::of(name.as_os_str().as_encoded_bytes()).hex()))
    }

    /// Waits for other writers, and returns the chain's end. A log without a chain gets a new one.
    pub fn lock(&self) -> io::Result<(LockedEnd, ChainEnd)> {
        let path = self.0.join(END_FILE);
        let lock = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
            let file =
                File::options().read(true).write(true).create(true).truncate(false).open(&path)?;
            file.lock()?;
            let locked = LockedEnd(file);
            if let Some(end) = locked.read()? {
                return Ok((locked, end));
            }
            let chain = format!("{:032x}", u128::from_ne_bytes(random_bytes()?));
            let end = ChainEnd {
                format: FORMAT,
                chain,
                number: 0,
                digest: None,
                place: None,
                is_cut: false,
            };
            locked.save(&end).map(|()| (locked, end))
        };
        lock().map_err(|error| failed_to("use", &path, &error))
    }

    /// Returns the chain's end, if this host has written the log.
    pub fn read_end(&self) -> io::Result<Option<ChainEnd>> {
        self.lock_for_reading()?.map_or(Ok(None), |locked| locked.read())
    }

    fn lock_for_reading(&self) -> io::Result<Option<LockedEnd>> {
        let path = self.0.join(END_FILE);
        match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            opened => opened
                .and_then(|file| file.lock_shared().map(|()| Some(LockedEnd(file))))
                .map_err(|error| failed_to("read", &path, &error)),
        }
    }

    /// Records the start of the call `id`, which `line` describes.
    pub fn start(&self, _: &LockedEnd, id: &str, line: &str) -> io::Result<StartRecord> {
        let path = self.0.join(id);
        let create = || {
            let mut file = File::options().append(true).create_new(true).mode(0o600).open(&path)?;
            file.lock()?;
            file.write_all(format!("{line}\n").as_bytes()).map(|()| StartRecord(file))
        };
        create().map_err(|error| {
            let _ = fs::remove_file(&path);
            failed_to("record the call's start in", &self.0, &error)
        })
    }

    /// Removes the record of the start of the call `id`, which now has its line.
    pub fn forget(&self, _: &LockedEnd, id: &str) {
        let _ = fs::remove_file(self.0.join(id));
    }

    pub fn unfinished(&self) -> io::Result<Vec<UnfinishedCall>> {
        let Some(locked) = self.lock_for_reading()? else { return Ok(Vec::new()) };
        self.started_calls(&locked, true)
    }

    /// Lists the calls that have started, oldest first, with or without those that are running.
    pub fn started_calls(
        &self,
        _: &LockedEnd,
        with_running: bool,
    ) -> io::Result<Vec<UnfinishedCall>> {
        let mut calls = Vec::new();
        for entry in fs::read_dir(&self.0)? {
            let id = entry?.file_name().to_string_lossy().into_owned();
            if !id.starts_with("call-") {
                continue;
            }
            let file = File::open(self.0.join(&id))?;
            let is_running = file.try_lock_shared().is_err();
            if is_running && !with_running {
                continue;
            }
            // Only a line that was cut off can end in part of a character, and that is not used.
            let text = String::from_utf8_lossy(&fs::read(self.0.join(&id))?).into_owned();
            match text.rsplit_once('\n').and_then(|(whole_lines, _)| whole_lines.lines().last()) {
                Some(line) => {
                    let call = UnfinishedCall { id, line: line.into(), is_running };
                    calls.push((file.metadata()?.modified()?, call));
                }
                // Its process died before the record was whole, so its tool never started.
                None => drop(fs::remove_file(self.0.join(&id))),
            }
        }
        calls.sort_by_key(|(time, _)| *time);
        Ok(calls.into_iter().map(|(_, call)| call).collect())
    }
}

impl LockedEnd {
    fn read(&self) -> io::Result<Option<ChainEnd>> {
        let mut text = [0; END_SIZE];
        let length = self.0.read_at(&mut text, 0)?;
        match serde_json::from_slice::<ChainEnd>(&text[..length]) {
            Ok(end) if end.format == FORMAT => Ok(Some(end)),
            _ if length == 0 => Ok(None),
            _ => Err(io::Error::other(
                "it is damaged or from a later release; remove it, and the log starts a new chain",
            )),
        }
    }

    pub fn save(&self, end: &ChainEnd) -> io::Result<()> {
        self.0.write_all_at(format!("{:END_SIZE$}", serde_json::to_string(end)?).as_bytes(), 0)
    }
}

impl StartRecord {
    /// Adds the call's true line, which takes the place of the one that says it was interrupted.
    pub fn note_end(&mut self, line: &str) {
        let _ = self.0.write_all(format!("{line}\n").as_bytes());
    }
}

// A VMM that is just being started may hold a copy of a descriptor, so closing would not unlock it.
impl Drop for LockedEnd {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

impl Drop for StartRecord {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

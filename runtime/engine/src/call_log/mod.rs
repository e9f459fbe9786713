//! One signed line of JSON for each call and each refusal. It holds digests, and never contents.
//!
//! `entry` makes a call's line, `link` chains and signs it, and `destination` writes it. `state` is
//! what the host remembers apart from the log: the chain's end, and the calls that are running.
//! `reader` and `verify` read a log back.

mod destination;
mod entry;
mod link;
mod reader;
mod state;
#[cfg(test)]
mod tests;
mod verify;
mod writer;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use ampoule_base::error::Coded;
use ampoule_base::lock;
use ampoule_store::Home;

pub use self::entry::LogEntry;
pub use self::reader::{Line, LogLines, LoggedCall};
use self::state::StateFolder;
pub use self::state::UnfinishedCall;
pub use self::verify::{ChainSummary, LogFault, LogVerifier, Verification};
use self::writer::Writer;
use crate::{AuditFolder, CallError, Outcome};

/// A file that gains a line for each call. Give it to a [`crate::Pool`], or use [`Self::run`].
#[derive(Debug, Clone)]
pub struct CallLog {
    path: PathBuf,
    audit: AuditFolder,
    state: StateFolder,
}

impl CallLog {
    /// Names the log at `path`, where `-` means stderr. The audit key of `home` signs it.
    pub fn at(home: &Home, path: impl Into<PathBuf>) -> Self {
        Self::signed_by(AuditFolder::of(home), path)
    }

    /// Names the log at `path`, whose key and state are in `audit`.
    pub fn signed_by(audit: AuditFolder, path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        Self { state: StateFolder::of(&audit, &path), path, audit }
    }

    /// Names the usual log, `calls.jsonl` in `home`.
    pub fn in_home(home: &Home) -> Self {
        Self::at(home, home.folder().join("calls.jsonl"))
    }

    /// Returns the log's path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns the folder of the key that signs this log.
    pub fn audit_folder(&self) -> &AuditFolder {
        &self.audit
    }

    /// Fails if a call could not be logged now. Like every write, it first logs the calls that a
    /// killed process left.
    pub fn check(&self) -> Result<(), CallError> {
        self.write(|writer| writer.require_room())
    }

    /// Makes `call`, which must carry the record of `entry`, and logs what came of it.
    ///
    /// No tool starts until its start is recorded, and a result that could not be logged is not
    /// returned.
    pub fn run<T, E>(&self, entry: &LogEntry, call: impl FnOnce() -> Result<T, E>) -> Result<T, E>
    where
        T: AsRef<Outcome>,
        E: Coded + From<CallError>,
    {
        let _span = tracing::info_span!("logged", id = %entry.id()).entered();
        let started = Arc::new(Mutex::new(None));
        let log = self.clone();
        let header = entry.header().clone();
        let slot = started.clone();
        entry.record().before_start(move |facts| {
            let start =
                log.write(|writer| writer.start(&header.id, &header.interrupted_line(facts)));
            *lock(&slot) = Some(start.map_err(io::Error::other)?);
            Ok(())
        });
        let result = call();
        let line = entry.line(result.as_ref().map(T::as_ref).map_err(|error| error as _));
        let mut started = lock(&started).take();
        // If the log cannot take the line now, a later write finds it with the record of the start.
        started.iter_mut().for_each(|started| started.note_end(&line));
        self.write(|writer| writer.append(&line, started.as_ref().map(|_| entry.id())))?;
        result
    }

    /// Lists the calls that have started and have no line yet, oldest first.
    pub fn unfinished(&self) -> io::Result<Vec<UnfinishedCall>> {
        self.state.unfinished()
    }

    /// Tells `verifier` where this host last left the log, so that it finds a cut-off end, and returns
    /// whether that is known. Call this before reading the log, which may grow meanwhile.
    pub fn expect_end_in(&self, verifier: &mut LogVerifier) -> io::Result<bool> {
        if let Some(end) = self.state.read_end()?
            && let Some(digest) = end.digest
        {
            verifier.expect_end(end.chain, end.number, digest);
            return Ok(true);
        }
        Ok(false)
    }

    fn write<T>(&self, work: impl FnOnce(&mut Writer) -> io::Result<T>) -> Result<T, CallError> {
        let write = || work(&mut Writer::open(&self.path, self.audit.key()?, &self.state)?);
        write().map_err(|source| CallError::Log { path: self.path.clone(), source })
    }
}

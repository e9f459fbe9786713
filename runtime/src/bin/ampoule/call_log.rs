//! One line of JSON for each call and each refusal. It holds digests, and never contents.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use ampoule::attestations::files::failed_to;
use ampoule::attestations::text::excerpt;
use ampoule::{Home, Outcome, Record};
use jiff::Timestamp;
use rustix::rand::{GetRandomFlags, getrandom};
use serde_json::json;

use crate::failure::{classify, status_of};

pub const FORMAT: u32 = 1;

pub struct CallLog(PathBuf);

/// A call that has been asked for, and is yet to be logged.
pub struct Entry {
    /// Random, so that nobody can guess at another's output folder.
    pub id: String,
    pub record: Record,
    caller: String,
    image: String,
    time: Timestamp,
    pub started: Instant,
}

pub fn default_path(home: &Home) -> PathBuf {
    home.folder().join("calls.jsonl")
}

impl Entry {
    pub fn new(caller: &str, image: &str) -> io::Result<Self> {
        let mut random = [0; 8];
        getrandom(&mut random, GetRandomFlags::empty())?;
        Ok(Self {
            id: format!("call-{:016x}", u64::from_ne_bytes(random)),
            record: Record::start(),
            caller: excerpt(caller),
            image: excerpt(image),
            time: Timestamp::now(),
            started: Instant::now(),
        })
    }
}

impl CallLog {
    /// `-` is stderr.
    pub fn at(path: &Path) -> Self {
        Self(path.into())
    }

    /// No call should start that cannot be logged.
    pub fn check(&self) -> io::Result<()> {
        self.write(b"")
    }

    pub fn append(
        &self,
        entry: &Entry,
        result: Result<&Outcome, &anyhow::Error>,
    ) -> io::Result<()> {
        let facts = entry.record.facts();
        let exchanges = facts.traffic.exchanges();
        // Not an error's message, which may quote the caller or the guest.
        let (status, ending) = match result {
            Ok(outcome) => (outcome.ending.status(), json!(outcome.ending)),
            Err(error) => {
                let (kind, code) = classify(error);
                (status_of(error), json!({ "kind": kind, "code": code }))
            }
        };
        let mut line = json!(facts);
        for (name, value) in [
            ("format", json!(FORMAT)),
            ("id", json!(entry.id)),
            ("time", json!(entry.time)),
            ("caller", json!(entry.caller)),
            ("image", json!(entry.image)),
            ("status", json!(status)),
            ("ending", ending),
            ("requests", json!(exchanges.len())),
            ("denied_requests", json!(exchanges.iter().filter(|it| it.denied.is_some()).count())),
            ("duration_ms", json!(entry.started.elapsed().as_millis())),
        ] {
            line[name] = value;
        }
        self.write(format!("{line}\n").as_bytes())
    }

    /// Opens the file each time, so that it can be rotated by renaming it.
    fn write(&self, line: &[u8]) -> io::Result<()> {
        let append = || {
            if self.0 == Path::new("-") {
                return io::stderr().write_all(line);
            }
            let mut file = File::options().append(true).create(true).mode(0o600).open(&self.0)?;
            file.lock()?;
            let length = file.metadata()?.len();
            // A full disk must not leave half a line, which would spoil the next one too.
            let written = file.write_all(line).inspect_err(|_| drop(file.set_len(length)));
            // A VMM that is just being started may hold a copy of the descriptor.
            file.unlock().and(written)
        };
        append().map_err(|error| failed_to("write the call log", &self.0, &error))
    }
}

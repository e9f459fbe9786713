//! One line of JSON for each call and each refusal. It holds digests, and never contents.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ampoule_admission::ToolName;
use ampoule_base::error::Coded;
use ampoule_base::text::{decode_utf8, excerpt};
use ampoule_base::{Digest, Size, random_bytes};
use ampoule_store::{Home, ImageRef, Selector};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{CallError, Outcome, Record};

const FORMAT: u32 = 1;

/// A file that gains a line for each call. Give it to a [`crate::Pool`], or use [`Self::run`].
#[derive(Debug, Clone)]
pub struct CallLog(PathBuf);

/// A call that has been asked for, and is yet to be logged.
#[derive(Debug)]
pub struct LogEntry {
    id: String,
    record: Record,
    caller: String,
    image: String,
    time: Timestamp,
    started: Instant,
}

impl LogEntry {
    /// Notes that `caller` asks for `image` now. The default caller is this process's user.
    /// `record` is the one that the call's [`crate::Request`] carries, and is made to keep facts.
    pub fn new(caller: Option<&str>, image: &str, record: &mut Record) -> io::Result<Self> {
        record.ensure_started();
        Ok(Self {
            id: format!("call-{:016x}", u64::from_ne_bytes(random_bytes()?)),
            record: record.clone(),
            caller: caller
                .map_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()), excerpt),
            image: excerpt(image),
            time: Timestamp::now(),
            started: Instant::now(),
        })
    }

    /// Returns the call's id. It is random, so that nobody can guess another call's output folder.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Returns the record from which the line will be made.
    pub fn record(&self) -> &Record {
        &self.record
    }

    /// Returns how long ago the call was asked for.
    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    fn to_json(&self, result: Result<&Outcome, &dyn Coded>) -> Value {
        let facts = self.record.facts();
        let exchanges = facts.traffic.exchanges();
        let denied = exchanges.iter().filter(|exchange| exchange.denied.is_some());
        // An error's message is left out, since it may quote the caller or the guest.
        let (status, ending) = match result {
            Ok(outcome) => (outcome.ending.status(), json!(outcome.ending)),
            Err(error) => (error.status(), json!({ "kind": error.kind(), "code": error.code() })),
        };
        let mut line = json!(facts);
        for (name, value) in [
            ("format", json!(FORMAT)),
            ("id", json!(self.id)),
            ("time", json!(self.time)),
            ("caller", json!(self.caller)),
            ("image", json!(self.image)),
            ("status", json!(status)),
            ("ending", ending),
            ("requests", json!(exchanges.len())),
            ("denied_requests", json!(denied.count())),
            ("duration_ms", json!(self.elapsed().as_millis())),
        ] {
            line[name] = value;
        }
        line
    }
}

impl CallLog {
    /// Names the log at `path`, where `-` means stderr.
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    /// Names the usual log, `calls.jsonl` in `home`.
    pub fn in_home(home: &Home) -> Self {
        Self(home.folder().join("calls.jsonl"))
    }

    /// Returns the log's path.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Fails if the log cannot be opened for writing.
    pub fn check(&self) -> Result<(), CallError> {
        self.write(b"")
    }

    /// Makes `call`, and logs what came of it.
    ///
    /// A call that cannot be logged is not made, and a result that could not be logged is not
    /// returned.
    pub fn run<T, E>(&self, entry: &LogEntry, call: impl FnOnce() -> Result<T, E>) -> Result<T, E>
    where
        T: AsRef<Outcome>,
        E: Coded + From<CallError>,
    {
        let _span = tracing::info_span!("logged", id = %entry.id).entered();
        let result = self.check().map_err(E::from).and_then(|()| call());
        let line = entry.to_json(result.as_ref().map(T::as_ref).map_err(|error| error as _));
        self.write(format!("{line}\n").as_bytes())?;
        result
    }

    /// Appends `line`. The file is opened each time, so that it can be rotated by renaming it.
    fn write(&self, line: &[u8]) -> Result<(), CallError> {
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
        append().map_err(|source| CallError::Log { path: self.0.clone(), source })
    }
}

/// One line of a call log, read back.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct LoggedCall {
    /// The whole line.
    pub json: Value,
    /// The exact image that ran, or `None` if the call never reached a sandbox.
    pub image: Option<ImageRef>,
}

impl LoggedCall {
    /// The longest line worth reading. One with the most files takes about a megabyte.
    pub const MAX_LINE: Size = Size::mib(4);

    /// Reads `line`, if it is a call in a format that this release knows.
    pub fn parse(line: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct Fields {
            format: u32,
            tool: Option<ToolName>,
            measurement: Option<Digest>,
            backend: Option<String>,
        }
        let json =
            serde_json::from_str(decode_utf8(line)?.trim_ascii()).ok().filter(Value::is_object)?;
        let fields = Fields::deserialize(&json).ok().filter(|fields| fields.format == FORMAT)?;
        let ran = fields.backend.and(fields.tool).zip(fields.measurement);
        let image = ran.map(|(tool, digest)| ImageRef::Stored(tool, Selector::Measurement(digest)));
        Some(Self { json, image })
    }
}

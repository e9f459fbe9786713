//! Makes a call's line from its facts.

use std::io;
use std::time::{Duration, Instant};

use ampoule_base::error::Coded;
use ampoule_base::random_bytes;
use ampoule_base::text::excerpt;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{Facts, Outcome, Record};

/// The version of a line's fields. Those that chain and sign it have a version of their own.
pub(super) const FORMAT: u32 = 1;

/// A call that has been asked for, and is yet to be logged.
#[derive(Debug)]
pub struct LogEntry {
    header: Header,
    record: Record,
}

/// What is known of a call from the moment that it is asked for.
#[derive(Debug, Clone)]
pub(crate) struct Header {
    pub id: String,
    pub caller: String,
    pub time: Timestamp,
    image: String,
    started: Instant,
}

/// The ending of a call whose process died while its tool was running.
struct Interrupted;

impl Coded for Interrupted {
    fn code(&self) -> &'static str {
        "interrupted"
    }
}

impl LogEntry {
    /// Notes that `caller` asks for `image` now. The default caller is this process's user.
    /// `record` is the one that the call's [`crate::Request`] carries, and is made to keep facts.
    pub fn new(caller: Option<&str>, image: &str, record: &mut Record) -> io::Result<Self> {
        record.ensure_started();
        let header = Header {
            id: format!("call-{:016x}", u64::from_ne_bytes(random_bytes()?)),
            caller: caller
                .map_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()), excerpt),
            image: excerpt(image),
            time: Timestamp::now(),
            started: Instant::now(),
        };
        Ok(Self { header, record: record.clone() })
    }

    /// Returns the call's id. It is random, so that nobody can guess another call's output folder.
    pub fn id(&self) -> &str {
        &self.header.id
    }

    /// Returns the record from which the line will be made.
    pub fn record(&self) -> &Record {
        &self.record
    }

    /// Returns how long ago the call was asked for.
    pub fn elapsed(&self) -> Duration {
        self.header.started.elapsed()
    }

    pub(crate) fn header(&self) -> &Header {
        &self.header
    }

    /// Returns the line, not yet signed, of a call that ended with `result`.
    pub(super) fn line(&self, result: Result<&Outcome, &dyn Coded>) -> String {
        self.header.line(&self.record.facts(), result)
    }
}

impl Header {
    /// Returns the line that the call gets if this process does not live to log its end.
    pub(super) fn interrupted_line(&self, facts: &Facts) -> String {
        self.line(facts, Err(&Interrupted))
    }

    fn line(&self, facts: &Facts, result: Result<&Outcome, &dyn Coded>) -> String {
        let exchanges = facts.traffic.exchanges();
        let denied = exchanges.iter().filter(|exchange| exchange.denied.is_some());
        // An error's message is left out, since it may quote the caller or the guest.
        let (status, ending) = match result {
            Ok(outcome) => (outcome.ending.status(), json!(outcome.ending)),
            Err(error) => (error.status(), json!({ "kind": error.kind(), "code": error.code() })),
        };
        let mut line: Value = json!(facts);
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
            ("duration_ms", json!(self.started.elapsed().as_millis())),
        ] {
            line[name] = value;
        }
        line.to_string()
    }
}

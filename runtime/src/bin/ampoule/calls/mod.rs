//! `ampoule calls`: finds calls in logs, judges their images again, and verifies the logs.

mod filter;
mod source;
mod verify;

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use ampoule_base::error::{Coded, FAILED, REFUSED};
use ampoule_base::files::failed_to;
use ampoule_base::text::{is_deceptive, printable_path};
use ampoule_engine::{
    AuditFolder, CallError, CallLog, Launcher, LogLines, LoggedCall, Preferences,
};
use ampoule_store::{HostPolicy, ImageRef};
use anyhow::{Context, Result};
use serde_json::{Value, json};

use self::filter::Filter;
use crate::host::Host;
use crate::printer;

#[derive(clap::Args)]
pub struct Options {
    /// The logs to read, oldest first; `-` is stdin [default: $AMPOULE_HOME/calls.jsonl]
    #[arg(value_name = "FILE", env = "AMPOULE_CALL_LOG")]
    logs: Vec<PathBuf>,
    #[command(flatten)]
    filter: Filter,
    /// Only calls that ran an image which the policy now refuses, or which is no longer in the store
    #[arg(long, conflicts_with = "verify")]
    now_refused: bool,
    /// Print the calls that are running now, in place of the logged ones
    #[arg(long, conflicts_with = "verify")]
    running: bool,
    /// Check that no line was changed, dropped, reordered or inserted
    #[arg(long, conflicts_with = "Filter")]
    verify: bool,
    #[command(flatten)]
    verifying: verify::Options,
    /// Print the public key of this host's logs and receipts, and make the key if there is none
    #[arg(long, conflicts_with_all = ["Filter", "now_refused", "running", "verify"])]
    public_key: bool,
}

/// Prints the calls that a filter lets through.
struct Search<'a> {
    host: &'a Host,
    filter: &'a Filter,
    /// The policy under which each image is judged again, for `--now-refused`.
    policy: Option<HostPolicy>,
    /// Each image is judged once, however many calls ran it.
    refusals: BTreeMap<String, Option<Value>>,
    out: BufWriter<io::StdoutLock<'static>>,
    status: u8,
}

/// Prints the logged calls. The exit status says whether a call's image is now refused, or else
/// whether a line could not be read.
pub fn run(host: &Host, options: Options) -> Result<u8> {
    let mut paths = options.logs;
    if paths.is_empty() {
        paths.push(CallLog::in_home(&host.home).path().into());
    }
    let audit = AuditFolder::for_reading(&host.home);
    let logs: Vec<_> = paths.iter().map(|path| CallLog::signed_by(audit.clone(), path)).collect();
    if options.public_key {
        return printer::result(audit.key()?.public_key().to_string().trim_end()).map(|()| 0);
    }
    if options.verify {
        return verify::run(host, &logs, &options.verifying);
    }
    let mut search = Search {
        host,
        filter: &options.filter,
        policy: options.now_refused.then(|| host.policy()).transpose()?,
        refusals: BTreeMap::new(),
        out: BufWriter::new(io::stdout().lock()),
        status: 0,
    };
    let searched = logs.iter().try_for_each(|log| search.in_log(log, options.running));
    match searched.and_then(|()| search.out.flush().context("cannot write to stdout")) {
        // Whoever was reading has all that they want.
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            Ok(search.status)
        }
        searched => searched.map(|()| search.status),
    }
}

impl Search<'_> {
    fn in_log(&mut self, log: &CallLog, only_running: bool) -> Result<()> {
        if !only_running {
            let unreadable = |error| failed_to("read", log.path(), &error);
            let mut lines = LogLines::new(source::open(log.path()).map_err(unreadable)?);
            while let Some(line) = lines.next_line().map_err(unreadable)? {
                if !line.text.is_empty() && !self.consider(line.text)? {
                    let path = printable_path(log.path());
                    let number = line.number;
                    printer::warning(format_args!(
                        "{path}:{number} is no call that this release can read; skipped"
                    ));
                    self.status = self.status.max(FAILED);
                }
            }
        }
        // A killed process's calls get their lines at the next write, and are shown until then.
        let unfinished = match log.unfinished() {
            Err(error) if only_running => return Err(error.into()),
            // What comes on stdin need not be this host's own log on stderr.
            _ if !only_running && source::is_stdin(log.path()) => Vec::new(),
            listed => listed.unwrap_or_default(),
        };
        for call in unfinished.into_iter().filter(|call| call.is_running == only_running) {
            let mut line: Value = serde_json::from_str(&call.line)?;
            if call.is_running {
                line["ending"] = json!({ "kind": "running" });
                line["status"] = Value::Null;
            }
            self.consider(line.to_string().as_bytes())?;
        }
        Ok(())
    }

    /// Prints `line` if it is wanted, and returns whether it is a call at all.
    fn consider(&mut self, line: &[u8]) -> Result<bool> {
        let Some(call) = LoggedCall::parse(line) else { return Ok(false) };
        if !self.filter.matches(&call) {
            return Ok(true);
        }
        match (&self.policy, call.image_that_ran()) {
            (None, _) => self.print(&String::from_utf8_lossy(line))?,
            (Some(policy), Some(image)) => {
                let judge = || refusal_of(self.host, &image, policy);
                if let Some(refusal) = self.refusals.entry(image.to_string()).or_insert_with(judge)
                {
                    let mut json: Value = serde_json::from_slice(line)?;
                    json["now"] = refusal.clone();
                    self.print(&json.to_string())?;
                    self.status = REFUSED;
                }
            }
            (Some(_), None) => {}
        }
        Ok(true)
    }

    /// Prints a line of JSON as it is, so that its signature holds, unless it could drive a terminal.
    fn print(&mut self, line: &str) -> Result<()> {
        let is_plain = line.is_ascii() && !line.contains('\r') && !line.contains('\x7f');
        let escape = |character: char| match character {
            '\r' | '\t' => " ".into(),
            _ if is_deceptive(character) => character
                .encode_utf16(&mut [0; 2])
                .iter()
                .map(|unit| format!("\\u{unit:04x}"))
                .collect(),
            _ => character.to_string(),
        };
        let written = match is_plain {
            true => writeln!(self.out, "{line}"),
            false => writeln!(self.out, "{}", String::from_iter(line.chars().map(escape))),
        };
        written.context("cannot write to stdout")
    }
}

/// Says why a call on `image` would now be refused, if it would.
fn refusal_of(host: &Host, image: &ImageRef, policy: &HostPolicy) -> Option<Value> {
    let check = || -> Result<(), CallError> {
        let admitted = host.home.admit(image, policy)?;
        Ok(Launcher::new(policy, Preferences::default())?.check(admitted.manifest())?)
    };
    let error = check().err()?;
    Some(json!({ "code": error.code(), "message": error.to_string().lines().next() }))
}

//! `ampoule calls`: reads call logs, and judges their images again.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use ampoule::attestations::files::failed_to;
use ampoule::attestations::text::printable_path;
use ampoule::attestations::{Digest, Policy, ToolName};
use ampoule::{ImageRef, Launcher, Preferences, Selector};
use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::failure::{FAILED, REFUSED, classify};
use crate::{Host, call_log, printer};

/// A line with the most input and output files takes about a megabyte.
const MAX_LINE: u64 = 4 << 20;

#[derive(clap::Args)]
pub struct Options {
    /// The logs to read; `-` is stdin [default: $AMPOULE_HOME/calls.jsonl]
    #[arg(value_name = "FILE", env = "AMPOULE_CALL_LOG")]
    logs: Vec<PathBuf>,
    /// Only calls that ran an image which the policy now refuses, or which is no longer in the store
    #[arg(long)]
    now_refused: bool,
}

#[derive(Deserialize)]
struct Line {
    format: u32,
    tool: Option<ToolName>,
    measurement: Option<Digest>,
    /// Absent if nothing ran.
    backend: Option<String>,
}

struct Judge<'a> {
    host: &'a Host,
    policy: Policy,
    verdicts: BTreeMap<Digest, Option<Value>>,
}

pub fn run(host: &Host, mut options: Options) -> Result<u8> {
    let policy = options.now_refused.then(|| host.policy()).transpose()?;
    let mut judge = policy.map(|policy| Judge { host, policy, verdicts: BTreeMap::new() });
    if options.logs.is_empty() {
        options.logs.push(call_log::default_path(&host.home));
    }
    let mut status = 0;
    for path in &options.logs {
        let unreadable = |error| failed_to("read", path, &error);
        let mut log = open(path).map_err(unreadable)?;
        for number in 1.. {
            let mut text = Vec::new();
            if log.by_ref().take(MAX_LINE).read_until(b'\n', &mut text).map_err(unreadable)? == 0 {
                break;
            }
            let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text).trim_ascii();
            match (parse(text), &mut judge) {
                (Some((_, whole)), None) => printer::result(whole)?,
                (Some((line, mut whole)), Some(judge)) => {
                    if let Some(refusal) = judge.refusal_of(line) {
                        whole["now"] = refusal;
                        printer::result(whole)?;
                        status = REFUSED;
                    }
                }
                (None, _) if text.is_empty() => {}
                (None, _) => {
                    let path = printable_path(path);
                    printer::warning(format_args!(
                        "{path}:{number} is no call that this release can read; skipped"
                    ));
                    status = status.max(FAILED);
                }
            }
        }
    }
    Ok(status)
}

fn open(path: &Path) -> io::Result<Box<dyn BufRead>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin().lock()));
    }
    Ok(Box::new(BufReader::new(File::open(path)?)))
}

fn parse(text: &[u8]) -> Option<(Line, Value)> {
    let whole = serde_json::from_slice(text).ok().filter(Value::is_object)?;
    Some((Line::deserialize(&whole).ok().filter(|it| it.format == call_log::FORMAT)?, whole))
}

impl Judge<'_> {
    fn refusal_of(&mut self, line: Line) -> Option<Value> {
        let (tool, measurement) = line.backend.and(line.tool).zip(line.measurement)?;
        let judge = || {
            let image = ImageRef::Stored(tool, Selector::Measurement(measurement));
            let check = || {
                let admitted = self.host.home.admit(&image, &self.policy)?;
                anyhow::Ok(
                    Launcher::new(&self.policy, Preferences::default())?
                        .check(admitted.manifest())?,
                )
            };
            let error = check().err()?;
            Some(json!({ "code": classify(&error).1, "message": error.to_string().lines().next() }))
        };
        self.verdicts.entry(measurement).or_insert_with(judge).clone()
    }
}

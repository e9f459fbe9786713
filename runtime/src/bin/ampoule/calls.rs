//! `ampoule calls`: reads call logs, and judges their images again.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use ampoule_base::error::{Coded, FAILED, REFUSED};
use ampoule_base::files::failed_to;
use ampoule_base::text::{decode_utf8, printable_path};
use ampoule_engine::{CallError, CallLog, Launcher, LoggedCall, Preferences};
use ampoule_store::{HostPolicy, ImageRef};
use anyhow::Result;
use serde_json::{Value, json};

use crate::host::Host;
use crate::printer;

#[derive(clap::Args)]
pub struct Options {
    /// The logs to read; `-` is stdin [default: $AMPOULE_HOME/calls.jsonl]
    #[arg(value_name = "FILE", env = "AMPOULE_CALL_LOG")]
    logs: Vec<PathBuf>,
    /// Only calls that ran an image which the policy now refuses, or which is no longer in the store
    #[arg(long)]
    now_refused: bool,
}

/// Prints the logged calls. The exit status says whether a call's image is now refused, or else
/// whether a line could not be read.
pub fn run(host: &Host, mut options: Options) -> Result<u8> {
    let policy = options.now_refused.then(|| host.policy()).transpose()?;
    if options.logs.is_empty() {
        options.logs.push(CallLog::in_home(&host.home).path().into());
    }
    // Each image is judged once, however many calls ran it.
    let mut refusals = BTreeMap::new();
    let mut status = 0;
    for path in &options.logs {
        let unreadable = |error| failed_to("read", path, &error);
        let mut log = open(path).map_err(unreadable)?;
        for number in 1.. {
            let mut line = Vec::new();
            if log
                .by_ref()
                .take(LoggedCall::MAX_LINE.bytes())
                .read_until(b'\n', &mut line)
                .map_err(unreadable)?
                == 0
            {
                break;
            }
            match (LoggedCall::parse(&line), &policy) {
                (Some(call), None) => printer::result(call.json)?,
                (Some(LoggedCall { mut json, image: Some(image), .. }), Some(policy)) => {
                    let refusal = refusals.entry(image.to_string());
                    if let Some(refusal) =
                        refusal.or_insert_with(|| refusal_of(host, &image, policy))
                    {
                        json["now"] = refusal.clone();
                        printer::result(json)?;
                        status = REFUSED;
                    }
                }
                (Some(_), Some(_)) => {}
                (None, _)
                    if decode_utf8(&line).is_some_and(|text| text.trim_ascii().is_empty()) => {}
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

/// Says why a call on `image` would now be refused, if it would.
fn refusal_of(host: &Host, image: &ImageRef, policy: &HostPolicy) -> Option<Value> {
    let check = || -> Result<(), CallError> {
        let admitted = host.home.admit(image, policy)?;
        Ok(Launcher::new(policy, Preferences::default())?.check(admitted.manifest())?)
    };
    let error = check().err()?;
    Some(json!({ "code": error.code(), "message": error.to_string().lines().next() }))
}

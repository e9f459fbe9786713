//! `ampoule calls --verify`: checks a log's signatures and its chain.

use std::path::PathBuf;

use ampoule_base::error::REFUSED;
use ampoule_base::files::{failed_to, write_atomically};
use ampoule_base::text::{excerpt, printable_path};
use ampoule_engine::{CallLog, ChainSummary, LogFault, LogVerifier, Verification};
use anyhow::{Result, ensure};
use serde_json::json;

use super::source;
use crate::host::Host;
use crate::{audit_keys, printer};

/// The version of the JSON that `--json` prints.
const FORMAT: u32 = 1;

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// A public key that may have signed the log [default: this host's]
    #[arg(long = "key", value_name = "FILE", requires = "verify")]
    keys: Vec<PathBuf>,
    /// Also check that the log holds, or directly follows, the records in this checkpoint
    #[arg(long = "checkpoint", value_name = "FILE", requires = "verify")]
    checkpoints: Vec<PathBuf>,
    /// Also check that no earlier file is left out: every chain must begin at its first record
    #[arg(long, requires = "verify")]
    from_start: bool,
    /// If the log verifies, write its last record here; a checkpoint that is there already is checked first
    #[arg(long, value_name = "FILE", requires = "verify")]
    save_checkpoint: Option<PathBuf>,
    /// Print what was found as JSON
    #[arg(long, requires = "verify")]
    json: bool,
}

/// Verifies `logs` as the files of one log, and returns the exit status.
pub fn run(host: &Host, logs: &[CallLog], options: &Options) -> Result<u8> {
    let mut verifier = LogVerifier::new(audit_keys::read(host, &options.keys)?);
    if let Some(path) = &options.save_checkpoint {
        let is_a_log = |log: &CallLog| {
            path.canonicalize().is_ok_and(|path| log.path().canonicalize().ok() == Some(path))
        };
        ensure!(
            !logs.iter().any(is_a_log),
            "the checkpoint would replace the log; name another file"
        );
    }
    // Replacing a later checkpoint with an earlier one would destroy the evidence of a cut.
    let replaced = options
        .save_checkpoint
        .iter()
        .filter(|path| path.metadata().is_ok_and(|found| found.len() > 0));
    let mut knows_an_end = false;
    for path in options.checkpoints.iter().chain(replaced) {
        knows_an_end = true;
        let added = source::open(path).and_then(|checkpoint| verifier.add_checkpoint(checkpoint));
        added.map_err(|error| failed_to("use the checkpoint", path, &error))?;
    }
    let mut unlogged = 0;
    // An auditor who brings keys relies on nothing that this host remembers.
    for log in logs.iter().filter(|log| options.keys.is_empty() && !source::is_stdin(log.path())) {
        knows_an_end |= log.expect_end_in(&mut verifier)?;
        unlogged += log.unfinished()?.iter().filter(|call| !call.is_running).count();
    }
    for path in logs.iter().map(CallLog::path) {
        let added =
            source::open(path).and_then(|log| verifier.add_file(&printable_path(path), log));
        added.map_err(|error| failed_to("read", path, &error))?;
    }
    if options.from_start {
        verifier.expect_whole_chains();
    }
    let found = verifier.finish();
    if !knows_an_end && is_verified(&found) {
        printer::hint("with no `--checkpoint`, an end that was cut off would not show");
    }
    if options.json { print_json(&found, unlogged) } else { print_text(&found, unlogged) }?;
    if !is_verified(&found) {
        return Ok(REFUSED);
    }
    if let Some(path) = &options.save_checkpoint {
        let lines: Vec<_> =
            found.chains.iter().flat_map(|chain| [&chain.last_line[..], b"\n"]).collect();
        write_atomically(path, &lines.concat())?;
    }
    Ok(0)
}

/// A log without a record proves nothing, and is just what somebody who emptied it would leave.
fn is_verified(found: &Verification) -> bool {
    found.fault_count == 0 && found.records > 0
}

fn print_text(found: &Verification, unlogged: usize) -> Result<()> {
    for LogFault { place, message, .. } in &found.faults {
        let place =
            place.as_ref().map(|(file, line)| format!("{file}:{line}: ")).unwrap_or_default();
        printer::error(format_args!("{place}{message}"));
    }
    if found.faults.iter().any(|fault| fault.code == "unknown-key") {
        printer::hint(
            "`--key FILE` takes what `ampoule calls --public-key` prints on the host that wrote the log",
        );
    }
    if found.faults.iter().any(|fault| fault.code == "out-of-order") {
        printer::hint("give the files oldest first");
    }
    for ChainSummary { id, first, last, .. } in &found.chains {
        let start = if *first > 1 && found.fault_count == 0 {
            "; those before are in no file that was given"
        } else {
            ""
        };
        printer::result(format_args!("chain {}: records {first} to {last}{start}", excerpt(id)))?;
    }
    for (count, what) in [
        (
            found.older_calls,
            "unsigned call(s) from an earlier release, unchanged since the chain began",
        ),
        (found.other_lines, "line(s) that are no call"),
        (
            unlogged as u64,
            "interrupted call(s) that the next write will add; `ampoule calls` shows them",
        ),
    ] {
        if count > 0 {
            printer::result(format_args!("{count} {what}"))?;
        }
    }
    printer::result(match (found.fault_count, found.records) {
        (0, 0) => "not verified: there is no signed record".into(),
        (0, records) => format!("verified: {records} signed record(s)"),
        (faults, records) => {
            format!("not verified: {faults} fault(s), beside {records} signed record(s)")
        }
    })
}

fn print_json(found: &Verification, unlogged: usize) -> Result<()> {
    let chain =
        |chain: &ChainSummary| json!({ "id": chain.id, "first": chain.first, "last": chain.last });
    let fault = |fault: &LogFault| {
        let (file, line) = fault.place.clone().unzip();
        json!({ "file": file, "line": line, "code": fault.code, "message": fault.message })
    };
    printer::json(&json!({
        "format": FORMAT,
        "verified": is_verified(found),
        "records": found.records,
        "chains": Vec::from_iter(found.chains.iter().map(chain)),
        "older_calls": found.older_calls,
        "other_lines": found.other_lines,
        "unlogged_calls": unlogged,
        "fault_count": found.fault_count,
        "faults": Vec::from_iter(found.faults.iter().map(fault)),
    }))
}

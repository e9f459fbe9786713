//! `ampoule run`: runs a tool on this process's own streams, as if it were in the pipeline itself.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ampoule_admission::egress::EgressRule;
use ampoule_base::error::Coded;
use ampoule_base::text::{printable_path, shell_word};
use ampoule_base::{Size, Span};
use ampoule_engine::{
    Call, CallError, CallLog, Ending, Input, Launcher, Limit, LogEntry, Outcome, Record, Request,
    RunError, Snapshots,
};
use ampoule_gateway::Exchange;
use ampoule_store::ImageRef;
use anyhow::Result;
use clap::builder::{OsStringValueParser, TypedValueParser};

use crate::host::{Host, image_parser};
use crate::report::{Report, ReportFile};
use crate::sandbox_options::SandboxOptions;
use crate::{printer, streams};

#[derive(clap::Args)]
pub struct Options {
    #[arg(value_parser = image_parser())]
    image: ImageRef,
    #[command(flatten)]
    sandbox: SandboxOptions,
    /// Boot the kernel or compile the module, and use no snapshot
    #[arg(long)]
    cold: bool,
    /// Set a variable that the image's manifest lists; NAME alone passes on its value here
    #[arg(long = "env", short = 'e', value_name = "NAME[=VALUE]", value_parser = OsStringValueParser::new().try_map(variable))]
    variables: Vec<(String, OsString)>,
    /// Put a copy of a file or folder in /input, the tool's working directory
    #[arg(long = "input", value_name = "[NAME=]PATH", value_parser = OsStringValueParser::new().map(Input::parse))]
    inputs: Vec<Input>,
    /// Let the tool read a large folder in place, as /input/NAME
    #[arg(long = "share", value_name = "[NAME=]DIR", value_parser = OsStringValueParser::new().map(Input::parse))]
    shares: Vec<Input>,
    /// Let requests out to this host; also as *.DOMAIN, HOST:PORT, or 'GET HOST/PATH'
    #[arg(long = "allow-host", value_name = "HOST[:PORT]")]
    allow_hosts: Vec<EgressRule>,
    /// Keep the files that the tool writes to /output
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    /// Lower the image's time limit, such as 10s
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Span>,
    /// Lower the image's memory limit, such as 128MiB
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    /// Lower the image's limit on stdout, stderr and files together, such as 16MiB
    #[arg(long, value_name = "SIZE")]
    max_output: Option<Size>,
    /// Write the outcome to this file as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Add a line on this call to a call log
    #[arg(long, value_name = "FILE", env = "AMPOULE_CALL_LOG")]
    call_log: Option<PathBuf>,
    /// The tool's arguments; put `--` before them
    #[arg(value_name = "ARGS")]
    arguments: Vec<OsString>,
}

/// Reads `NAME=VALUE`, or `NAME` for a variable of this process.
fn variable(text: OsString) -> Result<(String, OsString), String> {
    let mut parts = text.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    let name = parts.next().unwrap_or_default().to_string_lossy().trim().to_owned();
    match parts.next().map(OsString::from).or_else(|| std::env::var_os(&name)) {
        Some(value) => Ok((name, value)),
        None => Err("no such variable is set here; write NAME=VALUE".into()),
    }
}

pub fn run(host: &Host, options: &Options) -> Result<u8> {
    let report_file = options.report.as_deref().map(ReportFile::open).transpose()?;
    let mut report = Report::default();
    let result = logged_call(host, options, &mut report).map_err(|error| match error {
        CallError::Admit(refused) if refused.is_refusal() => {
            anyhow::Error::new(refused).context(format!("refusing to boot {}", options.image))
        }
        other => other.into(),
    });
    let tool = report.tool_name().to_owned();
    let failure_hint = report.failure_hint;
    let requests = report.traffic.exchanges();
    if let Some(file) = report_file {
        file.write(&report.finish(&result))?;
    }
    let outcome = result.inspect_err(|_| explain_requests(&requests))?;
    // The time may have run out because nobody reads stderr, and then one more line would
    // never fit.
    if outcome.ending != (Ending::Limit { limit: Limit::Time }) || streams::stderr_has_room() {
        explain_requests(&requests);
        explain(&tool, options, &outcome);
        failure_hint.filter(|_| outcome.ending.status() != 0).into_iter().for_each(printer::hint);
    }
    Ok(outcome.ending.status())
}

/// Makes the call, and adds it to the call log if one was asked for.
fn logged_call(host: &Host, options: &Options, report: &mut Report) -> Result<Outcome, CallError> {
    let mut record = Record::default();
    let Some(log) = options.call_log.as_ref().map(CallLog::at) else {
        return call(host, options, report, record);
    };
    let entry =
        LogEntry::new(None, &options.image.to_string(), &mut record).map_err(RunError::Io)?;
    record.note_arguments(&options.arguments);
    log.run(&entry, || call(host, options, report, record))
}

/// Admits the image, and runs its tool once.
#[tracing::instrument(skip_all, fields(image = %options.image))]
fn call(
    host: &Host,
    options: &Options,
    report: &mut Report,
    record: Record,
) -> Result<Outcome, CallError> {
    let policy = host.policy()?;
    let image = record.admit(&host.home, &options.image, &policy)?;
    report.admitted(&image, &policy);

    let mut request = Request::default();
    request.arguments = options.arguments.clone();
    request.variables = options.variables.iter().cloned().collect();
    request.inputs = options.inputs.clone();
    request.shares = options.shares.clone();
    request.allow_hosts = options.allow_hosts.clone();
    request.output_dir = options.output_dir.clone();
    request.timeout = options.timeout;
    request.memory = options.memory;
    request.max_output = options.max_output;
    request.record = record;
    let call = Call::new(&image, request)?;
    report.traffic = call.traffic();
    let mut launcher = Launcher::new(&policy, options.sandbox.preferences())?
        .on_fallback(|notice| printer::warning(notice));
    if !options.cold && !policy.isolation().cold_boot {
        match Snapshots::open(&host.home) {
            Ok(snapshots) => launcher = launcher.with_snapshots(snapshots),
            Err(RunError::Snapshot(cause)) => {
                printer::warning(format_args!("booting cold, as `--cold` would: {cause}"));
            }
            Err(error) => return Err(error.into()),
        }
    }
    report.failure_hint = image.manifest().capabilities.thread_limit_hint();
    Ok(call.run(&launcher, streams::inherited())?)
}

/// Warns of requests that were denied or failed. It must run for a lost call too, or a guest could
/// hide its attempts by breaking the protocol.
fn explain_requests(requests: &[Exchange]) {
    const SHOWN: usize = 10;
    let mut warnings: Vec<_> = requests.iter().filter_map(Exchange::explanation).collect();
    warnings.dedup();
    warnings.iter().take(SHOWN).for_each(printer::warning);
    if warnings.len() > SHOWN {
        printer::warning("more requests were denied or failed; `--report` lists them");
    }
}

/// Prints what the user should know of how the call ended, beyond the tool's own output.
fn explain(tool: &str, options: &Options, outcome: &Outcome) {
    if let Some(explanation) = outcome.explanation() {
        printer::error(format_args!("{tool} {explanation}"));
    }
    if let Ending::Exited { code } = outcome.ending {
        if !outcome.complete {
            printer::warning(format_args!(
                "{tool} left a process running or /output full, so its output may be cut"
            ));
        }
        let given = [&options.inputs[..], &options.shares].concat();
        if code != 0
            && let Some(hint) = options
                .arguments
                .iter()
                .find_map(|argument| missing_input_hint(argument.as_ref(), &given))
        {
            printer::hint(hint);
        }
    }
    match (outcome.discarded_files, &options.output_dir) {
        (0, _) => {}
        (count, None) => printer::hint(format_args!(
            "discarding {count} file(s) that {tool} wrote to /output; `--output-dir DIR` keeps them"
        )),
        (count, Some(_)) => printer::warning(format_args!(
            "discarding {count} link(s) or special file(s) in /output; only regular files come back"
        )),
    }
}

/// Returns advice if `argument` names a file on the host that the tool cannot see by that name.
fn missing_input_hint(argument: &Path, inputs: &[Input]) -> Option<String> {
    let in_guest = argument.strip_prefix(".").unwrap_or(argument);
    let exists_in_guest = inputs.iter().any(|input| in_guest.starts_with(&input.name))
        || ["/dev", "/proc", "/input", "/output"].iter().any(|place| argument.starts_with(place));
    let name = argument.file_name().filter(|_| !exists_in_guest)?;
    let host_path = argument.canonicalize().ok()?;

    let passed_as = inputs.iter().find_map(|input| {
        let within = host_path.strip_prefix(input.path.canonicalize().ok()?).ok()?;
        Some(input.name.iter().chain(within).collect::<PathBuf>())
    });
    let shown = printable_path(argument);
    Some(match passed_as {
        Some(name) => format!("inside the guest, {shown} is called {}", shell_word(name)),
        None => format!(
            "the tool sees no host files; pass `--input {}`, and call it {}",
            shell_word(argument),
            shell_word(name)
        ),
    })
}

//! `ampoule run`: runs a tool on this process's own streams, as if it were in the pipeline itself.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ampoule_admission::egress::EgressRule;
use ampoule_base::text::{printable_path, shell_word};
use ampoule_base::{Size, Span};
use ampoule_engine::{
    AuditFolder, Call, CallError, Ending, Input, Limit, LogEntry, Outcome, Receipt, Request,
};
use ampoule_gateway::Exchange;
use ampoule_store::ImageRef;
use anyhow::Result;
use clap::builder::{OsStringValueParser, TypedValueParser};

use crate::host::{Host, PlatformOption, image_parser};
use crate::report::{Report, ResultFile};
use crate::sandbox_options::SandboxOptions;
use crate::signals::Interruption;
use crate::{one_call, printer, streams};

#[derive(clap::Args)]
pub struct Options {
    #[arg(value_parser = image_parser())]
    image: ImageRef,
    #[command(flatten)]
    platform: PlatformOption,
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
    /// Give a sealed MCP server a read-only copy of a folder, at the same path or at PATH
    #[arg(long = "folder", value_name = "[PATH=]DIR", value_parser = OsStringValueParser::new().map(Input::parse_folder))]
    folders: Vec<Input>,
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
    /// Write a signed receipt of the call to this file
    #[arg(long, value_name = "FILE")]
    receipt: Option<PathBuf>,
    /// Add a line on this call to a call log
    #[arg(long, value_name = "FILE", env = "AMPOULE_CALL_LOG")]
    call_log: Option<PathBuf>,
    /// The tool's arguments; put `--` before them
    #[arg(value_name = "ARGS")]
    arguments: Vec<OsString>,
}

/// Reads `NAME=VALUE`, or `NAME` for a variable of this process.
pub fn variable(text: OsString) -> Result<(String, OsString), String> {
    let mut parts = text.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    let name = parts.next().unwrap_or_default().to_string_lossy().trim().to_owned();
    match parts.next().map(OsString::from).or_else(|| std::env::var_os(&name)) {
        Some(value) => Ok((name, value)),
        None => Err("no such variable is set here; write NAME=VALUE".into()),
    }
}

pub fn run(host: &Host, options: &Options) -> Result<u8> {
    let host = &host.on(&options.platform);
    let open = |path: &Option<PathBuf>, action| {
        path.as_deref().map(|path| ResultFile::open(path, action, &options.inputs)).transpose()
    };
    let report_file = open(&options.report, "write the report to")?;
    let receipt_file = open(&options.receipt, "write the receipt to")?;
    let audit = receipt_file.as_ref().map(|_| AuditFolder::of(&host.home));
    let key = audit.as_ref().map(AuditFolder::key).transpose()?;

    let mut request = request_from(options);
    // Keeping a record costs a hash of every byte, and watching for signals costs a thread.
    let needs_record = options.call_log.is_some() || key.is_some();
    let entry = needs_record
        .then(|| LogEntry::new(None, &options.image.to_string(), &mut request.record))
        .transpose()?;
    request.record.note_arguments(&options.arguments);
    let cancellation = request.cancellation.clone();
    let interruption = (needs_record || report_file.is_some())
        .then(|| Interruption::watch(move || cancellation.cancel()))
        .transpose()?;

    let mut report = Report::default();
    let call = || call(host, options, &mut report, request);
    let result = match &entry {
        Some(entry) => one_call::logged(host, options.call_log.as_deref(), entry, call),
        None => call(),
    };
    let result = result.map_err(|error| one_call::explain_refusal(&options.image, error));
    let tool = report.tool_name().to_owned();
    let failure_hint = report.failure_hint;
    let requests = report.traffic.exchanges();
    if let Some(file) = report_file {
        file.write(format!("{:#}\n", report.finish(&result)).as_bytes())?;
    }
    if let (Some(file), Some(key), Some(entry), Ok(outcome)) = (receipt_file, key, &entry, &result)
    {
        file.write(&Receipt::new(entry, outcome)?.sign(key)?)?;
    }
    interruption.iter().for_each(Interruption::pass_on);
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

fn request_from(options: &Options) -> Request {
    let mut request = Request::default();
    request.arguments = options.arguments.clone();
    request.variables = options.variables.iter().cloned().collect();
    request.inputs = options.inputs.clone();
    request.shares = options.shares.clone();
    request.folders = options.folders.clone();
    request.allow_hosts = options.allow_hosts.clone();
    request.output_dir = options.output_dir.clone();
    request.timeout = options.timeout;
    request.memory = options.memory;
    request.max_output = options.max_output;
    request
}

/// Admits the image, and runs its tool once.
#[tracing::instrument(skip_all, fields(image = %options.image))]
fn call(
    host: &Host,
    options: &Options,
    report: &mut Report,
    request: Request,
) -> Result<Outcome, CallError> {
    let policy = host.policy()?;
    let image = request.record.admit(&host.home, &options.image, &policy)?;
    report.admitted(&image, &policy);
    let call = Call::new(&image, request)?;
    report.traffic = call.traffic();
    let launcher = one_call::launcher(host, &policy, options.sandbox.preferences(), options.cold)?;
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
    outcome.notices.iter().for_each(printer::warning);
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

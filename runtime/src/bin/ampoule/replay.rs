//! `ampoule replay`: makes the call of a receipt again, and says whether the outputs agree.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek};
use std::path::{Path, PathBuf};

use ampoule_admission::egress::EgressRule;
use ampoule_base::error::{REFUSED, describe};
use ampoule_base::files::{failed_to, read_text};
use ampoule_base::text::{excerpt, printable_path, short_list};
use ampoule_engine::{
    Call, Contents, Input, InputEntry, LogEntry, Receipt, ReceiptInputs, ReceiptOutputs, Request,
    Stdio,
};
use ampoule_store::{ImageRef, Selector};
use anyhow::{Result, bail, ensure};
use clap::builder::{OsStringValueParser, TypedValueParser};
use serde_json::json;

use crate::host::{Host, image_parser};
use crate::run::variable;
use crate::sandbox_options::SandboxOptions;
use crate::signals::Interruption;
use crate::{audit_keys, one_call, printer};

/// The version of the JSON that `--json` prints.
const FORMAT: u32 = 1;
/// The exit status when the outputs differ, as `diff` and `cmp` have it.
const DIFFERENT: u8 = 1;

#[derive(clap::Args)]
pub struct Options {
    /// The receipt, a Sigstore bundle
    receipt: PathBuf,
    /// The public key of the host that signed it [default: this host's]
    #[arg(long = "key", value_name = "FILE")]
    keys: Vec<PathBuf>,
    /// Where the receipt's image is [default: in the store]
    #[arg(long, value_parser = image_parser())]
    image: Option<ImageRef>,
    /// A file or folder that the call had; without NAME, it takes the place of the one with its name
    #[arg(long = "input", value_name = "[NAME=]PATH", value_parser = OsStringValueParser::new().map(Input::parse))]
    inputs: Vec<Input>,
    /// A share that the call had
    #[arg(long = "share", value_name = "[NAME=]DIR", value_parser = OsStringValueParser::new().map(Input::parse))]
    shares: Vec<Input>,
    /// A folder that the call gave an MCP server
    #[arg(long = "folder", value_name = "[PATH=]DIR", value_parser = OsStringValueParser::new().map(Input::parse_folder))]
    folders: Vec<Input>,
    /// A variable that the call had
    #[arg(long = "env", short = 'e', value_name = "NAME[=VALUE]", value_parser = OsStringValueParser::new().try_map(variable))]
    variables: Vec<(String, OsString)>,
    /// Let requests out to this host; a receipt by itself opens none
    #[arg(long = "allow-host", value_name = "HOST[:PORT]")]
    allow_hosts: Vec<EgressRule>,
    /// Keep the files that the tool writes to /output
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    /// Save what the tool writes to stdout
    #[arg(long, value_name = "FILE")]
    stdout: Option<PathBuf>,
    #[command(flatten)]
    sandbox: SandboxOptions,
    /// Add a line on this call to a call log
    #[arg(long, value_name = "FILE", env = "AMPOULE_CALL_LOG")]
    call_log: Option<PathBuf>,
    /// Print the comparison as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(host: &Host, options: &Options) -> Result<u8> {
    let bundle = read_text(&options.receipt, Receipt::MAX_SIZE)?;
    let receipt = match Receipt::verify(bundle.as_bytes(), &audit_keys::read(host, &options.keys)?)
    {
        Ok(receipt) => receipt,
        Err(error) => {
            printer::error(format_args!(
                "refusing to replay {}: {}",
                printable_path(&options.receipt),
                describe(&error)
            ));
            return Ok(REFUSED);
        }
    };
    let again = call_again(host, options, &receipt)?;
    // The files' digests are those of the very bytes that the tool was sent.
    let wrong = names_that_differ(&receipt.inputs.files, &again.inputs.files);
    ensure!(
        wrong.is_empty(),
        "these inputs are missing, extra, or not the receipt's in contents or mode: {}\n  hint: give each with `--input NAME=PATH`; whether a file is executable counts too",
        short_list(wrong)
    );
    let differences = differences(&receipt.outputs, &again.outputs);
    if options.json {
        printer::json(
            &json!({ "format": FORMAT, "agree": differences.is_empty(), "differences": differences, "receipt": receipt, "replay": again }),
        )?;
    } else {
        print_verdict(&receipt, &again, &differences)?;
    }
    Ok(if differences.is_empty() { 0 } else { DIFFERENT })
}

/// Makes the receipt's call under this host's own policy, and describes it as a receipt would.
fn call_again(host: &Host, options: &Options, receipt: &Receipt) -> Result<Receipt> {
    let in_store =
        ImageRef::Stored(receipt.tool.clone(), Selector::Measurement(receipt.measurement));
    let image = options.image.as_ref().unwrap_or(&in_store);
    if options.image.is_some() {
        let found = host.home.read(image)?.0.measurement();
        ensure!(
            found == receipt.measurement,
            "{image} is {found}, and the receipt is for {in_store}"
        );
    }
    let scratch = tempfile::tempdir()?;
    let mut request = request_for(options, receipt)?;
    if receipt.outputs.files.is_some() {
        request.output_dir = Some(options.output_dir.clone().unwrap_or(scratch.path().into()));
    }
    let stdin = checked_stdin(&receipt.inputs)?;
    let stdout = options.stdout.as_deref().unwrap_or(Path::new("/dev/null"));
    let stdout = File::create(stdout).map_err(|error| failed_to("create", stdout, &error))?;
    let stdio = match stdin {
        Some(stdin) => Stdio::new(stdin, stdout, io::sink()),
        None => Stdio::without_stdin(stdout, io::sink()),
    };

    let entry = LogEntry::new(None, &image.to_string(), &mut request.record)?;
    let cancellation = request.cancellation.clone();
    let interruption = Interruption::watch(move || cancellation.cancel())?;
    let outcome = one_call::logged(host, options.call_log.as_deref(), &entry, || {
        let policy = host.policy()?;
        let admitted = request.record.admit(&host.home, image, &policy)?;
        let launcher = one_call::launcher(host, &policy, options.sandbox.preferences(), false)?;
        Ok(Call::new(&admitted, request)?.run(&launcher, stdio)?)
    });
    drop(scratch);
    interruption.pass_on();
    let again =
        Receipt::new(&entry, &outcome.map_err(|error| one_call::explain_refusal(image, error))?)?;
    ensure!(
        (again.measurement, &again.tool, &again.version)
            == (receipt.measurement, &receipt.tool, &receipt.version),
        "the image is {} {}, which is not what the receipt says",
        again.tool,
        again.version
    );
    Ok(again)
}

/// Returns the receipt's request with the user's inputs, as far as those can be checked unread.
fn request_for(options: &Options, receipt: &Receipt) -> Result<Request> {
    let mut request = Request::default();
    request.arguments = receipt.inputs.arguments()?;
    request.variables = options.variables.iter().cloned().collect();
    let given = request
        .variables
        .iter()
        .map(|(name, value)| (name.clone(), Contents::of(value.as_encoded_bytes())));
    let wrong = names_that_differ(&receipt.inputs.variables, &given.collect());
    ensure!(
        wrong.is_empty(),
        "these variables are not the receipt's: {}\n  hint: give each with `--env NAME=VALUE`",
        short_list(wrong)
    );

    let files = &receipt.inputs.files;
    request.inputs = options.inputs.iter().map(|input| placed(input, files)).collect();
    request.shares = options.shares.clone();
    request.folders = options.folders.clone();
    let is_given = |name: &str| {
        // A name that the receipt had to escape is compared only once it has been sent.
        name.contains('\\')
            || request
                .inputs
                .iter()
                .chain(&request.shares)
                .chain(&request.folders)
                .any(|input| Path::new(name).starts_with(&input.name))
    };
    let missing: Vec<_> = files
        .iter()
        .filter(|(name, entry)| **entry != InputEntry::Folder && !is_given(name))
        .collect();
    if !missing.is_empty() {
        let names = short_list(missing.iter().map(|(name, _)| excerpt(name)));
        bail!(
            "the call also had {names}\n  hint: give each with `--input NAME=PATH`, a share with `--share NAME=DIR`, or an MCP server's folder with `--folder PATH=DIR`"
        );
    }
    request.allow_hosts = options.allow_hosts.clone();
    request.memory = Some(receipt.limits.memory);
    request.max_output = Some(receipt.limits.output);
    // This host may be slower, so the time is limited only if that is what ended the call.
    request.timeout = (receipt.outputs.ending["limit"] == "time").then_some(receipt.limits.time);
    Ok(request)
}

/// Puts `input` where the receipt has the only entry with its name, since a server keeps files under ids.
fn placed(input: &Input, files: &BTreeMap<String, InputEntry>) -> Input {
    let names = || files.keys().map(Path::new);
    let mut alike = names().filter(|name| name.ends_with(&input.name));
    match (alike.next(), alike.next()) {
        (Some(only), None) => Input { name: only.into(), path: input.path.clone() },
        _ => input.clone(),
    }
}

/// Reads this process's stdin into a file, and returns that if it is what the receipt's call had.
fn checked_stdin(inputs: &ReceiptInputs) -> Result<Option<File>> {
    let Some(expected) = inputs.stdin else { return Ok(None) };
    let mut copy = tempfile::tempfile()?;
    if expected.bytes > 0 || !inputs.whole_stdin {
        // The tool gets all of a stream of which the receipt has only the start. If it then reads on,
        // its output shows that.
        let most = if inputs.whole_stdin { expected.bytes.saturating_add(1) } else { u64::MAX };
        let has_input = expected.bytes > 0 || !io::stdin().is_terminal();
        io::copy(&mut io::stdin().take(if has_input { most } else { 0 }), &mut copy)?;
    }
    copy.rewind()?;
    let compared = (&copy).take(if inputs.whole_stdin { u64::MAX } else { expected.bytes });
    ensure!(
        Contents::of_reader(compared)? == expected,
        "stdin is not the receipt's, which is {} bytes with the digest {}\n  hint: give it as `ampoule replay RECEIPT < FILE`",
        expected.bytes,
        expected.digest
    );
    copy.rewind()?;
    Ok(Some(copy))
}

fn names_that_differ<T: PartialEq>(
    left: &BTreeMap<String, T>,
    right: &BTreeMap<String, T>,
) -> Vec<String> {
    let names: BTreeSet<_> = left.keys().chain(right.keys()).collect();
    names.into_iter().filter(|name| left.get(*name) != right.get(*name)).map(excerpt).collect()
}

fn differences(then: &ReceiptOutputs, now: &ReceiptOutputs) -> Vec<String> {
    let parts = [
        ("ending", then.ending != now.ending || then.complete != now.complete),
        ("stdout", then.stdout != now.stdout),
        ("stderr", then.stderr != now.stderr),
    ];
    let files =
        then.files.iter().zip(&now.files).flat_map(|(then, now)| names_that_differ(then, now));
    let parts = parts.into_iter().filter(|(_, differs)| *differs).map(|(name, _)| name.to_owned());
    parts.chain(files.map(|name| format!("output/{name}"))).collect()
}

fn print_verdict(receipt: &Receipt, again: &Receipt, differences: &[String]) -> Result<()> {
    let Receipt { id, tool, version, measurement, time, .. } = receipt;
    printer::result(format_args!("{} of {time:.0}: {tool} {version}, {measurement}", excerpt(id)))?;
    if receipt.policy != again.policy {
        printer::result("this host's policy is another, and admits the image too")?;
    }
    match receipt.inputs.stdin {
        Some(stdin) if !receipt.inputs.whole_stdin => printer::result(format_args!(
            "the receipt covers only the first {} bytes of stdin",
            stdin.bytes
        ))?,
        Some(stdin) if stdin.bytes > 0 => {}
        _ => printer::result("the call had nothing on stdin, so none was read")?,
    }
    if receipt.outputs.files.is_none() {
        printer::result("the call's output files were discarded, so none are compared")?;
    }
    if differences.is_empty() {
        return printer::result("the outputs agree");
    }
    printer::result(format_args!("the outputs differ: {}", short_list(differences)))?;
    if receipt.outputs.ending != again.outputs.ending {
        printer::result(format_args!(
            "it ended as {}, and now as {}",
            excerpt(receipt.outputs.ending.to_string()),
            again.outputs.ending
        ))?;
    }
    printer::hint(match receipt.requests {
        _ if receipt.session.is_some() => {
            "the call was one of a session, whose earlier calls are not repeated".into()
        }
        0 => "a tool that uses the clock, randomness or a share need not repeat".into(),
        count => format!(
            "the call made {count} network request(s), whose answers need not repeat; `--allow-host` lets them out"
        ),
    });
    Ok(())
}

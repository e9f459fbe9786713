//! `ampoule mcp` and `ampoule serve`: their flags.

use std::ffi::OsString;
use std::io;
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ampoule_admission::egress::EgressRule;
use ampoule_base::{Size, Span};
use ampoule_engine::{CallLog, Input, limits};
use ampoule_server::{
    Address, HttpOptions, HttpServer, OneServer, Service, ServiceOptions, TlsFiles,
};
use ampoule_store::ImageRef;
use anyhow::{Result, anyhow, ensure};
use clap::builder::{OsStringValueParser, TypedValueParser};

use crate::host::{Host, image_parser};
use crate::notices::Notices;
use crate::run::variable;
use crate::sandbox_options::SandboxOptions;
use crate::{allocator, process_limits, signals};

/// What the operator grants. No caller can ask for more.
#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    #[command(flatten)]
    sandbox: SandboxOptions,
    /// Let callers name the files in this folder as input
    #[arg(long, value_name = "DIR")]
    input_root: Option<PathBuf>,
    /// Offer a large folder, which a tool that allows shares reads in place
    #[arg(long = "share", value_name = "[NAME=]DIR", value_parser = OsStringValueParser::new().map(Input::parse))]
    shares: Vec<Input>,
    /// Give sealed MCP servers a read-only copy of a folder, at the same path or at PATH
    #[arg(long = "folder", value_name = "[PATH=]DIR", value_parser = OsStringValueParser::new().map(Input::parse_folder))]
    folders: Vec<Input>,
    /// Keep each call's files in a folder in here, where later calls can name them
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    /// The most that one caller may store; giving it makes every call's files count [default: 1GiB]
    #[arg(long, value_name = "SIZE")]
    storage: Option<Size>,
    /// How long a stored file lasts; giving it makes every call's files expire [default: 1d]
    #[arg(long, value_name = "DURATION")]
    keep_files: Option<Span>,
    /// Let requests out to this host; also as *.DOMAIN, HOST:PORT, or 'GET HOST/PATH'
    #[arg(long = "allow-host", value_name = "HOST[:PORT]")]
    allow_hosts: Vec<EgressRule>,
    /// The most time for one call
    #[arg(long, value_name = "DURATION", default_value = "1m")]
    timeout: Span,
    /// The most stdout, stderr and files from one call
    #[arg(long, value_name = "SIZE", default_value = "16MiB")]
    max_output: Size,
    /// The most text that MCP hands a model from one call
    #[arg(long, value_name = "SIZE", default_value = "32KiB")]
    max_text: Size,
    /// Calls that run at once [default: one for each processor]
    #[arg(long, value_name = "COUNT")]
    concurrency: Option<NonZero<u8>>,
    /// Calls that may wait for their turn; one more is told to try again
    #[arg(long, value_name = "COUNT", default_value = "64")]
    queue: u8,
    /// Unused sandboxes to keep ready for each tool
    #[arg(long, value_name = "COUNT", default_value = "2")]
    ready: u8,
    /// The most memory in which verified images are kept, so that calls need not read them again
    #[arg(long, value_name = "SIZE", default_value_t = limits::IMAGE_CACHE)]
    image_memory: Size,
    /// Where each call and each refusal is logged; `-` is stderr [default: $AMPOULE_HOME/calls.jsonl]
    #[arg(long, value_name = "FILE", env = "AMPOULE_CALL_LOG")]
    call_log: Option<PathBuf>,
    /// Sync the followed catalogues in the background: at the start, and then this often
    #[cfg(feature = "remote")]
    #[arg(long, value_name = "DURATION", num_args = 0..=1, default_missing_value = "5m")]
    sync: Option<Span>,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct McpFlags {
    /// A sealed MCP server to offer by itself, in the place of its original command
    #[arg(value_name = "SERVER", value_parser = image_parser())]
    server: Option<ImageRef>,
    /// Set a variable that SERVER's manifest lists; NAME alone passes on its value here
    #[arg(long = "env", short = 'e', value_name = "NAME[=VALUE]", requires = "server", value_parser = OsStringValueParser::new().try_map(variable))]
    variables: Vec<(String, OsString)>,
    /// Put the secret in this process's variable NAME in place of SERVER's dummy, in requests to
    /// ORIGIN; add `,header=HEADER`, `,query=PARAMETER` or `,basic` unless it is a token in Authorization
    #[arg(long = "secret", value_name = "NAME=ORIGIN", requires = "server")]
    secrets: Vec<String>,
    #[command(flatten)]
    service: Options,
    /// SERVER's own arguments, in place of those that it was built with
    #[arg(last = true, value_name = "ARGS", requires = "server")]
    arguments: Vec<OsString>,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct HttpFlags {
    /// IP:PORT, or the path of a Unix socket
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8437")]
    listen: Address,
    /// Bearer tokens, as `ampoule token` writes them, or a line of `[CALLER] TOKEN` each [default: $AMPOULE_HOME/hashed-tokens and tokens]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Give each caller only what this file gives them; it is read again when it changes
    #[arg(long, value_name = "FILE")]
    callers: Option<PathBuf>,
    /// Speak TLS with this PEM certificate chain; it is read again when it changes
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The largest body of a call
    #[arg(long, value_name = "SIZE", default_value = "16MiB")]
    max_request: Size,
    /// How long calls may go on after SIGTERM
    #[arg(long, value_name = "DURATION", default_value = "1m")]
    drain: Span,
    /// Install the revocation list from here every minute, as `trust update` would
    #[arg(long, value_name = "FILE|URL")]
    revocations: Option<PathBuf>,
    #[command(flatten)]
    service: Options,
}

pub fn mcp(host: &Host, flags: McpFlags) -> Result<()> {
    let mut only = flags.server.map(OneServer::new);
    if let Some(only) = &mut only {
        // The service would report a refusal too, but not with its own exit status.
        host.admit("offer", &only.image, &host.policy()?)?;
        only.arguments = flags.arguments;
        only.variables = flags.variables.into_iter().collect();
        // clap would quote a wrong value, which may be the secret itself.
        let secrets: Result<_, String> = flags.secrets.iter().map(|text| text.parse()).collect();
        only.secrets = secrets.map_err(|cause| anyhow!("--secret: {cause}"))?;
    }
    let notices = Notices::start()?;
    let service = start_service(host, flags.service, only, &notices)?;
    Ok(service.run_to_end(async {
        let mut stop = stop_signals(Duration::ZERO)?;
        tokio::select! {
            ended = ampoule_server::serve_stdio(service.clone()) => ended,
            () = stop() => Ok(()),
        }
    })?)
}

pub fn http(host: &Host, flags: HttpFlags) -> Result<()> {
    let notices = Notices::start()?;
    let service = start_service(host, flags.service, None, &notices)?;
    let mut options = HttpOptions::new(flags.listen);
    options.token_file = flags.token_file;
    options.callers = flags.callers;
    options.tls =
        flags.tls_cert.zip(flags.tls_key).map(|(certificate, key)| TlsFiles::new(certificate, key));
    options.max_request = flags.max_request;
    options.drain = flags.drain;
    options.revocations = flags.revocations;
    let server = HttpServer::new(service.clone(), options)?;
    Ok(service.run_to_end(async { server.serve(stop_signals(flags.drain.duration())?).await })?)
}

fn start_service(
    host: &Host,
    flags: Options,
    only: Option<OneServer>,
    notices: &Notices,
) -> Result<Arc<Service>> {
    process_limits::allow_many_descriptors();
    allocator::return_large_buffers();

    let mut options = ServiceOptions::default();
    options.input_root = flags.input_root;
    options.server_folders = flags.folders;
    options.one_server = only;
    options.output_dir = flags.output_dir;
    options.storage = flags.storage;
    options.keep_files = flags.keep_files;
    for Input { name, path } in flags.shares {
        let earlier = options.shares.insert(name.to_string_lossy().into(), path);
        ensure!(
            earlier.is_none(),
            "two shares have one name; give one another with `--share NAME=DIR`"
        );
    }
    options.max_text = flags.max_text;
    let pool = &mut options.pool;
    pool.policy = Some(host.policy_path.clone());
    pool.preferences = flags.sandbox.preferences();
    pool.ready_per_image = flags.ready.into();
    pool.concurrency = flags.concurrency.map_or(pool.concurrency, NonZero::from);
    pool.image_memory = flags.image_memory;
    pool.queue = flags.queue.into();
    pool.call_log = flags.call_log.map(|path| CallLog::at(&host.home, path));
    pool.grants.timeout = Some(flags.timeout);
    pool.grants.max_output = Some(flags.max_output);
    pool.grants.hosts = Some(flags.allow_hosts);

    // A missing policy is a refusal, with its own exit status, so it must keep its own type.
    host.policy()?;
    let service = Service::start(host.home.clone(), options, notices.sender())?;
    #[cfg(feature = "remote")]
    flags.sync.map(|interval| service.sync_every(interval)).transpose()?;
    Ok(service)
}

/// Returns a function that waits for one signal to stop, each time that it is called.
fn stop_signals(drain: Duration) -> io::Result<impl AsyncFnMut()> {
    let (sender, mut received) = tokio::sync::mpsc::unbounded_channel();
    signals::stop_server(drain, move || _ = sender.send(()))?;
    Ok(async move || _ = received.recv().await)
}

//! `ampoule mcp` and `ampoule serve`: two doors to one [`service::Service`].

mod files;
pub mod http;
pub mod mcp;
mod metrics;
mod resources;
mod service;

use std::io;
use std::num::NonZero;
use std::path::PathBuf;

use ampoule::attestations::egress::EgressRule;
use ampoule::attestations::{Size, Span};
use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

use self::service::Service;
use crate::sandbox_options::SandboxOptions;

/// What the operator grants. No caller can ask for more.
#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    #[command(flatten)]
    sandbox: SandboxOptions,
    /// Let callers name the files in this folder as input
    #[arg(long, value_name = "DIR")]
    input_root: Option<PathBuf>,
    /// Keep each call's files in a folder in here, where later calls can name them
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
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
    /// Where each call and each refusal is logged; `-` is stderr [default: $AMPOULE_HOME/calls.jsonl]
    #[arg(long, value_name = "FILE", env = "AMPOULE_CALL_LOG")]
    call_log: Option<PathBuf>,
}

/// Runs `server` on this thread, which moves all bytes; each call has a thread of its own. The calls
/// that it leaves behind are cancelled, and logged before this returns.
fn run_to_end(service: &Service, server: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .max_blocking_threads(1024)
        .enable_all()
        .build()?;
    let result = runtime.block_on(server);
    // Not a plain drop, which would wait for a read of stdin.
    runtime.shutdown_background();
    service.await_idle();
    result
}

/// Each call of the result waits for one request to stop.
fn stop_signals() -> io::Result<impl AsyncFnMut()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let (mut interrupt, mut hangup) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::hangup())?);
    Ok(
        async move || tokio::select! { _ = terminate.recv() => (), _ = interrupt.recv() => (), _ = hangup.recv() => () },
    )
}

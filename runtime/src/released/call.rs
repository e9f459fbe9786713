//! One call: what is asked for, and what comes of it.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use ampoule_attestations::egress::EgressRule;
use ampoule_attestations::manifest::Limits;
use ampoule_attestations::{Size, Span, VerifiedImage};
use ampoule_engine::{self as engine, Boot, Cancellation, Ending, Input, Stdio};
use ampoule_gateway::{Exchange, Traffic};

use super::backend::{Accel, BackendKind};
use super::error::RunError;
use super::launcher::Launcher;
use super::record::Record;

/// What a caller wants of one call. A limit that is left at `None` is the image's own.
#[derive(Debug, Clone, Default)]
pub struct Request {
    /// The tool's arguments, without its name.
    pub arguments: Vec<OsString>,
    /// The files and folders that are copied into `/input`.
    pub inputs: Vec<Input>,
    /// Large folders that the guest reads in place, beside the inputs.
    pub shares: Vec<Input>,
    /// The requests that the gateway may let out, if the image and the policy do too.
    pub allow_hosts: Vec<EgressRule>,
    /// Where the files that the tool writes to `/output` go. Without it they are discarded.
    pub output_dir: Option<PathBuf>,
    /// A lower time limit than the image's.
    pub timeout: Option<Span>,
    /// A lower memory limit than the image's.
    pub memory: Option<Size>,
    /// A lower limit than the image's on stdout, stderr and files together.
    pub max_output: Option<Size>,
    /// The handle with which another thread can end the call.
    pub cancellation: Cancellation,
    /// The record that collects the call's facts, for a log.
    pub record: Record,
}

/// A request that fits its image.
pub struct Call<'a>(engine::Call<'a>);

/// What came of a call whose tool ran.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Outcome {
    /// How the tool ended.
    pub ending: Ending,
    /// Whether the tool exited by itself, left no process running, and had all its output
    /// delivered.
    pub complete: bool,
    /// How many bytes of stdout were delivered.
    pub stdout_bytes: u64,
    /// How many bytes of stderr were delivered.
    pub stderr_bytes: u64,
    /// The files that were saved, relative to the output folder.
    pub output_files: Vec<PathBuf>,
    /// How many entries of `/output` were not wanted, or were not regular files.
    pub discarded_files: u32,
    /// Every request that reached the gateway.
    pub requests: Vec<Exchange>,
    /// The back end that ran the call.
    pub backend: BackendKind,
    /// How the guest's code was run.
    pub accel: Accel,
    /// Where the sandbox came from.
    pub boot: Boot,
    /// Why the call did not run on the first choice of back end.
    pub fallback: Option<String>,
    /// The limits that were in force.
    pub limits: Limits,
    /// How long it took to get a sandbox.
    pub boot_time: Duration,
    /// How long the rest of the call took.
    pub call_time: Duration,
}

impl<'a> Call<'a> {
    /// Checks `request` against `image`, and finds every mistake that needs no boot to find.
    pub fn new(image: &'a VerifiedImage, request: Request) -> Result<Self, RunError> {
        Ok(Self(engine::Call::new(image.as_ref(), request.into())?))
    }

    /// Returns what the call asks of the gateway. Unlike an [`Outcome`], this outlasts a failure.
    pub fn traffic(&self) -> Traffic {
        self.0.traffic()
    }

    /// Runs the call in a new sandbox, which is gone by the time this returns.
    pub fn run(self, launcher: &Launcher, stdio: Stdio) -> Result<Outcome, RunError> {
        Ok(self.0.run(&launcher.0, stdio)?.into())
    }
}

impl Outcome {
    /// Says what a person should be told beyond the tool's own output, if anything.
    pub fn explanation(&self) -> Option<String> {
        self.ending.explanation(&self.limits)
    }
}

impl From<Request> for engine::Request {
    fn from(view: Request) -> Self {
        let mut request = Self::default();
        request.arguments = view.arguments;
        request.inputs = view.inputs;
        request.shares = view.shares;
        request.allow_hosts = view.allow_hosts;
        request.output_dir = view.output_dir;
        request.timeout = view.timeout;
        request.memory = view.memory;
        request.max_output = view.max_output;
        request.cancellation = view.cancellation;
        request.record = view.record.0;
        request
    }
}

impl From<engine::Outcome> for Outcome {
    fn from(outcome: engine::Outcome) -> Self {
        Self {
            ending: outcome.ending,
            complete: outcome.complete,
            stdout_bytes: outcome.stdout_bytes,
            stderr_bytes: outcome.stderr_bytes,
            output_files: outcome.output_files,
            discarded_files: outcome.discarded_files,
            requests: outcome.requests,
            backend: outcome.backend.into(),
            accel: outcome.accel.into(),
            boot: outcome.boot,
            fallback: outcome.fallback,
            limits: outcome.limits,
            boot_time: outcome.boot_time,
            call_time: outcome.call_time,
        }
    }
}

//! One call: check the request, boot a sandbox, talk to it, destroy it.

#[cfg(test)]
mod fake_guest;
mod grants;
mod input_links;
mod inputs;
mod outcome;
mod outputs;
mod receive;
mod request;
mod send;
mod session;
mod session_end;
mod shares;
mod stdio;

use std::sync::Arc;
use std::time::Instant;

use ampoule_admission::VerifiedImage;
use ampoule_admission::manifest::Limits;
use ampoule_base::lock;
use ampoule_gateway::{Gateway, Traffic};
use ampoule_jail::SharedFolder;
use ampoule_protocol::VERSION;
use tracing::field::Empty;

pub use self::grants::Grants;
pub use self::inputs::Input;
use self::inputs::InputTree;
pub use self::outcome::{Ending, Limit, Outcome};
use self::outputs::OutputFolder;
pub use self::receive::replay_guest;
pub use self::request::Request;
use self::request::{checked_arguments, checked_variables, lowered_limit, refuse_secrets};
use self::send::CallSetup;
use self::session_end::{SessionEnd, SessionError};
pub use self::stdio::{Capture, Stdio};
use crate::backend::BootRequest;
use crate::error::RequestError;
use crate::launcher::Booted;
use crate::limits::{default_limits, output_room, whole_mebibytes};
use crate::{Cancellation, Launcher, RunError};

/// A request that has been checked against its image, and is ready to run.
pub struct Call<'a> {
    image: &'a VerifiedImage,
    limits: Limits,
    setup: CallSetup,
    output: Option<OutputFolder>,
    cancellation: Cancellation,
    traffic: Traffic,
    shares: Vec<SharedFolder>,
}

impl<'a> Call<'a> {
    /// Checks `request` against `image`, and reports every mistake that can be found without
    /// booting.
    #[tracing::instrument(name = "check_request", skip_all)]
    pub fn new(image: &'a VerifiedImage, mut request: Request) -> Result<Self, RunError> {
        let manifest = image.manifest();
        request.apply_own_grants(&manifest.capabilities)?;
        let traffic = Traffic::default();
        request.record.note(|facts| {
            facts.tool = Some(manifest.tool.name.clone());
            facts.version = Some(manifest.tool.version.clone());
            facts.measurement = Some(image.measurement());
            facts.signers = image.signers().into();
            facts.traffic = traffic.clone();
            facts.given.arguments = request.arguments.clone();
            facts.given.hosts = request.allow_hosts.clone();
            facts.given.wants_files = request.output_dir.is_some();
        });
        request.record.note_arguments(&request.arguments);
        request.record.note_variables(&request.variables);
        if !(1..=VERSION).contains(&manifest.protocol) {
            return Err(RequestError::UnknownProtocol {
                found: manifest.protocol,
                newest: VERSION,
            }
            .into());
        }
        let ceiling = manifest.capabilities.limits;
        let limits = Limits {
            time: lowered_limit("time", ceiling.time, request.timeout)?,
            memory: whole_mebibytes(lowered_limit("memory", ceiling.memory, request.memory)?),
            output: lowered_limit("output", ceiling.output, request.max_output)?,
            ..ceiling
        };
        limits.check().map_err(|reason| RequestError::LimitTooLow { reason })?;

        // Protocol 1 cannot tell the guest of a lower limit, so there only the host enforces it.
        let is_lowered = limits.output < ceiling.output && manifest.protocol > 1;
        refuse_secrets(image, request.inputs.iter().chain(&request.shares))?;
        let shares = shares::check(manifest, &request.shares)?;
        // Only such a guest has links, file modes and a choice of stdin.
        let is_full_linux = manifest.platform.is_linux() && manifest.protocol >= 4;
        let may_call = |name: &str| {
            name.parse().is_ok_and(|call| manifest.capabilities.syscalls.contains(&call))
        };
        let setup = CallSetup {
            output_room: is_lowered.then(|| output_room(limits.output)),
            arguments: checked_arguments(manifest.start.arguments(request.arguments))?,
            variables: checked_variables(manifest, request.variables)?,
            // The C library asks whether a device is a terminal, so a tool that may not ask keeps
            // an empty pipe.
            can_lack_stdin: is_full_linux && may_call("ioctl"),
            inputs: InputTree::collect(&request.inputs, &request.shares, &limits, is_full_linux)?,
            gateway: Gateway::new(
                image,
                request.allow_hosts,
                request.grants.secrets.as_ref(),
                traffic.clone(),
            )?,
            send_output_files: request.output_dir.is_some(),
            record: request.record,
            architecture: manifest.platform.architecture(),
        };
        let output = request.output_dir.map(OutputFolder::new).transpose()?;
        Ok(Self {
            image,
            limits,
            setup,
            output,
            cancellation: request.cancellation,
            traffic,
            shares,
        })
    }

    /// Returns a handle on the requests that the call makes to the gateway. Unlike an [`Outcome`],
    /// this outlasts a failure.
    pub fn traffic(&self) -> Traffic {
        self.traffic.clone()
    }

    /// Runs the call in a new sandbox, which is gone by the time this returns.
    pub fn run(self, launcher: &Launcher, stdio: Stdio) -> Result<Outcome, RunError> {
        let started = Instant::now();
        let mut booted = self.boot(launcher)?;
        let outcome = self.run_on(&mut booted, started, stdio);
        tracing::info_span!("destroy_sandbox").in_scope(|| drop(booted));
        outcome
    }

    /// Returns whether a sandbox that was started before this call was known can serve it.
    pub(crate) fn can_use_ready_sandbox(&self) -> bool {
        self.limits.memory == default_limits(self.image).memory && self.shares.is_empty()
    }

    pub(crate) fn boot(&self, launcher: &Launcher) -> Result<Booted, RunError> {
        let request = launcher.request_for(self.image, &self.limits, &self.cancellation);
        launcher.boot(&BootRequest { shares: &self.shares, ..request })
    }

    /// Runs the call in `booted`. However the call goes, the sandbox is dead afterwards.
    pub(crate) fn run_on(
        self,
        booted: &mut Booted,
        started: Instant,
        stdio: Stdio,
    ) -> Result<Outcome, RunError> {
        let boot_time = started.elapsed();
        let sandbox = &mut booted.sandbox;
        let span = tracing::info_span!(
            "run_tool",
            status = Empty,
            stdout_bytes = Empty,
            stderr_bytes = Empty
        )
        .entered();
        let Self { setup, output, limits, cancellation, traffic, .. } = self;
        setup.record.note_start(booted.backend, booted.accel, booted.boot)?;
        let delivered = Arc::default();
        let channel = sandbox.channel();
        let result =
            session::run(channel, setup, output, stdio, &limits, &cancellation, &delivered);
        let result = result.or_else(|error| match error {
            SessionError::Closed => SessionEnd::of_lost_sandbox(sandbox.explain_failure()),
            SessionError::Failed(error) => Err(error),
        });
        sandbox.kill_without_waiting();
        let end = result?;
        let delivered = lock(&delivered).clone();
        span.record("status", end.ending.status());
        span.record("stdout_bytes", delivered.stdout_bytes)
            .record("stderr_bytes", delivered.stderr_bytes);
        Ok(Outcome {
            ending: end.ending,
            complete: end.complete,
            stdout_bytes: delivered.stdout_bytes,
            stderr_bytes: delivered.stderr_bytes,
            output_files: delivered.files,
            discarded_files: end.discarded_files,
            requests: traffic.exchanges(),
            backend: booted.backend,
            accel: booted.accel,
            boot: booted.boot,
            fallback: booted.fallback.take(),
            limits,
            boot_time,
            call_time: started.elapsed() - boot_time,
        })
    }
}

//! One call: check the request, boot a sandbox, talk to it, destroy it.

#[cfg(test)]
mod fake_guest;
mod grants;
mod input_links;
mod inputs;
mod outcome;
mod outputs;
mod preparation;
mod receive;
mod request;
mod send;
mod server_call;
mod server_link;
mod session;
mod session_end;
mod shares;
mod stdio;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ampoule_admission::VerifiedImage;
use ampoule_admission::manifest::Limits;
use ampoule_base::{Span, lock};
use ampoule_gateway::{CallAccess, Gateway, Traffic};
use ampoule_jail::SharedFolder;
use ampoule_protocol::VERSION;
use tracing::field::Empty;

pub use self::grants::Grants;
pub use self::inputs::Input;
use self::inputs::InputTree;
pub use self::outcome::{Ending, Limit, Outcome};
use self::outputs::OutputFolder;
use self::receive::Delivered;
pub use self::receive::replay_guest;
pub use self::request::Request;
use self::request::{
    checked_arguments, checked_variables, folder_paths, lowered_limit, refuse_secrets,
};
use self::send::{CallSetup, Resume};
pub(crate) use self::server_call::{Question, RunningServer};
use self::session_end::{SessionEnd, SessionError};
pub use self::stdio::{Capture, Stdio};
use crate::backend::BootRequest;
use crate::error::RequestError;
use crate::launcher::Booted;
use crate::limits::{default_limits, output_room, whole_mebibytes};
use crate::mcp::Peer;
use crate::{Cancellation, Launcher, McpOptions, RunError};

const LOST_OUTPUT: &str = "the tool's preparation prints something, which no prepared call gets";

/// A request that has been checked against its image, and is ready to run.
pub struct Call<'a> {
    image: &'a VerifiedImage,
    limits: Limits,
    setup: CallSetup,
    output: Option<OutputFolder>,
    cancellation: Cancellation,
    traffic: Traffic,
    shares: Vec<SharedFolder>,
    mcp: McpOptions,
    request_suits_preparation: bool,
}

/// What a call does once it has a sandbox.
pub(crate) enum Work {
    /// It runs the tool on these streams, to its end.
    Run(Stdio),
    /// It gets an MCP server's answer.
    Ask(Question),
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
        let request_suits_preparation = preparation::suits(image, &request);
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
        refuse_secrets(
            image,
            request.inputs.iter().chain(&request.shares).chain(&request.folders),
        )?;
        let shares = shares::check(manifest, &request.shares)?;
        // Only such a guest has links, file modes and a choice of stdin.
        let is_full_linux = manifest.platform.is_linux() && manifest.protocol >= 4;
        let may_call = |name: &str| {
            name.parse().is_ok_and(|call| manifest.capabilities.syscalls.contains(&call))
        };
        let folders = folder_paths(manifest, &request.folders)?;
        let mut inputs =
            InputTree::collect(&request.inputs, &request.shares, &limits, is_full_linux)?;
        request.folders.iter().try_for_each(|folder| inputs.add_server_folder(folder))?;
        let mut access = CallAccess::default();
        access.hosts = request.allow_hosts;
        access.is_from_callers_file = request.grants.is_from_callers_file;
        access.granted_secrets = request.grants.secrets.as_ref();
        access.own_secrets = &request.mcp.secrets;
        let setup = CallSetup {
            resume: None,
            folders,
            clock: request.clock,
            output_room: is_lowered.then(|| output_room(limits.output)),
            arguments: checked_arguments(manifest.start.arguments(request.arguments))?,
            variables: checked_variables(manifest, request.variables)?,
            // The C library asks whether a device is a terminal, so a tool that may not ask keeps
            // an empty pipe.
            can_lack_stdin: is_full_linux && may_call("ioctl"),
            inputs,
            gateway: Gateway::new(image, access, traffic.clone())?,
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
            mcp: request.mcp,
            request_suits_preparation,
        })
    }

    /// Returns a handle on the requests that the call makes to the gateway. Unlike an [`Outcome`],
    /// this outlasts a failure.
    pub fn traffic(&self) -> Traffic {
        self.traffic.clone()
    }

    /// Runs the call in a new sandbox, which is gone by the time this returns.
    ///
    /// If the tool is an MCP server, stdin is one request, as `{"method": …, "params": …}`. Stdout
    /// then gets one line, `{"result": …}` or `{"error": …}`.
    pub fn run(self, launcher: &Launcher, stdio: Stdio) -> Result<Outcome, RunError> {
        let work = self.work_on(stdio)?;
        let started = Instant::now();
        let mut booted = self.boot(launcher)?;
        let outcome = self.run_on(&mut booted, started, work);
        tracing::info_span!("destroy_sandbox").in_scope(|| drop(booted));
        outcome
    }

    /// Does as [`Self::run`], but first has the sandbox prepare itself, as a pool's would. This is for
    /// the builder, so it fails if the preparation does.
    pub fn run_prepared(self, launcher: &Launcher, stdio: Stdio) -> Result<Outcome, RunError> {
        let work = self.work_on(stdio)?;
        let started = Instant::now();
        let mut booted = self.boot_unprepared(launcher, self.limits.time)?;
        booted.sandbox.prepare(&self.boot_request(launcher, &self.limits))?;
        // A server's output is its greeting and its log, which are no part of an answer.
        let has_lost_output = self.image.manifest().mcp.is_none()
            && booted.sandbox.prepared().is_some_and(|tool| tool.has_printed);
        let mut outcome = self.run_on(&mut booted, started, work)?;
        outcome.notices.extend(has_lost_output.then(|| LOST_OUTPUT.into()));
        Ok(outcome)
    }

    /// Says what is to be done with `stdio`. A request for an MCP server is read and checked now,
    /// so that a mistake costs no sandbox.
    pub(crate) fn work_on(&self, stdio: Stdio) -> Result<Work, RunError> {
        match self.image.manifest().mcp {
            Some(_) => self.read_question(stdio).map(Work::Ask),
            None => Ok(Work::Run(stdio)),
        }
    }

    /// Returns whether a sandbox that was started before this call was known can serve it.
    pub(crate) fn can_use_ready_sandbox(&self) -> bool {
        self.limits.memory == default_limits(self.image).memory && self.shares.is_empty()
    }

    /// Returns whether this call could go on from its tool's preparation.
    pub(crate) fn suits_preparation(&self) -> bool {
        // A preparation has all of the image's memory, and one caller must not make it fail for others.
        self.request_suits_preparation && self.can_use_ready_sandbox()
    }

    /// Starts a sandbox, from the shared preparation if the call can use that.
    pub(crate) fn boot(&self, launcher: &Launcher) -> Result<Booted, RunError> {
        let from_shared_preparation =
            self.suits_preparation() && launcher.has_shared_preparation(self.image);
        let request = self.boot_request(launcher, &self.limits);
        launcher.boot(&BootRequest { from_shared_preparation, ..request })
    }

    /// Starts a sandbox in which the tool has not run, and whose jail lets it have the processor for as
    /// long as `life`.
    pub(crate) fn boot_unprepared(
        &self,
        launcher: &Launcher,
        life: Span,
    ) -> Result<Booted, RunError> {
        launcher.boot(&self.boot_request(launcher, &Limits { time: life, ..self.limits }))
    }

    fn boot_request<'b>(&'b self, launcher: &Launcher, limits: &'b Limits) -> BootRequest<'b> {
        let request = launcher.request_for(self.image, limits, &self.cancellation);
        BootRequest { shares: &self.shares, ..request }
    }

    /// Runs the call in `booted`. However the call goes, the sandbox is dead afterwards.
    pub(crate) fn run_on(
        mut self,
        booted: &mut Booted,
        started: Instant,
        work: Work,
    ) -> Result<Outcome, RunError> {
        let peer = self.resume_in(booted);
        let stdio = match work {
            Work::Run(stdio) => stdio,
            Work::Ask(question) => {
                return self.ask(booted, &mut RunningServer::with_peer(peer), started, question);
            }
        };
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
        let delivered = Arc::new(Mutex::new(Delivered::of(&setup)));
        let channel = sandbox.channel();
        let result =
            session::run(channel, setup, output, stdio, &limits, &cancellation, &delivered);
        let result = result.or_else(|error| match error {
            SessionError::Closed => SessionEnd::of_lost_sandbox(sandbox.explain_failure()),
            SessionError::Failed(error) => Err(error),
        });
        sandbox.kill_without_waiting();
        let end = result?;
        let delivered: Delivered = lock(&delivered).clone();
        span.record("status", end.ending.status());
        span.record("stdout_bytes", delivered.stdout_bytes)
            .record("stderr_bytes", delivered.stderr_bytes);
        Ok(Outcome::new(end, delivered, &traffic, booted, limits, boot_time, started))
    }

    /// Arranges to go on from the tool that waits in `booted`, if there is one and the call suits it.
    /// Returns what has been said to that tool.
    fn resume_in(&mut self, booted: &mut Booted) -> Peer {
        let Some(tool) = booted.sandbox.take_prepared().filter(|_| self.suits_preparation()) else {
            return Peer::default();
        };
        let fixed_arguments = self.image.manifest().start.args.len() as u32;
        self.setup.resume = Some(Resume { kind: tool.kind, fixed_arguments });
        // A smaller `/output` would replace the one that the tool has. The host enforces the limit.
        self.setup.output_room = None;
        self.setup.record.note(|facts| facts.prepared = Some(tool.kind));
        if let Some((gateway, authority)) = self.setup.gateway.as_mut().zip(tool.authority) {
            gateway.adopt(authority);
        }
        tool.peer
    }
}

impl Outcome {
    fn new(
        end: SessionEnd,
        delivered: Delivered,
        traffic: &Traffic,
        booted: &mut Booted,
        limits: Limits,
        boot_time: Duration,
        started: Instant,
    ) -> Self {
        Self {
            notices: Vec::new(),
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
            prepared: delivered.prepared,
            fallback: booted.fallback.take(),
            limits,
            boot_time,
            call_time: started.elapsed() - boot_time,
        }
    }
}

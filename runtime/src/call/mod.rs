//! One call: check the request, boot a machine, talk to it, destroy it.

#[cfg(test)]
mod fake_guest;
mod inputs;
mod outcome;
mod outputs;
mod receive;
mod request;
mod send;
mod session;
mod shares;
mod stdio;

use std::time::Instant;

use ampoule_attestations::VerifiedImage;
use ampoule_attestations::manifest::Limits;
use ampoule_protocol::VERSION;

pub use self::inputs::Input;
use self::inputs::InputTree;
pub use self::outcome::{Ending, Limit, Outcome};
use self::outputs::OutputFolder;
pub use self::receive::replay_guest;
pub use self::request::Request;
pub(crate) use self::request::usual_limits;
use self::request::{checked_arguments, narrow, refuse_secrets, whole_mebibytes};
use self::send::Briefing;
use self::session::SessionError;
pub use self::stdio::{Capture, Stdio};
use crate::backend::{Order, output_room};
use crate::gateway::Gateway;
use crate::jail::SharedFolder;
use crate::launcher::Booted;
use crate::{Cancellation, Launcher, RunError, Traffic};

/// A request that fits its image.
pub struct Call<'a> {
    image: &'a VerifiedImage,
    limits: Limits,
    briefing: Briefing,
    output: Option<OutputFolder>,
    cancellation: Cancellation,
    traffic: Traffic,
    shares: Vec<SharedFolder>,
}

impl<'a> Call<'a> {
    /// Finds every mistake that can be found without booting.
    pub fn new(image: &'a VerifiedImage, request: Request) -> Result<Self, RunError> {
        let (manifest, traffic) = (image.manifest(), Traffic::default());
        request.record.note(|facts| {
            (facts.tool, facts.version) =
                (Some(manifest.tool.name.clone()), Some(manifest.tool.version.clone()));
            (facts.measurement, facts.signers) =
                (Some(image.measurement()), image.signers().into());
            facts.traffic = traffic.clone();
        });
        request.record.note_arguments(&request.arguments);
        if !(1..=VERSION).contains(&manifest.protocol) {
            return Err(RunError::Request(format!(
                "the image speaks guest protocol {}, and this release up to {VERSION}; upgrade Ampoule",
                manifest.protocol
            )));
        }
        let ceiling = manifest.capabilities.limits;
        let limits = Limits {
            time: narrow("time", ceiling.time, request.timeout)?,
            memory: whole_mebibytes(narrow("memory", ceiling.memory, request.memory)?),
            output: narrow("output", ceiling.output, request.max_output)?,
            ..ceiling
        };
        limits.check().map_err(RunError::Request)?;

        // The first protocol cannot say so, and there only the host counts.
        let is_lowered = limits.output < ceiling.output && manifest.protocol > 1;
        refuse_secrets(image, request.inputs.iter().chain(&request.shares))?;
        let shares = shares::check(manifest, &request.shares)?;
        let briefing = Briefing {
            output_room: is_lowered.then(|| output_room(limits.output)),
            arguments: checked_arguments(request.arguments)?,
            inputs: InputTree::collect(&request.inputs, &request.shares, &limits)?,
            gateway: Gateway::new(image, request.allow_hosts, traffic.clone())?,
            send_output_files: request.output_dir.is_some(),
            record: request.record,
        };
        let output = request.output_dir.map(OutputFolder::new).transpose()?;
        Ok(Self {
            image,
            limits,
            briefing,
            output,
            cancellation: request.cancellation,
            traffic,
            shares,
        })
    }

    /// What the call asks of the gateway. Unlike an [`Outcome`], this outlasts a failure.
    pub fn traffic(&self) -> Traffic {
        self.traffic.clone()
    }

    /// Runs the call in a new machine, which is gone by the time this returns.
    pub fn run(self, launcher: &Launcher, stdio: Stdio) -> Result<Outcome, RunError> {
        let started = Instant::now();
        let mut booted = self.boot(launcher)?;
        self.run_on(&mut booted, started, stdio)
    }

    /// Whether a machine that was started before this call was known will do.
    pub(crate) fn fits_any_machine(&self) -> bool {
        self.limits.memory == usual_limits(self.image).memory && self.shares.is_empty()
    }

    pub(crate) fn boot(&self, launcher: &Launcher) -> Result<Booted, RunError> {
        let order = launcher.order(self.image, &self.limits, &self.cancellation);
        launcher.boot(&Order { shares: &self.shares, ..order })
    }

    /// However the call goes, the machine is dead afterwards.
    pub(crate) fn run_on(
        self,
        booted: &mut Booted,
        started: Instant,
        stdio: Stdio,
    ) -> Result<Outcome, RunError> {
        let (boot_time, machine) = (started.elapsed(), &mut booted.machine);
        let Self { briefing, output, limits, cancellation, traffic, .. } = self;
        briefing.record.note(|facts| {
            (facts.backend, facts.accel, facts.boot) =
                (Some(booted.backend), Some(booted.accel), Some(booted.boot));
        });
        let result =
            session::run(machine.channel(), briefing, output, stdio, &limits, &cancellation);
        let result = result.map_err(|error| match error {
            SessionError::Closed => RunError::Lost(machine.post_mortem()),
            SessionError::Failed(error) => error,
        });
        machine.doom();
        let (verdict, tally) = result?;
        Ok(Outcome {
            ending: verdict.ending,
            complete: verdict.complete,
            stdout_bytes: tally.stdout_bytes,
            stderr_bytes: tally.stderr_bytes,
            output_files: tally.files,
            discarded_files: verdict.discarded_files,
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

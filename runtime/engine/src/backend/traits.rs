//! The two traits that a back end implements, and what it is given.

use std::fmt;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use ampoule_admission::VerifiedImage;
use ampoule_admission::archive::Member;
use ampoule_admission::manifest::{self, Limits};
use ampoule_base::{Architecture, Span};
use ampoule_jail::{Program, SharedFolder};
use serde::Serialize;

use super::prepared_tool::PreparedTool;
use crate::error::{BootError, RunError, SandboxFailure};
use crate::{Cancellation, Snapshots};

/// Starts sandboxes of one kind, from any thread.
pub(crate) trait Backend: Send + Sync {
    /// Starts a sandbox whose guest is confined, has seen no caller's data, and waits for its call.
    fn start(
        &self,
        request: &BootRequest<'_>,
        resources: &Resources<'_>,
    ) -> Result<(Box<dyn Sandbox>, Boot), RunError>;
}

/// The isolated place in which one call runs. Dropping it destroys it.
pub(crate) trait Sandbox: Send {
    /// Returns the stream on which the guest speaks `ampoule-protocol`.
    fn channel(&self) -> &UnixStream;

    /// Makes the image's warm-up call, if that would speed up the real one.
    fn warm_up(&mut self, _request: &BootRequest<'_>) -> Result<(), RunError> {
        Ok(())
    }

    /// Does the image's preparation, if it has one. A sandbox in which that fails is of no more use.
    fn prepare(&mut self, _request: &BootRequest<'_>) -> Result<(), RunError> {
        Ok(())
    }

    /// Returns its tool, if that has been started and waits for a call.
    fn prepared(&self) -> Option<&PreparedTool> {
        None
    }

    /// Returns that tool, for the one call that is to go on from there.
    fn take_prepared(&mut self) -> Option<PreparedTool> {
        None
    }

    /// Returns whether it could still serve a call.
    fn is_alive(&self) -> bool;

    /// Returns whether somebody has suspended it. That takes longer to learn than [`Self::is_alive`].
    fn is_suspended(&self) -> bool {
        false
    }

    /// Stops the guest at once. Whoever drops the sandbox waits for it to be gone.
    fn kill_without_waiting(&self);

    /// Destroys a sandbox whose channel closed early, and says what became of it.
    fn explain_failure(&mut self) -> SandboxFailure;
}

/// The sandbox that is wanted, and how long the caller will wait for it.
#[derive(Clone, Copy)]
pub(crate) struct BootRequest<'a> {
    pub image: &'a VerifiedImage,
    /// The guest's architecture, which differs from the host's only under emulation.
    pub architecture: Architecture,
    pub host_architecture: Architecture,
    pub limits: &'a Limits,
    pub shares: &'a [SharedFolder],
    /// Whether a microVM is to come from a snapshot of the prepared tool.
    pub from_shared_preparation: bool,
    pub boot_timeout: Option<Span>,
    pub cancellation: &'a Cancellation,
}

/// What the launcher chose for one start, and what it lends the back end.
pub(crate) struct Resources<'a> {
    /// How to run the guest's code. It is one of the ways in the back end's description.
    pub accel: Accel,
    /// Opens the back end's program. The jail starts it only while the policy's pins allow it.
    pub program: &'a dyn Fn() -> Result<Arc<Program>, RunError>,
    /// The host's snapshots, or `None` if the sandbox must start cold.
    pub snapshots: Option<&'a Snapshots>,
    /// Tells the caller of something that cost time but did not fail the call.
    pub notify: &'a dyn Fn(&str),
    /// Reports that the shared preparation failed, and that the sandbox starts without it.
    pub on_unprepared: &'a dyn Fn(&RunError),
}

/// How a guest's code is run. The launcher tries these in order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Accel {
    /// The guest runs in a virtual machine, on the processor's hardware virtualisation.
    Kvm,
    /// The guest runs without a virtual machine.
    None,
    /// The guest runs in an emulated virtual machine, which is not a security boundary.
    Tcg,
}

impl fmt::Display for Accel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Where a call's sandbox came from. It is new and serves that call alone, unless it is kept for
/// the session of a stateful MCP server.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Boot {
    /// The kernel was booted, or the module compiled, and no snapshot was used.
    Cold,
    /// There was no usable snapshot, so one was made first.
    NewSnapshot,
    /// It was restored from a snapshot.
    Snapshot,
    /// It was waiting in a [`crate::Pool`].
    Pool,
}

impl fmt::Display for Boot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl<'a> BootRequest<'a> {
    /// Returns the image's kernel, and how to start it.
    pub(super) fn kernel(&self) -> Result<(&'a Member, &'a manifest::Boot), BootError> {
        self.image.kernel().zip(self.image.manifest().boot.as_ref()).ok_or(BootError::NoKernel)
    }
}

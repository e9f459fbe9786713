//! A sandbox whose guest runs under a program in the jail.

use std::os::unix::net::UnixStream;
use std::sync::Arc;

use super::deadline::with_boot_deadline;
use super::prepared_tool::{Prepared, PreparedTool};
use super::traits::{BootRequest, Sandbox};
use super::vmm::Vmm;
use super::{Accel, handshake, preparation};
use crate::error::{
    BootError, KvmError, PreparationError, PreparationFault, RunError, SandboxFailure,
};
use crate::limits;

/// A jailed VMM, and the channel to its guest.
pub(super) struct Machine {
    pub channel: UnixStream,
    pub vmm: Vmm,
    pub prepared: Option<PreparedTool>,
    /// The image's root, which other sandboxes can share for as long as one holds it.
    _root: Option<Arc<dyn Send + Sync>>,
}

impl Machine {
    pub fn new<T: Send + Sync + 'static>(
        channel: UnixStream,
        vmm: Vmm,
        root: &Option<Arc<T>>,
    ) -> Self {
        Self { channel, vmm, prepared: None, _root: root.clone().map(|root| root as _) }
    }

    /// Does the image's preparation, if it has one.
    pub fn prepare_as(
        &mut self,
        kind: Prepared,
        request: &BootRequest<'_>,
    ) -> Result<(), RunError> {
        let Some(preparation) = &request.image.manifest().preparation else { return Ok(()) };
        let _span = tracing::info_span!("prepare_tool").entered();
        let allowed = limits::PREPARATION_TIME;
        let request = &BootRequest { boot_timeout: Some(allowed), ..*request };
        let mut stderr = Vec::new();
        let prepared = with_boot_deadline(&mut self.vmm, request, |deadline| {
            let channel = deadline.wrap(&self.channel);
            preparation::prepare(channel, request, preparation, kind, &mut stderr)
        });
        let fault = match prepared {
            Ok(tool) => {
                self.prepared = Some(tool);
                return Ok(());
            }
            Err(RunError::Cancelled) => return Err(RunError::Cancelled),
            Err(RunError::Preparation(error)) => error.fault,
            Err(
                RunError::Boot(BootError::Timeout { .. }) | RunError::Kvm(KvmError::Timeout { .. }),
            ) => PreparationFault::Ended(format!("was stopped after {allowed},")),
            Err(other) => PreparationFault::Sandbox(other.into()),
        };
        Err(PreparationError { fault, stderr }.into())
    }
}

impl Sandbox for Machine {
    fn channel(&self) -> &UnixStream {
        &self.channel
    }

    fn warm_up(&mut self, request: &BootRequest<'_>) -> Result<(), RunError> {
        let Self { channel, vmm, .. } = self;
        match &request.image.manifest().tool.warm_up {
            // Only a virtual machine has caches and translated code that a first call would fill.
            Some(call) if vmm.accel != Accel::None => {
                with_boot_deadline(vmm, request, |deadline| {
                    handshake::warm_up(deadline.wrap(channel), request.image.manifest(), call)
                })
            }
            _ => Ok(()),
        }
    }

    fn prepare(&mut self, request: &BootRequest<'_>) -> Result<(), RunError> {
        self.prepare_as(Prepared::Own, request)
    }

    fn prepared(&self) -> Option<&PreparedTool> {
        self.prepared.as_ref()
    }

    fn take_prepared(&mut self) -> Option<PreparedTool> {
        self.prepared.take()
    }

    fn is_alive(&self) -> bool {
        !self.vmm.has_stopped()
    }

    fn is_suspended(&self) -> bool {
        self.vmm.process.is_suspended()
    }

    fn kill_without_waiting(&self) {
        self.vmm.process.kill_without_waiting();
    }

    fn explain_failure(&mut self) -> SandboxFailure {
        self.vmm.explain_failure()
    }
}

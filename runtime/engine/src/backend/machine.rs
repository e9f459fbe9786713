//! A sandbox whose guest runs under a program in the jail.

use std::os::unix::net::UnixStream;
use std::sync::Arc;

use super::deadline::with_boot_deadline;
use super::traits::{BootRequest, Sandbox};
use super::vmm::Vmm;
use super::{Accel, handshake};
use crate::error::{RunError, SandboxFailure};

/// A jailed VMM, and the channel to its guest.
pub(super) struct Machine {
    pub channel: UnixStream,
    pub vmm: Vmm,
    /// The image's root, which other sandboxes can share for as long as one holds it.
    _root: Option<Arc<dyn Send + Sync>>,
}

impl Machine {
    pub fn new<T: Send + Sync + 'static>(
        channel: UnixStream,
        vmm: Vmm,
        root: &Option<Arc<T>>,
    ) -> Self {
        Self { channel, vmm, _root: root.clone().map(|root| root as _) }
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

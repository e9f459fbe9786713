//! What a call runs in, once it is armed for that one call. Dropping it destroys it.

use std::os::unix::net::UnixStream;

use super::vmm::Vmm;
use super::watch::watching;
use super::{Accel, Order, handshake, wasm};
use crate::RunError;

/// A guest under a jailed VMM or `runsc`.
pub(crate) struct Machine {
    pub(super) channel: UnixStream,
    pub(super) vmm: Vmm,
}

pub(crate) enum Sandbox {
    Machine(Machine),
    Wasm(wasm::Instance),
}

impl Sandbox {
    pub fn channel(&self) -> &UnixStream {
        match self {
            Self::Machine(machine) => &machine.channel,
            Self::Wasm(instance) => &instance.channel,
        }
    }

    /// Makes the image's warm-up call, if it has one. Only a VM has anything that it would warm.
    pub fn warm_up(&mut self, order: &Order<'_>) -> Result<(), RunError> {
        match (self, &order.image.manifest().tool.warm_up) {
            (Self::Machine(Machine { channel, vmm }), Some(call)) if vmm.accel != Accel::None => {
                watching(vmm, order, |watch| handshake::rehearse(watch.over(channel), call))
            }
            _ => Ok(()),
        }
    }

    pub fn is_alive(&self) -> bool {
        match self {
            Self::Machine(machine) => !machine.vmm.has_given_up(),
            Self::Wasm(instance) => instance.is_alive(),
        }
    }

    /// Ends it now, and leaves the wait for the clearing up to whoever drops it.
    pub fn doom(&self) {
        match self {
            Self::Machine(machine) => machine.vmm.process.doom(),
            Self::Wasm(instance) => instance.doom(),
        }
    }

    /// Destroys one whose channel closed early, and says what became of it.
    pub fn post_mortem(&mut self) -> String {
        match self {
            Self::Machine(machine) => machine.vmm.post_mortem(),
            Self::Wasm(_) => "its thread panicked".into(),
        }
    }
}

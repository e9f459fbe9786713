//! What a jailed program is for, and the allowances that follow from that.

use ampoule_admission::manifest::Limits;
use ampoule_base::Size;
use ampoule_jail::Allowances;
use rustix::process::Resource;

use crate::limits;

/// The address space for the VMM itself: code, translation cache, thread stacks and malloc arenas.
const VMM_ADDRESS_SPACE: u64 = 1 << 30;
const VMM_THREADS: u64 = 32;
const USER_SPACE_KERNEL_THREADS: u64 = 512;

/// What a jailed program is started to do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// It boots a guest for one call.
    Boot,
    /// It boots a guest that never sees input, and writes its memory to a file that it was given.
    Record,
    /// It restores a guest from a snapshot.
    Restore,
    /// It is a kernel in user space, which builds a stricter jail inside this one and must be root
    /// here.
    UserSpaceKernel,
}

impl Role {
    pub fn allowances(self, limits: &Limits, has_shares: bool, has_root_disk: bool) -> Allowances {
        let mut resource_limits = self.resource_limits(limits, has_shares);
        // gVisor keeps its guest's memory in one file, which it grows by doubling. This bounds a
        // tool whose address space `tool_runner` does not.
        if self == Self::UserSpaceKernel && has_root_disk {
            let bound = (2 * limits.memory.bytes()).saturating_add(1 << 30).next_power_of_two();
            resource_limits.push((Resource::Fsize, bound));
        }
        let mut allowances =
            Allowances::new(self.threads(limits), self.guest_memory(limits), resource_limits);
        // A restored guest's memory cannot use huge pages, which would only round up the VMM's own.
        allowances.has_huge_pages = self != Self::Restore;
        allowances.may_sync = self == Self::Record;
        allowances.has_disk = has_root_disk;
        allowances.builds_own_jail = self == Self::UserSpaceKernel;
        allowances
    }

    /// Returns the limit on threads. Under gVisor each of the guest's threads needs a few of the
    /// host's.
    fn threads(self, limits: &Limits) -> u64 {
        match self {
            Self::UserSpaceKernel => USER_SPACE_KERNEL_THREADS + 4 * u64::from(limits.processes),
            _ => VMM_THREADS,
        }
    }

    /// Returns the memory to allow for the guest. The kernel charges a page of a snapshot's memory
    /// twice: for the hole, and for its copy.
    fn guest_memory(self, limits: &Limits) -> Size {
        let copies = if matches!(self, Self::Record | Self::Restore) { 2 } else { 1 };
        Size::new(copies * limits.memory.bytes())
    }

    fn resource_limits(self, call: &Limits, has_shares: bool) -> Vec<(Resource, u64)> {
        // A recording serves later calls too, so this call's limit must not cut its preparation short.
        let work = if self == Self::Record { limits::PREPARATION_TIME } else { call.time };
        let seconds = (work.duration() + limits::EMULATED_BOOT.duration()).as_secs();
        let mut all = vec![
            // The runtime's clock comes first; this holds even if the runtime is stopped.
            (Resource::Cpu, 2 * seconds),
            (Resource::Core, 0),
            (Resource::Memlock, 0),
            (Resource::Msgqueue, 0),
            (Resource::Nproc, self.threads(call)),
        ];
        // gVisor reserves address space freely, and keeps its guest's memory in a file.
        if self != Self::UserSpaceKernel {
            // Firecracker's vsock ring is a memfd of one page, which on arm64 may be up to 64 KiB.
            let page = Size::new(rustix::param::page_size() as u64);
            all.extend([
                (Resource::As, call.memory.bytes() + VMM_ADDRESS_SPACE),
                (Resource::Fsize, if self == Self::Record { call.memory } else { page }.bytes()),
                // QEMU holds a share's files open for the guest, up to two thirds of this.
                (Resource::Nofile, if has_shares { 1024 } else { 64 }),
            ]);
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use ampoule_base::Span;

    use super::*;

    #[test]
    fn a_short_call_leaves_a_recording_the_time_to_prepare() {
        let none = Size::new(0);
        let time = Span::seconds(1);
        let call =
            Limits { time, memory: none, input: none, output: none, tmp: none, processes: 1 };
        let seconds = |role: Role| {
            let all = role.resource_limits(&call, false);
            all.into_iter().find(|(resource, _)| *resource == Resource::Cpu).unwrap().1
        };
        let needed = limits::PREPARATION_TIME.duration().as_secs();
        assert!(seconds(Role::Restore) < needed && needed < seconds(Role::Record));
    }
}

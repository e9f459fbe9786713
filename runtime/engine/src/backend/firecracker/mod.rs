//! Firecracker, with a serial console, vsock and any root disk. Only snapshots need its API server.

mod api;

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixListener;
use std::sync::Arc;

use ampoule_admission::manifest::{Isolation, Platform};
use ampoule_base::{SealedBytes, Size, files};
use ampoule_jail::Program;
use ampoule_protocol::{ROOT_DISK_SWITCH, VSOCK_PORT, VSOCK_SWITCH};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use serde_json::{Value, json};

use self::api::Api;
use super::Accel;
use super::deadline::with_boot_deadline;
use super::description::Description;
use super::handshake;
use super::machine::Machine;
use super::programs::find_program;
use super::restore::{Restorable, prepare_if_shared, restore_or_boot};
use super::role::Role;
use super::shared_roots::SharedRoots;
use super::traits::{Backend, Boot, BootRequest, Resources, Sandbox};
use super::vmm::{Vmm, jail_for, open_kvm};
use crate::error::{RunError, SnapshotError};
use crate::limits;
use crate::snapshot::{Recording, Snapshot};

pub(super) const DESCRIPTION: Description = Description {
    name: "firecracker",
    title: "Firecracker",
    isolation: Isolation::Microvm,
    accels: &[Accel::Kvm],
    runs: Platform::is_linux,
    oldest_protocol: 1,
    has_shares: false,
    is_optional: true,
    locate: Some(|_| {
        let remedy = "install one of its releases, or use `--backend qemu`";
        find_program("AMPOULE_FIRECRACKER", "firecracker", remedy)
    }),
    sidecars: |_| Vec::new(),
    weakness: None,
    create: || Box::new(FirecrackerBackend::default()),
};

/// The vsock's socket. It is in the jail's own `/run`, so it never has a name on the host.
const VSOCK_PATH: &str = "/run/vsock";
const GUEST_CID: u32 = 3;

#[derive(Default)]
struct FirecrackerBackend(SharedRoots<SealedBytes>);

impl Backend for FirecrackerBackend {
    fn start(
        &self,
        request: &BootRequest<'_>,
        resources: &Resources<'_>,
    ) -> Result<(Box<dyn Sandbox>, Boot), RunError> {
        let program = (resources.program)()?;
        open_kvm()?;
        let firecracker = Firecracker { program, root: self.0.disk(request.image)? };
        restore_or_boot(&firecracker, request, resources)
    }
}

struct Firecracker {
    program: Arc<Program>,
    root: Option<Arc<SealedBytes>>,
}

/// The root disk's path. A snapshot records it, so it is the same for a boot and for a restore.
const ROOT_DISK_PATH: &str = "/proc/self/fd/3";

impl Firecracker {
    /// Returns Firecracker's path for the descriptor at `index` of those given to [`Self::start`].
    fn path_of(&self, index: u32) -> String {
        format!("/proc/self/fd/{}", 3 + u32::from(self.root.is_some()) + index)
    }

    /// Returns the configuration. The kernel and the initrd are the descriptors after its own.
    fn configuration(&self, request: &BootRequest<'_>, role: Role) -> Result<Value, RunError> {
        let (_, boot) = request.kernel()?;
        let mut command_line = format!("{} {VSOCK_SWITCH}=1", boot.command_line);
        let mut drives = Vec::new();
        if self.root.is_some() {
            command_line += &format!(" {ROOT_DISK_SWITCH}=1");
            drives.push(json!({
                "drive_id": "root",
                "path_on_host": ROOT_DISK_PATH,
                "is_root_device": false,
                "is_read_only": true,
            }));
        }
        Ok(json!({
            "boot-source": {
                "kernel_image_path": self.path_of(1),
                "initrd_path": self.path_of(2),
                "boot_args": command_line,
            },
            "machine-config": {
                "vcpu_count": 1,
                "mem_size_mib": request.limits.memory.bytes() >> 20,
                "track_dirty_pages": role == Role::Record,
            },
            "drives": drives,
            "vsock": { "guest_cid": GUEST_CID, "uds_path": VSOCK_PATH },
        }))
    }

    /// Starts Firecracker in the jail, and returns it with a listener for the guest's one
    /// connection. The guest makes that before any tool runs.
    fn start(
        &self,
        request: &BootRequest<'_>,
        role: Role,
        arguments: &[&str],
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<(Vmm, UnixListener), RunError> {
        let listener =
            socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None);
        let listener = listener.map_err(std::io::Error::from)?;
        let api: &[_] =
            if role == Role::Boot { &["--no-api"] } else { &["--api-sock", api::SOCKET] };
        let mut spec = jail_for(&self.program, request, role);
        spec.arguments = api.iter().chain(arguments).map(ToString::to_string).collect();
        spec.descriptors = Vec::from_iter(self.root.as_deref().map(AsFd::as_fd));
        spec.descriptors.extend(descriptors);
        spec.listener = Some((listener.as_fd(), format!("{VSOCK_PATH}_{VSOCK_PORT}")));
        let vmm = Vmm::start(spec, Accel::Kvm)?;
        Ok((vmm, listener.into()))
    }

    /// Boots a guest and arms it. `descriptors` come after the configuration, the kernel and the initrd.
    fn boot_with(
        &self,
        request: &BootRequest<'_>,
        role: Role,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<Machine, RunError> {
        let image = request.image;
        let config = self.configuration(request, role)?.to_string();
        let config = SealedBytes::copy_from("config", config.as_bytes())?;
        let own =
            [&config, request.kernel()?.0.sealed()?, image.initrd().sealed()?].map(AsFd::as_fd);
        let arguments = ["--config-file", &self.path_of(0)];
        let (mut vmm, listener) =
            self.start(request, role, &arguments, &[&own, descriptors].concat())?;
        let channel = with_boot_deadline(&mut vmm, request, |deadline| {
            let channel = deadline.accept(&listener)?;
            handshake::arm(deadline.wrap(&channel), request).map(|()| channel)
        })?;
        Ok(Machine::new(channel, vmm, &self.root))
    }
}

impl Restorable for Firecracker {
    fn boot(&self, request: &BootRequest<'_>) -> Result<Machine, RunError> {
        self.boot_with(request, Role::Boot, &[])
    }

    fn record(&self, request: &BootRequest<'_>) -> Result<Recording, RunError> {
        let state = Recording::new_memory(Size::new(0))?;
        let memory = Recording::new_memory(request.limits.memory)?;
        let mut machine =
            self.boot_with(request, Role::Record, &[state.as_fd(), memory.as_fd()])?;
        prepare_if_shared(&mut machine, request)?;
        let saved = with_boot_deadline(&mut machine.vmm, request, |deadline| {
            let api = Api::connect(deadline)?;
            api.send("PATCH", "/vm", &json!({ "state": "Paused" }))?;
            // The difference from a machine that has not run is every page that was ever written.
            let body = json!({
                "snapshot_type": "Diff",
                "snapshot_path": self.path_of(3),
                "mem_file_path": self.path_of(4),
            });
            api.send("PUT", "/snapshot/create", &body)
        });
        drop(machine);
        saved.map_err(RunError::in_snapshot)?;
        let state = files::read_to_limit(state, limits::DEVICE_STATE)
            .map_err(|source| SnapshotError::DeviceState { source })?;
        Ok(Recording { memory, state })
    }

    fn restore(&self, request: &BootRequest<'_>, snapshot: &Snapshot) -> Result<Machine, RunError> {
        let given = [snapshot.state.as_fd(), snapshot.memory.as_fd()];
        let (mut vmm, listener) = self.start(request, Role::Restore, &[], &given)?;
        let channel = with_boot_deadline(&mut vmm, request, |deadline| {
            let body = json!({
                "snapshot_path": self.path_of(0),
                "mem_backend": { "backend_type": "File", "backend_path": self.path_of(1) },
                "resume_vm": true,
            });
            Api::connect(deadline)?.send("PUT", "/snapshot/load", &body)?;
            let channel = deadline.accept(&listener)?;
            handshake::wake(deadline.wrap(&channel)).map(|()| channel)
        })?;
        Ok(Machine::new(channel, vmm, &self.root))
    }

    fn describe(&self, request: &BootRequest<'_>) -> Result<String, RunError> {
        Ok(format!("{} {}", self.program.identity()?, self.configuration(request, Role::Record)?))
    }
}

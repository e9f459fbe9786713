//! Firecracker, with a serial console and vsock. Only snapshots need its API server.

mod api;

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::Arc;

use ampoule_attestations::manifest::BootMethod;
use ampoule_attestations::{SealedBytes, Size, files};
use ampoule_protocol::{VSOCK_PORT, VSOCK_SWITCH};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use serde_json::{Value, json};

use self::api::Api;
use super::vmm::Vmm;
use super::watch::watching;
use super::{Backend, Machine, Order, Restorable, find_program, handshake, open_kvm};
use crate::jail::{Cell, Program, Role};
use crate::snapshot::{Recording, Snapshot};
use crate::{RunError, limits};

/// In the jail's own `/run`, so no socket ever has a name on the host.
const VSOCK_PATH: &str = "/run/vsock";
const GUEST_CID: u32 = 3;

pub(super) struct Firecracker(pub Arc<Program>);

pub(super) fn locate() -> Result<PathBuf, RunError> {
    find_program("AMPOULE_FIRECRACKER", "firecracker").ok_or_else(|| {
        RunError::Unavailable(
            "firecracker is not on PATH or at AMPOULE_FIRECRACKER\n  \
             hint: install one of its releases, or use `--backend qemu`"
                .into(),
        )
    })
}

/// The kernel and the initrd are descriptors 4 and 5.
fn configuration(order: &Order<'_>, role: Role) -> Result<Value, RunError> {
    let (_, boot) = order.kernel()?;
    let BootMethod::PvhMpTable = boot.method;
    Ok(json!({
        "boot-source": {
            "kernel_image_path": "/proc/self/fd/4",
            "initrd_path": "/proc/self/fd/5",
            "boot_args": format!("{} {VSOCK_SWITCH}=1", boot.command_line),
        },
        "machine-config": {
            "vcpu_count": 1,
            "mem_size_mib": order.limits.memory.bytes() >> 20,
            "track_dirty_pages": role == Role::Record,
        },
        "drives": [],
        "vsock": { "guest_cid": GUEST_CID, "uds_path": VSOCK_PATH },
    }))
}

impl Firecracker {
    /// The listener is for one connection, which the guest makes before any tool runs.
    fn start(
        &self,
        order: &Order<'_>,
        role: Role,
        arguments: &[&str],
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<(Vmm, UnixListener), RunError> {
        open_kvm()?;
        let listener =
            socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None);
        let listener = listener.map_err(std::io::Error::from)?;
        let api: &[_] =
            if role == Role::Boot { &["--no-api"] } else { &["--api-sock", api::SOCKET] };
        let vmm = Vmm::start(Cell {
            program: &self.0,
            arguments: &Vec::from_iter(api.iter().chain(arguments).map(ToString::to_string)),
            descriptors,
            files: Vec::new(),
            shares: &[],
            contents: Vec::new(),
            listener: Some((listener.as_fd(), &format!("{VSOCK_PATH}_{VSOCK_PORT}"))),
            kvm: true,
            role,
            limits: order.limits,
        })?;
        Ok((vmm, listener.into()))
    }

    /// `descriptors` are numbered from 6.
    fn boot_with(
        &self,
        order: &Order<'_>,
        role: Role,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<Machine, RunError> {
        let (image, config) = (order.image, configuration(order, role)?.to_string());
        let config = SealedBytes::copy_from("config", config.as_bytes())?;
        let own = [&config, order.kernel()?.0.sealed()?, image.initrd().sealed()?].map(AsFd::as_fd);
        let arguments = ["--config-file", "/proc/self/fd/3"];
        let (mut vmm, listener) =
            self.start(order, role, &arguments, &[&own, descriptors].concat())?;
        let channel = watching(&mut vmm, order, |watch| {
            let channel = watch.accept(&listener)?;
            handshake::arm(watch.over(&channel), image.manifest()).map(|()| channel)
        })?;
        Ok(Machine { channel, vmm })
    }
}

impl Backend for Firecracker {
    fn boot(&self, order: &Order<'_>) -> Result<Machine, RunError> {
        self.boot_with(order, Role::Boot, &[])
    }

    fn as_restorable(&self) -> Option<&dyn Restorable> {
        Some(self)
    }
}

impl Restorable for Firecracker {
    fn record(&self, order: &Order<'_>) -> Result<Recording, RunError> {
        let state = Recording::new_memory(Size::new(0))?;
        let memory = Recording::new_memory(order.limits.memory)?;
        let mut machine = self.boot_with(order, Role::Record, &[state.as_fd(), memory.as_fd()])?;
        let saved = watching(&mut machine.vmm, order, |watch| {
            let api = Api::connect(watch)?;
            api.send("PATCH", "/vm", &json!({ "state": "Paused" }))?;
            // The difference from a machine that has not run: every page that was ever written.
            let request = json!({
                "snapshot_type": "Diff",
                "snapshot_path": "/proc/self/fd/6",
                "mem_file_path": "/proc/self/fd/7",
            });
            api.send("PUT", "/snapshot/create", &request)
        });
        drop(machine);
        saved.map_err(RunError::in_snapshot)?;
        let state = files::read_to_limit(state, limits::DEVICE_STATE).map_err(|fault| {
            RunError::Snapshot(format!("cannot read the device state: {fault}"))
        })?;
        Ok(Recording { memory, state })
    }

    fn restore(&self, order: &Order<'_>, snapshot: &Snapshot) -> Result<Machine, RunError> {
        let given = [snapshot.state.as_fd(), snapshot.memory.as_fd()];
        let (mut vmm, listener) = self.start(order, Role::Restore, &[], &given)?;
        let channel = watching(&mut vmm, order, |watch| {
            let request = json!({
                "snapshot_path": "/proc/self/fd/3",
                "mem_backend": { "backend_type": "File", "backend_path": "/proc/self/fd/4" },
                "resume_vm": true,
            });
            Api::connect(watch)?.send("PUT", "/snapshot/load", &request)?;
            let channel = watch.accept(&listener)?;
            handshake::wake(watch.over(&channel)).map(|()| channel)
        })?;
        Ok(Machine { channel, vmm })
    }

    fn describe(&self, order: &Order<'_>) -> Result<String, RunError> {
        Ok(format!("{} {}", self.0.identity()?, configuration(order, Role::Record)?))
    }
}

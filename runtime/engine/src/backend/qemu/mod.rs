//! QEMU's `microvm` or `virt` machine, with a serial console, one virtio port and any root disk.

mod board;
mod monitor;

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ampoule_admission::manifest::{Isolation, Platform};
use ampoule_base::{Architecture, SealedBytes};
use ampoule_jail::{Program, SharedFolder};
use ampoule_protocol::ROOT_DISK_SWITCH;

use self::board::Board;
use self::monitor::Monitor;
use super::Accel;
use super::deadline::with_boot_deadline;
use super::description::Description;
use super::handshake::{self, share_tag};
use super::machine::Machine;
use super::programs::find_program;
use super::restore::{Restorable, prepare_if_shared, restore_or_boot};
use super::role::Role;
use super::shared_roots::SharedRoots;
use super::traits::{Backend, Boot, BootRequest, Resources, Sandbox};
use super::vmm::{Vmm, jail_for, open_kvm};
use crate::error::{RunError, Unavailable};
use crate::snapshot::{Recording, Snapshot};

pub(super) const DESCRIPTION: Description = Description {
    name: "qemu",
    title: "QEMU",
    isolation: Isolation::Microvm,
    accels: &[Accel::Kvm, Accel::Tcg],
    runs: Platform::is_linux,
    oldest_protocol: 1,
    has_shares: true,
    is_optional: false,
    locate: Some(|architecture| {
        let name = format!("qemu-system-{}", architecture.name());
        let is_native = Architecture::of_host() == Some(architecture);
        let variable = if is_native { "AMPOULE_QEMU" } else { "AMPOULE_FOREIGN_QEMU" };
        find_program(variable, &name, &Board::of(architecture)?.how_to_install())
    }),
    sidecars: |_| Vec::new(),
    weakness: None,
    create: || Box::new(QemuBackend::default()),
};

const FIRMWARE_FOLDERS: [&str; 2] = ["share/qemu", "share/qemu-kvm"];

/// The root disk, which is descriptor 4. QEMU starts a thread for each request that is waiting, so
/// a short queue keeps it within the jail's limit.
const ROOT_DISK: [&str; 4] = [
    "-drive",
    "id=root,if=none,format=raw,readonly=on,file.driver=file,file.locking=off,file.drop-cache=off,file.filename=/proc/self/fd/4",
    "-device",
    "virtio-blk-device,drive=root,queue-size=8,seg-max-adjust=off",
];

#[derive(Default)]
struct QemuBackend(SharedRoots<SealedBytes>);

impl Backend for QemuBackend {
    fn start(
        &self,
        request: &BootRequest<'_>,
        resources: &Resources<'_>,
    ) -> Result<(Box<dyn Sandbox>, Boot), RunError> {
        let program = (resources.program)()?;
        let board = Board::of(request.architecture)?;
        // An image's root is not unpacked for a host that has no KVM to run it on.
        (resources.accel == Accel::Kvm).then(open_kvm).transpose()?;
        let qemu =
            Qemu { program, accel: resources.accel, board, root: self.0.disk(request.image)? };
        restore_or_boot(&qemu, request, resources)
    }
}

struct Qemu {
    program: Arc<Program>,
    accel: Accel,
    board: &'static Board,
    root: Option<Arc<SealedBytes>>,
}

impl Qemu {
    /// Returns the number that QEMU has for the descriptor at `index` of those given to [`Self::start`].
    fn descriptor(&self, index: u32) -> u32 {
        4 + u32::from(self.root.is_some()) + index
    }

    fn installed_file(&self, folders: &[&str], name: &str) -> Option<PathBuf> {
        let prefix = self.program.path().ancestors().nth(2)?;
        folders.iter().map(|folder| prefix.join(folder).join(name)).find(|path| path.is_file())
    }

    /// Returns the firmware and modules that QEMU loads, each with its path on the host and in the
    /// jail.
    fn support_files(
        &self,
        request: &BootRequest<'_>,
    ) -> Result<Vec<(PathBuf, PathBuf)>, Unavailable> {
        let mut files = Vec::new();
        for name in self.board.firmware {
            let path = self.installed_file(&FIRMWARE_FOLDERS, name).ok_or_else(|| {
                let program = self.program.path().into();
                Unavailable::Firmware { program, name, remedy: self.board.how_to_install() }
            })?;
            files.push((path, Path::new("/firmware").join(name)));
        }
        // Some builds load emulation as a module. Under KVM the jail does not hold it.
        if self.accel == Accel::Tcg {
            let folders = [
                &format!("lib/{}/qemu", request.host_architecture.multiarch_triple()),
                "lib64/qemu",
                "lib/qemu",
            ];
            let name = format!("accel-tcg-{}.so", request.architecture.name());
            let module = self.installed_file(&folders, &name);
            files.extend(module.map(|path| (path.clone(), path)));
        }
        Ok(files)
    }

    /// Returns the arguments that a boot and a restore have in common. The channel is descriptor 3.
    fn machine_arguments(&self, request: &BootRequest<'_>) -> Vec<String> {
        let (accelerator, processor) = match self.accel {
            Accel::Kvm => ("kvm", self.board.kvm_processor),
            _ => ("tcg,tb-size=64", self.board.emulated_processor),
        };
        let memory = format!("{}B", request.limits.memory.bytes());
        let sandbox = "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny";
        let arguments = [
            &["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"][..],
            &["-sandbox", sandbox],
            &["-machine", self.board.machine],
            &["-accel", accelerator, "-cpu", processor, "-m", &memory, "-L", "/firmware"],
            &["-chardev", "stdio,id=console,signal=off", "-serial", "chardev:console"],
            &["-chardev", "socket,id=channel,fd=3", "-device", self.board.serial_device],
            &["-device", "virtserialport,chardev=channel,nr=1"],
            if self.root.is_some() { &ROOT_DISK } else { &[] },
        ];
        let shares = (0..request.shares.len()).flat_map(|index| {
            let tag = share_tag(index);
            let path = SharedFolder::place_in_jail(index);
            let folder = format!(
                "local,id={tag},path={path},readonly=on,security_model=none,multidevs=remap"
            );
            let device = format!("virtio-9p-device,fsdev={tag},mount_tag={tag}");
            ["-fsdev".into(), folder, "-device".into(), device]
        });
        arguments.concat().into_iter().map(String::from).chain(shares).collect()
    }

    /// Starts QEMU in the jail. `descriptors` come after the channel and any root disk.
    fn start(
        &self,
        request: &BootRequest<'_>,
        role: Role,
        arguments: &[String],
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<Machine, RunError> {
        let (channel, guest_end) = UnixStream::pair()?;
        let mut spec = jail_for(&self.program, request, role);
        spec.arguments = [&self.machine_arguments(request), arguments].concat();
        spec.descriptors = vec![guest_end.as_fd()];
        spec.descriptors.extend(self.root.as_deref().map(AsFd::as_fd));
        spec.descriptors.extend(descriptors);
        spec.files = self.support_files(request)?;
        let vmm = Vmm::start(spec, self.accel)?;
        Ok(Machine::new(channel, vmm, &self.root))
    }

    /// Boots a guest and arms it. `descriptors` come after the kernel and the initrd.
    fn boot_with(
        &self,
        request: &BootRequest<'_>,
        role: Role,
        arguments: &[String],
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<Machine, RunError> {
        let (kernel, boot) = request.kernel()?;
        let members = [kernel.sealed()?.as_fd(), request.image.initrd().sealed()?.as_fd()];
        let mut words = vec![boot.command_line.clone()];
        words.extend((self.accel != Accel::Kvm).then(|| self.board.emulated_command_line.into()));
        words.extend(self.root.as_ref().map(|_| format!("{ROOT_DISK_SWITCH}=1")));
        let [kernel, initrd] =
            [0, 1].map(|index| format!("/proc/self/fd/{}", self.descriptor(index)));
        let boot = ["-kernel", &kernel, "-initrd", &initrd, "-append", &words.join(" ")];
        let arguments = [&boot.map(String::from), arguments].concat();
        let mut machine =
            self.start(request, role, &arguments, &[&members, descriptors].concat())?;
        let Machine { channel, vmm, .. } = &mut machine;
        with_boot_deadline(vmm, request, |deadline| {
            handshake::arm(deadline.wrap(channel), request)
        })?;
        Ok(machine)
    }
}

/// Returns the arguments for a monitor on descriptor `first`, and the guest's memory in the next.
fn snapshot_arguments(request: &BootRequest<'_>, first: u32, share: &str) -> Vec<String> {
    let size = request.limits.memory.bytes();
    let path = format!("/proc/self/fd/{}", first + 1);
    let arguments = [
        ["-chardev", &format!("socket,id=monitor,fd={first}")],
        ["-qmp", "chardev:monitor"],
        [
            "-object",
            &format!("memory-backend-file,id=ram,size={size},mem-path={path},share={share}"),
        ],
        ["-machine", "memory-backend=ram"],
    ];
    arguments.concat().into_iter().map(String::from).collect()
}

impl Restorable for Qemu {
    fn boot(&self, request: &BootRequest<'_>) -> Result<Machine, RunError> {
        self.boot_with(request, Role::Boot, &[], &[])
    }

    fn record(&self, request: &BootRequest<'_>) -> Result<Recording, RunError> {
        let memory = Recording::new_memory(request.limits.memory)?;
        let (monitor, far_end) = UnixStream::pair()?;
        let arguments = snapshot_arguments(request, self.descriptor(2), "on");
        let given = [far_end.as_fd(), memory.as_fd()];
        let mut machine = self.boot_with(request, Role::Record, &arguments, &given)?;
        prepare_if_shared(&mut machine, request)?;
        let state = with_boot_deadline(&mut machine.vmm, request, |deadline| {
            Monitor::new(&monitor, deadline).save()
        });
        Ok(Recording { memory, state: state.map_err(RunError::in_snapshot)? })
    }

    fn restore(&self, request: &BootRequest<'_>, snapshot: &Snapshot) -> Result<Machine, RunError> {
        let (monitor, far_end) = UnixStream::pair()?;
        let mut arguments = snapshot_arguments(request, self.descriptor(0), "off");
        arguments.extend(["-incoming".into(), "defer".into()]);
        let given = [far_end.as_fd(), snapshot.memory.as_fd()];
        let mut machine = self.start(request, Role::Restore, &arguments, &given)?;
        let Machine { channel, vmm, .. } = &mut machine;
        let state = snapshot.state.to_vec()?;
        with_boot_deadline(vmm, request, |deadline| {
            Monitor::new(&monitor, deadline).load(&state)?;
            handshake::wake(deadline.wrap(channel))
        })?;
        Ok(machine)
    }

    fn describe(&self, request: &BootRequest<'_>) -> Result<String, RunError> {
        Ok(format!("{} {:?}", self.program.identity()?, self.machine_arguments(request)))
    }
}

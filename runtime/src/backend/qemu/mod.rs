//! QEMU's `microvm` machine, with a serial console and one virtio port.

mod monitor;

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ampoule_attestations::manifest::BootMethod;
use ampoule_attestations::text::printable_path;

use self::monitor::Monitor;
use super::vmm::Vmm;
use super::watch::watching;
use super::{Accel, Backend, Machine, Order, Restorable, find_program, handshake, open_kvm};
use crate::RunError;
use crate::jail::{Cell, Program, Role, SharedFolder};
use crate::snapshot::{Recording, Snapshot};

const INSTALL_HINT: &str = "hint: install it with `sudo apt-get install qemu-system-x86`";

/// The boot firmware, the PVH loader, and a ROM that QEMU insists on.
const FIRMWARE: [&str; 3] = ["qboot.rom", "pvh.bin", "kvmvapic.bin"];
const FIRMWARE_FOLDERS: [&str; 2] = ["share/qemu", "share/qemu-kvm"];
/// Some builds load emulation as a module. Under KVM the jail does not hold it.
const TCG_MODULE: &str = "accel-tcg-x86_64.so";
const MODULE_FOLDERS: [&str; 3] = ["lib/x86_64-linux-gnu/qemu", "lib64/qemu", "lib/qemu"];

/// An emulated guest would spend a third of its boot watching timers. KVM tells it their rates.
const SKIP_TIMER_CALIBRATION: &str = "noapictimer no_timer_check";

pub(super) struct Qemu {
    pub program: Arc<Program>,
    pub accel: Accel,
}

pub(super) fn locate() -> Result<PathBuf, RunError> {
    find_program("AMPOULE_QEMU", "qemu-system-x86_64").ok_or_else(|| {
        let problem = "qemu-system-x86_64 is not on PATH or at AMPOULE_QEMU";
        RunError::Unavailable(format!("{problem}\n  {INSTALL_HINT}"))
    })
}

impl Qemu {
    fn installed_file(&self, folders: &[&str], name: &str) -> Option<PathBuf> {
        let prefix = self.program.path().ancestors().nth(2)?;
        folders.iter().map(|folder| prefix.join(folder).join(name)).find(|path| path.is_file())
    }

    fn support_files(&self) -> Result<Vec<(PathBuf, PathBuf)>, RunError> {
        let mut files = Vec::new();
        for name in FIRMWARE {
            let path = self.installed_file(&FIRMWARE_FOLDERS, name).ok_or_else(|| {
                let qemu = printable_path(self.program.path());
                RunError::Unavailable(format!(
                    "{qemu} has no firmware file {name}\n  {INSTALL_HINT}"
                ))
            })?;
            files.push((path, Path::new("/firmware").join(name)));
        }
        if self.accel == Accel::Tcg {
            let module = self.installed_file(&MODULE_FOLDERS, TCG_MODULE);
            files.extend(module.map(|path| (path.clone(), path)));
        }
        Ok(files)
    }

    /// The same for a boot and a restore. The channel is descriptor 3.
    fn machine_arguments(&self, order: &Order<'_>) -> Vec<String> {
        let (accelerator, processor) = match self.accel {
            Accel::Kvm => ("kvm", "host,-vmx,-svm"),
            // With `erms` the guest fills and copies memory a byte at a time, each one emulated.
            _ => ("tcg,tb-size=64", "max,-svm,-mpx,-erms"),
        };
        let memory = format!("{}B", order.limits.memory.bytes());
        let sandbox = "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny";
        let arguments = [
            &["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"][..],
            &["-sandbox", sandbox],
            &["-machine", "microvm,acpi=off,rtc=on,usb=off,dump-guest-core=off,mem-merge=off"],
            &["-accel", accelerator, "-cpu", processor, "-m", &memory, "-L", "/firmware"],
            &["-chardev", "stdio,id=console,signal=off", "-serial", "chardev:console"],
            &["-chardev", "socket,id=channel,fd=3", "-device", "virtio-serial-device,max_ports=2"],
            &["-device", "virtserialport,chardev=channel,nr=1"],
        ];
        let shares = (0..order.shares.len()).flat_map(|index| {
            let (tag, path) = (SharedFolder::tag(index), SharedFolder::place_in_jail(index));
            let folder = format!(
                "local,id={tag},path={path},readonly=on,security_model=none,multidevs=remap"
            );
            let device = format!("virtio-9p-device,fsdev={tag},mount_tag={tag}");
            ["-fsdev".into(), folder, "-device".into(), device]
        });
        arguments.concat().into_iter().map(String::from).chain(shares).collect()
    }

    /// `descriptors` are numbered from 4.
    fn start(
        &self,
        order: &Order<'_>,
        role: Role,
        arguments: &[String],
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<Machine, RunError> {
        let kvm = self.accel == Accel::Kvm;
        kvm.then(open_kvm).transpose()?;
        let (channel, guest_end) = UnixStream::pair()?;
        let vmm = Vmm::start(Cell {
            program: &self.program,
            arguments: &[&self.machine_arguments(order), arguments].concat(),
            descriptors: &[&[guest_end.as_fd()], descriptors].concat(),
            files: self.support_files()?,
            shares: order.shares,
            contents: Vec::new(),
            listener: None,
            kvm,
            role,
            limits: order.limits,
        })?;
        Ok(Machine { channel, vmm })
    }

    /// `descriptors` are numbered from 6.
    fn boot_with(
        &self,
        order: &Order<'_>,
        role: Role,
        arguments: &[String],
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<Machine, RunError> {
        let (image, manifest) = (order.image, order.image.manifest());
        let (kernel, boot) = order.kernel()?;
        let BootMethod::PvhMpTable = boot.method;
        let members = [kernel.sealed()?.as_fd(), image.initrd().sealed()?.as_fd()];
        let command_line = &match self.accel {
            Accel::Kvm => boot.command_line.clone(),
            _ => format!("{} {SKIP_TIMER_CALIBRATION}", boot.command_line),
        };
        let boot =
            ["-kernel", "/proc/self/fd/4", "-initrd", "/proc/self/fd/5", "-append", command_line];
        let arguments = [&boot.map(String::from), arguments].concat();
        let mut machine = self.start(order, role, &arguments, &[&members, descriptors].concat())?;
        let Machine { channel, vmm } = &mut machine;
        watching(vmm, order, |watch| handshake::arm(watch.over(channel), manifest))?;
        Ok(machine)
    }
}

/// A monitor on descriptor `first`, and the guest's memory in the next.
fn snapshot_arguments(order: &Order<'_>, first: u32, share: &str) -> Vec<String> {
    let (size, path) = (order.limits.memory.bytes(), format!("/proc/self/fd/{}", first + 1));
    let arguments = [
        ["-chardev", &format!("socket,id=monitor,fd={first}")],
        ["-mon", "monitor,mode=control"],
        [
            "-object",
            &format!("memory-backend-file,id=ram,size={size},mem-path={path},share={share}"),
        ],
        ["-machine", "memory-backend=ram"],
    ];
    arguments.concat().into_iter().map(String::from).collect()
}

impl Backend for Qemu {
    fn boot(&self, order: &Order<'_>) -> Result<Machine, RunError> {
        self.boot_with(order, Role::Boot, &[], &[])
    }

    fn as_restorable(&self) -> Option<&dyn Restorable> {
        Some(self)
    }
}

impl Restorable for Qemu {
    fn record(&self, order: &Order<'_>) -> Result<Recording, RunError> {
        let memory = Recording::new_memory(order.limits.memory)?;
        let (monitor, far_end) = UnixStream::pair()?;
        let (arguments, given) =
            (snapshot_arguments(order, 6, "on"), [far_end.as_fd(), memory.as_fd()]);
        let mut machine = self.boot_with(order, Role::Record, &arguments, &given)?;
        let state = watching(&mut machine.vmm, order, |watch| Monitor::new(&monitor, watch).save());
        Ok(Recording { memory, state: state.map_err(RunError::in_snapshot)? })
    }

    fn restore(&self, order: &Order<'_>, snapshot: &Snapshot) -> Result<Machine, RunError> {
        let (monitor, far_end) = UnixStream::pair()?;
        let mut arguments = snapshot_arguments(order, 4, "off");
        arguments.extend(["-incoming".into(), "defer".into()]);
        let given = [far_end.as_fd(), snapshot.memory.as_fd()];
        let mut machine = self.start(order, Role::Restore, &arguments, &given)?;
        let (Machine { channel, vmm }, state) = (&mut machine, snapshot.state.to_vec()?);
        watching(vmm, order, |watch| {
            Monitor::new(&monitor, watch).load(&state)?;
            handshake::wake(watch.over(channel))
        })?;
        Ok(machine)
    }

    fn describe(&self, order: &Order<'_>) -> Result<String, RunError> {
        Ok(format!("{} {:?}", self.program.identity()?, self.machine_arguments(order)))
    }
}

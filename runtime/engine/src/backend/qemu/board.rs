//! What differs in QEMU from one architecture to another.

use ampoule_base::Architecture;

use crate::error::Unavailable;

/// QEMU's machine for one architecture. A new architecture is one more of these.
pub(super) struct Board {
    /// The Debian package that has QEMU for it.
    pub package: &'static str,
    /// The value of `-machine`.
    pub machine: &'static str,
    /// The value of the `-device` that holds the channel. The guest must find that device first.
    pub serial_device: &'static str,
    /// The value of `-cpu` under KVM.
    pub kvm_processor: &'static str,
    /// The value of `-cpu` under emulation.
    pub emulated_processor: &'static str,
    /// The words that are added to an emulated guest's kernel command line.
    pub emulated_command_line: &'static str,
    /// The files of QEMU's own that the machine loads.
    pub firmware: &'static [&'static str],
}

const X86_64: Board = Board {
    package: "qemu-system-x86",
    machine: "microvm,acpi=off,rtc=on,usb=off,dump-guest-core=off,mem-merge=off",
    serial_device: "virtio-serial-device,max_ports=2",
    kvm_processor: "host,-vmx,-svm",
    // With `erms` or `fsrm` the guest fills and copies memory a byte at a time, each one emulated.
    emulated_processor: "max,-svm,-mpx,-erms,-fsrm",
    // An emulated guest would spend a third of its boot measuring timers. KVM tells it their rates.
    // Feature 395 is FSRS, which is as slow as those two, and which QEMU 7 has no name for.
    emulated_command_line: "noapictimer no_timer_check clearcpuid=395",
    // These are the boot firmware, the PVH loader, and a ROM that QEMU insists on.
    firmware: &["qboot.rom", "pvh.bin", "kvmvapic.bin"],
};

const AARCH64: Board = Board {
    package: "qemu-system-arm",
    machine: "virt,gic-version=max,its=off,acpi=off,usb=off,dump-guest-core=off,mem-merge=off",
    // QEMU would otherwise fill its buses from the last, and the guest looks from the first.
    serial_device: "virtio-serial-device,max_ports=2,bus=virtio-mmio-bus.0",
    kvm_processor: "host,pmu=off",
    // The standard way to sign pointers is many times slower to emulate than QEMU's own.
    emulated_processor: "max,pmu=off,sve=off,pauth-impdef=on",
    emulated_command_line: "",
    firmware: &[],
};

impl Board {
    pub fn of(architecture: Architecture) -> Result<&'static Self, Unavailable> {
        match architecture {
            Architecture::X86_64 => Ok(&X86_64),
            Architecture::Aarch64 => Ok(&AARCH64),
            other => Err(Unavailable::Architecture { name: other.name() }),
        }
    }

    pub fn how_to_install(&self) -> String {
        format!("install it with `sudo apt-get install {}`", self.package)
    }
}

//! What only the builder needs to know about a processor architecture.

use ampoule_admission::manifest::Platform;
use ampoule_base::Architecture;
use anyhow::{Result, bail};
use object::elf;

use crate::toolchain::Kit;

/// The architecture of the machine that builds. Every build root is pinned for it, whatever this
/// program was compiled for.
pub const BUILD_MACHINE: Architecture = Architecture::X86_64;
/// The subdirectory of a conda channel that holds the packages for [`BUILD_MACHINE`].
pub const CONDA_SUBDIRECTORY: &str = "linux-64";

/// The facts about an architecture that cannot be derived from its names.
pub struct Facts {
    /// The number by which an ELF header names it.
    pub elf_machine: elf::Machine,
    /// The kit with its cross compiler, if it is not [`BUILD_MACHINE`].
    pub cross_kit: Option<Kit>,
    /// The flags that its C files get besides those of every architecture.
    pub c_flags: &'static str,
    /// Its name in the kernel's makefiles.
    pub kernel_name: &'static str,
    /// The target of `make` that gives a kernel which VMMs can load.
    pub kernel_target: &'static str,
    /// The command that copies that kernel from `objects` to `/out/kernel`.
    pub kernel_copy: &'static str,
    /// The first words of the kernel's command line.
    pub kernel_words: &'static str,
    /// The kit with the packages of its container image.
    pub container_kit: Kit,
    /// The modules that QEMU loads in order to emulate it.
    pub qemu_modules: &'static [&'static str],
    /// The files in `/usr/share/qemu` that QEMU needs in order to boot a guest.
    pub qemu_firmware: &'static [&'static str],
}

const X86_64: Facts = Facts {
    elf_machine: elf::EM_X86_64,
    cross_kit: None,
    c_flags: "",
    kernel_name: "x86_64",
    kernel_target: "vmlinux",
    kernel_copy: "objcopy --strip-all --remove-section=.comment objects/vmlinux /out/kernel",
    kernel_words: "console=ttyS0 quiet panic=-1 reboot=t",
    container_kit: Kit::Container,
    qemu_modules: &["accel-tcg-x86_64.so"],
    qemu_firmware: &["kvmvapic.bin", "pvh.bin", "qboot.rom"],
};

const AARCH64: Facts = Facts {
    elf_machine: elf::EM_AARCH64,
    cross_kit: Some(Kit::Arm64),
    c_flags: " -mbranch-protection=standard",
    kernel_name: "arm64",
    kernel_target: "Image",
    kernel_copy: "cp objects/arch/arm64/boot/Image /out/kernel",
    // The kernel takes whichever of the two consoles its VMM has.
    kernel_words: "console=ttyS0 console=ttyAMA0 quiet panic=-1",
    container_kit: Kit::Arm64Container,
    qemu_modules: &[],
    qemu_firmware: &[],
};

/// Returns the facts about `architecture`, or an error if the builder has none.
pub fn facts(architecture: Architecture) -> Result<&'static Facts> {
    match architecture {
        Architecture::X86_64 => Ok(&X86_64),
        Architecture::Aarch64 => Ok(&AARCH64),
        _ => bail!("this builder does not support {architecture}"),
    }
}

/// Returns the architecture of the native code that goes with an image of `platform`. For
/// WebAssembly that is only the code that builds it, so the answer is [`BUILD_MACHINE`].
pub fn architecture_of(platform: Platform) -> Architecture {
    platform.architecture().unwrap_or(BUILD_MACHINE)
}

/// Returns `name` as a file, a folder or a step for `architecture` has it, such as `jq.arm64`. Those
/// for x86-64 have no ending, as in the first release. No tool's name has a dot.
pub fn with_ending(name: &str, architecture: Architecture) -> String {
    match architecture {
        Architecture::X86_64 => name.into(),
        other => format!("{name}.{}", other.debian_name()),
    }
}

/// Returns what precedes `gcc` and `ar` in the names of the programs that compile for `architecture`.
pub fn program_prefix(architecture: Architecture) -> String {
    match architecture {
        BUILD_MACHINE => String::new(),
        other => format!("{}-", other.multiarch_triple()),
    }
}

/// Returns the Rust target of a guest's programs, such as `x86_64-unknown-linux-musl`.
pub fn rust_target(architecture: Architecture) -> String {
    format!("{}-unknown-linux-musl", architecture.name())
}

/// Returns the Rust target of a host's programs, such as `x86_64-unknown-linux-gnu`.
pub fn host_rust_target(architecture: Architecture) -> String {
    format!("{}-unknown-linux-gnu", architecture.name())
}

/// Returns the folder in the Rust toolchain where the standard library for `target` belongs.
pub fn rust_target_folder(target: &str) -> String {
    format!("lib/rustlib/{target}")
}

//! What only the builder needs to know about a processor architecture.

use ampoule_admission::manifest::Platform;
use ampoule_base::Architecture;
use anyhow::{Result, bail};

/// The architecture of the machine that builds. The locks in `xtask/` and every build root are
/// pinned for it, whatever this program was compiled for.
pub const BUILD_MACHINE: Architecture = Architecture::X86_64;

/// The facts about an architecture that cannot be derived from its names.
pub struct Facts {
    /// The subdirectory of a conda channel that holds its packages.
    pub conda_subdirectory: &'static str,
    /// The files in `/usr/share/qemu` that QEMU needs in order to boot a guest.
    pub qemu_firmware: &'static [&'static str],
}

/// Returns the facts about `architecture`, or an error if the builder has none.
pub fn facts(architecture: Architecture) -> Result<Facts> {
    match architecture {
        Architecture::X86_64 => Ok(Facts {
            conda_subdirectory: "linux-64",
            qemu_firmware: &["kvmvapic.bin", "pvh.bin", "qboot.rom"],
        }),
        _ => bail!("this builder does not support {architecture}"),
    }
}

/// Returns the architecture of the native code that goes with an image of `platform`. For
/// WebAssembly that is only the code that builds it, so the answer is [`BUILD_MACHINE`].
pub fn architecture_of(platform: Platform) -> Architecture {
    platform.architecture().unwrap_or(BUILD_MACHINE)
}

/// Returns the Rust target of a guest's programs, such as `x86_64-unknown-linux-musl`.
pub fn rust_target(architecture: Architecture) -> String {
    format!("{}-unknown-linux-musl", architecture.name())
}

/// Returns the folder in the Rust toolchain where the guest's standard library is mounted.
pub fn rust_target_folder(architecture: Architecture) -> String {
    format!("lib/rustlib/{}", rust_target(architecture))
}

//! Back ends turn an admitted image into a running sandbox with one channel.
//!
//! To add one, write a module that implements [`Backend`] and has a [`Description`], and add that
//! description to [`ALL`]. The launcher, the pool, `--backend` and `ampoule doctor` work from the
//! description, so nothing else names a back end.

mod deadline;
mod description;
mod firecracker;
mod gvisor;
mod handshake;
mod kind;
mod log;
mod machine;
mod preparation;
mod prepared_tool;
mod programs;
mod qemu;
mod restore;
mod role;
mod shared_roots;
mod traits;
mod version;
mod vmm;
mod wasm;

use self::description::Description;
pub(crate) use self::handshake::{share_tag, start_frame};
pub use self::kind::BackendKind;
pub(crate) use self::preparation::is_shareable;
pub use self::prepared_tool::Prepared;
pub(crate) use self::programs::ProgramCache;
pub use self::programs::find_on_path;
pub use self::traits::{Accel, Boot};
pub(crate) use self::traits::{Backend, BootRequest, Resources, Sandbox};
pub use self::version::version_in_jail;
pub use self::vmm::open_kvm;

/// Every back end. Of two that isolate equally well, the launcher tries the earlier first.
const ALL: &[&Description] =
    &[&firecracker::DESCRIPTION, &qemu::DESCRIPTION, &gvisor::DESCRIPTION, &wasm::DESCRIPTION];

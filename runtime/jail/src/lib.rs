//! Starts a program, such as a VMM, in a jail. Assume that a guest has taken that program over: it
//! should gain nothing.
//!
//! The program is PID 1 of its own namespaces, in a root that exists only in memory. When it dies,
//! or this process does, the kernel removes everything, so there is nothing to clean up.
//!
//! Describe the jail with a [`JailSpec`], and pass that to [`start`].
#![deny(missing_docs)]

mod cgroup;
mod child;
mod error;
mod exit;
mod filter;
mod namespaces;
mod plan;
mod process;
mod program;
mod sealed_folder;
mod share;
mod spec;
mod start;
mod user;

pub use cgroup::delegated_cgroup;
pub use error::JailError;
pub use exit::ExitReason;
pub use process::{EXIT_WAIT, JailedProcess};
pub use program::{Program, SIDECAR_FOLDER};
pub use sealed_folder::{FolderWriter, SealedFolder};
pub use share::SharedFolder;
pub use spec::{Allowances, JailSpec, RootEntry};
pub use start::start;
pub use user::{KVM_DEVICE, stays_root_for_kvm};

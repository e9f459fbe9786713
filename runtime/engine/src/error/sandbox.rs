//! Sandboxes that did not start, died, or broke the protocol.

use std::io;

use ampoule_base::Span;
use ampoule_base::files::ReadFault;
use ampoule_base::text::excerpt;
use ampoule_jail::{ExitReason, JailError};

use super::{KvmError, RunError};

/// Why a sandbox did not get as far as waiting for its call.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BootError {
    /// The sandbox died while it was starting.
    #[error(transparent)]
    Died(SandboxFailure),
    /// The guest did not answer in time.
    #[error("no guest booted within {allowed} (`--boot-timeout` waits longer){log}")]
    Timeout {
        /// How long it had.
        allowed: Span,
        /// The last lines of the console and of the VMM, escaped, each after a line break.
        log: String,
    },
    /// The guest says that it could not prepare the tool.
    #[error("{}", excerpt(message))]
    Guest {
        /// The guest's own words, which are not escaped.
        message: String,
    },
    /// The back end needs a kernel, and the image has none.
    #[error("the image has no kernel")]
    NoKernel,
    /// The image's kernel command line does not say which program to start.
    #[error("the image's command line names no first program")]
    NoInit,
    /// The image's root holds something that cannot safely be written into a jail.
    #[error("{} is not a plain file or folder", excerpt(path))]
    SpecialFile {
        /// Its path in the image.
        path: String,
    },
    /// The VMM died while its jail was being built.
    #[error(transparent)]
    Jail(JailError),
    /// KVM seemed to fail, although it is known to work on this host.
    #[error(transparent)]
    Kvm(KvmError),
    /// The back end gives a reason of its own why it cannot start this image.
    #[error(transparent)]
    Backend(Box<dyn std::error::Error + Send + Sync>),
}

/// What became of a sandbox that stopped answering.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SandboxFailure {
    /// The guest's kernel panicked.
    #[error("the guest's kernel panicked\n  console: {line}")]
    KernelPanic {
        /// The kernel's message, escaped.
        line: String,
    },
    /// The VMM ended or hung.
    #[error("the VMM {}{log}", exit.map_or("stopped answering".into(), |exit| exit.to_string()))]
    Vmm {
        /// How it ended, or `None` if it had to be killed.
        exit: Option<ExitReason>,
        /// The last lines of the console and of the VMM, escaped, each after a line break.
        log: String,
    },
    /// The sandbox was a thread of this process, which panicked.
    #[error("its thread panicked")]
    ThreadPanicked,
}

/// Why a snapshot could not be made or used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SnapshotError {
    /// The VMM refused to save or to load a machine.
    #[error("{vmm} refused {request}: {reason}")]
    Refused {
        /// The VMM, as prose names it.
        vmm: &'static str,
        /// What it was asked to do.
        request: String,
        /// Its answer, escaped.
        reason: String,
    },
    /// The VMM's record of the processor and the devices cannot be read.
    #[error("cannot read the device state: {source}")]
    DeviceState {
        /// Why it cannot be read.
        source: ReadFault,
    },
    /// The host's key would be in a folder that others may be able to write.
    #[error("the host's key would be in the cache; move AMPOULE_HOME out of AMPOULE_CACHE")]
    KeyInCache,
    /// The host's key or the cache folder is unusable.
    #[error(transparent)]
    Storage(io::Error),
    /// The guest failed while it was being recorded or restored.
    #[error(transparent)]
    Boot(BootError),
    /// Something else failed while a snapshot was being made or used.
    #[error(transparent)]
    Other(Box<RunError>),
}

/// How a guest broke the protocol.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ProtocolError {
    /// A frame was too long, or could not be decoded.
    #[error(transparent)]
    MalformedFrame(io::Error),
    /// A frame was well formed, but not allowed at that point.
    #[error("{what}")]
    Violation {
        /// What the guest did.
        what: &'static str,
    },
    /// An output file has a name that could lead outside the output folder.
    #[error("it named an output file `{}`", excerpt(name))]
    BadOutputName {
        /// The name, which is not escaped.
        name: Vec<u8>,
    },
}

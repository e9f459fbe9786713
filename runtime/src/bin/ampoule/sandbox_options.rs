//! The flags that choose a sandbox, which `run` and the servers share.

use ampoule::Preferences;
use ampoule::attestations::Span;
use ampoule::backend::{Accel, BackendKind};

#[derive(clap::Args)]
pub struct SandboxOptions {
    /// What to run it in [default: the first that works and is allowed]
    #[arg(long)]
    backend: Option<BackendKind>,
    /// How to run a Linux guest's code [default: kvm]
    #[arg(long)]
    accel: Option<Accel>,
    /// How long a boot may take [default: 5s under KVM, 1m emulated]
    #[arg(long, value_name = "DURATION")]
    boot_timeout: Option<Span>,
}

impl SandboxOptions {
    pub fn preferences(&self) -> Preferences {
        Preferences { backend: self.backend, accel: self.accel, boot_timeout: self.boot_timeout }
    }
}

//! The flags that choose a sandbox, which `run` and the servers share.

use ampoule_base::Span;
use ampoule_engine::{Accel, BackendKind, Preferences};
use clap::builder::{PossibleValuesParser, TypedValueParser};

#[derive(clap::Args)]
pub struct SandboxOptions {
    /// What to run it in [default: the first that works and is allowed]
    #[arg(long, value_parser = backend_parser())]
    backend: Option<BackendKind>,
    /// How to run a Linux guest's code [default: kvm]
    #[arg(long)]
    accel: Option<AccelFlag>,
    /// How long a boot may take [default: 5s under KVM, 1m emulated]
    #[arg(long, value_name = "DURATION")]
    boot_timeout: Option<Span>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum AccelFlag {
    /// Hardware virtualisation
    Kvm,
    /// Emulation, which is not a security boundary
    Tcg,
}

impl SandboxOptions {
    pub fn preferences(&self) -> Preferences {
        let mut preferences = Preferences::default();
        preferences.backend = self.backend;
        preferences.accel = self.accel.map(|flag| match flag {
            AccelFlag::Kvm => Accel::Kvm,
            AccelFlag::Tcg => Accel::Tcg,
        });
        preferences.boot_timeout = self.boot_timeout;
        preferences
    }
}

fn backend_parser() -> impl TypedValueParser<Value = BackendKind> {
    PossibleValuesParser::new(BackendKind::all().map(BackendKind::name))
        .try_map(|name| BackendKind::named(&name).ok_or("there is no such back end"))
}

//! `ampoule push` and `ampoule pull`. Both verify: nothing untrusted is published or stored.

use ampoule_store::ImageRef;
use ampoule_store::remote::{Address, PullError, Pulled, PushError, pull, push};
use anyhow::{Context, Result};

use crate::host::{Host, PlatformOption, image_parser, refusing_to};
use crate::{printer, store};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Verify an image, and upload it with its bundles to an OCI registry
    Push {
        #[arg(value_parser = image_parser())]
        image: ImageRef,
        #[command(flatten)]
        remote: Remote,
    },
    /// Download an image from an OCI registry, verify it, and add it to the store
    Pull {
        #[command(flatten)]
        remote: Remote,
        #[command(flatten)]
        platform: PlatformOption,
    },
}

#[derive(clap::Args)]
pub struct Remote {
    /// HOST/NAME:TAG, or for a pull HOST/NAME@sha256:…
    address: Address,
    /// Do without TLS, as is the default for a registry on this machine
    #[arg(long)]
    plain_http: bool,
}

pub fn run(host: &Host, command: Command) -> Result<()> {
    let policy = host.policy()?;
    match command {
        Command::Push { image, remote: Remote { address, plain_http } } => {
            let (candidate, expected) = refusing_to("push", &image, host.home.read(&image))?;
            let pushed = match push(&address, plain_http, &candidate, &expected, &policy) {
                Err(PushError::Admit(error)) => refusing_to("push", &image, Err(error)),
                pushed => pushed.with_context(|| format!("cannot push to {address}")),
            }?;
            if let Some(refusal) = pushed.refusal {
                printer::warning(format_args!(
                    "pushed an image that this policy refuses, so that hosts get its scan: {refusal}"
                ));
            }
            printer::result(format_args!("{address}@{}", pushed.digest))
        }
        Command::Pull { remote: Remote { address, plain_http }, platform } => {
            let own = host.on(&platform).home.store();
            let pulled = match pull(&address, plain_http, &own, &policy) {
                Err(PullError::Admit(error)) => refusing_to("add", &address, Err(error)),
                pulled => pulled.with_context(|| format!("cannot pull {address}")),
            };
            match pulled? {
                Pulled { image, is_current: true, .. } => store::announce(&image),
                Pulled { image, .. } => {
                    let tool = &image.manifest().tool;
                    printer::warning(format_args!(
                        "stored {tool}, but did not point {0} at it: it is not newer than the image in use, \
                         or the address does not mention {0}\n  hint: if you meant it, run `ampoule use {0}@{1}`",
                        tool.name,
                        image.measurement()
                    ));
                }
            }
            Ok(())
        }
    }
}

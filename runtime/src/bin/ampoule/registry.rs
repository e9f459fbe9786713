//! `ampoule push` and `ampoule pull`. Both verify: nothing untrusted is published or stored.

use ampoule::attestations::admit;
use ampoule::attestations::manifest::Tool;
use ampoule::remote::{Address, Registry};
use ampoule::{AdmitError, ImageRef, StoredImage};
use anyhow::{Context, Result};

use crate::{Host, image_parser, printer, refusing_to, store};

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
    Pull(Remote),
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
            let admitted = admit(&candidate, &policy, &expected).map_err(AdmitError::Refused);
            let admitted = refusing_to("push", &image, admitted)?;
            let pushed = Registry::push(&address, plain_http, &candidate, &admitted);
            printer::result(format_args!(
                "{address}@{}",
                pushed.with_context(|| format!("cannot push to {address}"))?
            ))
        }
        Command::Pull(Remote { address, plain_http }) => {
            let candidate = Registry::pull(&address, plain_http)
                .with_context(|| format!("cannot pull {address}"))?;
            // The registry chose this image, and may have chosen an old one or another tool's.
            let may_replace = |old: &StoredImage, new: &Tool| {
                address.mentions(&new.name)
                    && (&new.version, new.revision) >= (&old.version, old.revision)
            };
            match refusing_to(
                "add",
                &address,
                host.home.store().add_if(&candidate, &policy, may_replace),
            )? {
                (image, true) => store::announce(&image),
                (image, false) => {
                    let tool = &image.manifest().tool;
                    printer::warning(format_args!(
                        "stored {tool}, but did not point {0} at it: it is older than the image in use, \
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

//! The commands that manage the store.

use std::collections::BTreeSet;
use std::path::PathBuf;

use ampoule_admission::{AdvisoryId, ComponentRange, VerifiedImage};
use ampoule_base::Architecture;
use ampoule_store::{AdmitError, ImageRef, Store, StoreEntry};
use anyhow::{Result, bail};
use serde_json::json;

use crate::host::{Host, image_parser, refusing_to};
use crate::{components, printer, scans};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Verify an image folder, copy it into the store, and point its name at it
    Add { folder: PathBuf },
    /// List the images in the store
    List {
        /// Only those that hold such a component, as in 'zlib < 1.3.2'; may be repeated
        #[arg(long = "component", value_name = "RANGE")]
        components: Vec<ComponentRange>,
        /// Say whether each image has this flaw, according to its newest scans
        #[arg(long, value_name = "CVE-…", conflicts_with = "components")]
        cve: Option<AdvisoryId>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Point a name at another of its images, to roll back or forward
    Use {
        #[arg(value_name = "NAME@sha256:…|NAME@VERSION", value_parser = image_parser())]
        image: ImageRef,
    },
    /// Remove one image from the store, or all of a tool's
    Remove {
        #[arg(value_name = "NAME[@VERSION|@sha256:…]", value_parser = image_parser())]
        image: ImageRef,
    },
    /// Remove the images that no name points at
    Prune {
        /// Leave this many earlier images of each tool, to roll back to
        #[arg(long, value_name = "COUNT", default_value = "0")]
        keep: usize,
        /// Only say what would be removed
        #[arg(long)]
        dry_run: bool,
    },
}

pub fn run(host: &Host, command: Command) -> Result<u8> {
    let store = host.home.store();
    match command {
        Command::Add { folder } => {
            let policy = host.policy()?;
            let candidate = ampoule_store::folder::read(&folder).map_err(AdmitError::from);
            let added = candidate.and_then(|candidate| store.add(&candidate, &policy));
            announce(&refusing_to("add", &ImageRef::Folder(folder), added)?);
        }
        Command::List { cve: Some(id), json, .. } => return scans::list_cve(host, &id, json),
        Command::List { components, json, .. } if !components.is_empty() => {
            return components::list(host, &components, json);
        }
        Command::List { json: true, .. } => printer::json(
            &json!({ "format": components::LIST_FORMAT, "images": store.entries()? }),
        )?,
        Command::List { json: false, .. } => list(&store.entries()?, store.architecture())?,
        Command::Use { image: ImageRef::Folder(_) }
        | Command::Remove { image: ImageRef::Folder(_) } => {
            bail!("this command takes a name in the store, not a folder; `ampoule list` shows them")
        }
        Command::Use { image } => {
            let image = host.admit("use", &image, &host.policy()?)?;
            store.make_current(&image)?;
            announce(&image);
        }
        Command::Remove { image: ImageRef::Stored(name, selector) } => {
            for image in store.remove(&name, &selector)? {
                printer::note(format_args!("removed {name}@{}", image.measurement));
            }
        }
        Command::Prune { keep, dry_run } => prune(&store, keep, dry_run)?,
    }
    Ok(0)
}

fn prune(store: &Store, keep: usize, dry_run: bool) -> Result<()> {
    let tools: BTreeSet<_> = store.list()?.into_iter().map(|image| image.name).collect();
    let (verb, images) = if dry_run {
        let lists = tools.iter().map(|tool| store.prunable(tool, keep));
        ("would remove", lists.collect::<Result<Vec<_>, _>>()?.concat())
    } else {
        ("removed", store.prune(&tools, keep)?)
    };
    if images.is_empty() {
        printer::note("there is nothing to prune");
    }
    images.iter().for_each(|image| printer::note(format_args!("{verb} {}", image.reference())));
    Ok(())
}

/// Tells the user that the tool's name points at `image`.
pub fn announce(image: &VerifiedImage) {
    let tool = &image.manifest().tool;
    let platform = image.manifest().platform;
    let is_foreign = platform.is_linux() && platform.architecture() != Architecture::of_host();
    let place = if is_foreign { format!(" on {platform}") } else { String::new() };
    printer::note(format_args!("{} now means {tool}{place}, {}", tool.name, image.measurement()));
}

/// Prints a table of `entries`. It has a column for platforms if any is not for `own`.
fn list(entries: &[StoreEntry], own: Architecture) -> Result<()> {
    if entries.is_empty() {
        printer::note("the store is empty; `ampoule sync` or `ampoule add FOLDER` adds an image");
        return Ok(());
    }
    let has_foreign = entries.iter().any(|entry| entry.architecture() != own);
    let row = |cells: [&dyn ToString; 5], platform: &dyn ToString| {
        let platform = if has_foreign { platform.to_string() } else { String::new() };
        let [name, version, revision, current, measurement] = cells.map(ToString::to_string);
        [name, version, revision, current, measurement, platform]
    };
    let mut rows =
        vec![row([&"NAME", &"VERSION", &"REVISION", &"CURRENT", &"MEASUREMENT"], &"PLATFORM")];
    for StoreEntry { image, platform, .. } in entries {
        let current = if image.current { "yes" } else { "" };
        let platform = platform.map(|platform| platform.to_string()).unwrap_or_default();
        rows.push(row(
            [&image.name, &image.version, &image.revision, &current, &image.measurement],
            &platform,
        ));
    }
    printer::result(printer::table(&rows))
}

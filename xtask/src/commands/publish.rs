//! `publish` issues the next release at an address: new images, a renewal, or both.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use ampoule_admission::candidate::{BundleFile, IMAGE_FILE};
use ampoule_admission::catalogue::CatalogueName;
use ampoule_admission::{Candidate, ToolName};
use ampoule_base::Span;
use ampoule_base::error::describe;
use ampoule_base::text::{list, printable_path};
use ampoule_store::remote::Place;
use ampoule_store::{Home, folder};
use anyhow::{Context, Result, ensure};

use super::{revoke, sign};
use crate::attest::Build;
use crate::cache::Cache;
use crate::recipe::{PlatformOptions, Recipe};
use crate::release::next::{NextRelease, Settings};
use crate::release::place_parser;
use crate::release::publisher::Publisher;
use crate::signing::{Signer, SignerOptions};
use crate::{checkout, printer};

#[derive(clap::Args)]
pub struct Options {
    /// HOST/NAME[:TAG] in a registry, or a folder
    #[arg(value_parser = place_parser())]
    address: Place,
    /// What to add or replace: tools in tool-recipes/, recipes, or folders that `build-image` wrote.
    /// The release keeps its other tools, so with none it is only renewed
    #[arg(value_name = "TOOL|RECIPE|IMAGE")]
    inputs: Vec<OsString>,
    /// Build and publish every stock tool too
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    platforms: PlatformOptions,
    #[command(flatten)]
    signer: SignerOptions,
    /// Take the images of another release in this repository, to roll back or to promote it
    #[arg(long, value_name = "SERIAL|TAG")]
    from: Option<String>,
    /// With --from: take only this tool; may be repeated
    #[arg(long = "tool", value_name = "NAME", requires = "from")]
    tools: Vec<ToolName>,
    /// Let a tool go back to an older version or revision
    #[arg(long)]
    roll_back: bool,
    /// Take this tool out of the catalogue; may be repeated
    #[arg(long, value_name = "NAME")]
    remove: Vec<ToolName>,
    /// Scan every image of the release against these records, and sign the scans; may be repeated
    #[arg(long, value_name = "DIR")]
    advisories: Vec<PathBuf>,
    /// With --advisories: a recipe that is not built now, but whose answers.toml applies; may be repeated
    #[arg(long = "recipe", value_name = "RECIPE", requires = "advisories")]
    answering: Vec<OsString>,
    /// Also revoke all that this list of yours does
    #[arg(long, value_name = "FILE")]
    revocations: Option<PathBuf>,
    /// How long hosts accept the release as the newest [default: as the last one, or 7d]
    #[arg(long, value_name = "DURATION")]
    valid_for: Option<Span>,
    /// How long its tools run on a host that gets no newer release [default: as the last one, or 30d]
    #[arg(long, value_name = "DURATION")]
    revocations_valid_for: Option<Span>,
    /// The catalogue's name, which never changes [default: the address, or the folder's name]
    #[arg(long)]
    name: Option<CatalogueName>,
    /// The release's serial [default: one more than the last]
    #[arg(long)]
    serial: Option<u64>,
    /// Disregard the last release. Hosts then drop the tools that you leave out, and any revocation
    /// that this machine does not remember
    #[arg(long, requires = "serial")]
    start_over: bool,
    /// Build on what your other keys or identities signed: those that the policy lists under one name
    /// with this one
    #[arg(long)]
    other_credentials: bool,
    /// Take the Sigstore root and your other credentials from this policy, not $AMPOULE_HOME/policy.toml
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Do without TLS, as is the default for a registry on this machine
    #[arg(long)]
    plain_http: bool,
}

pub fn run(home: &Home, options: &Options) -> Result<()> {
    publish(home, options).with_context(|| format!("cannot publish to {}", options.address))?
}

/// Publishes the release. The inner result is that of its scans, whose failure stops no release: the
/// catalogue and the revocation list must be renewed all the same.
fn publish(home: &Home, options: &Options) -> Result<Result<()>> {
    let root = checkout::root()?;
    let (folders, recipes): (Vec<_>, Vec<_>) = options
        .inputs
        .iter()
        .cloned()
        .partition(|input| Path::new(input).join(IMAGE_FILE).exists());
    let answering = Recipe::find_named(&root, &[&recipes[..], &options.answering].concat())?;
    let mut recipes = Recipe::find_named(&root, &recipes)?;
    if options.all {
        let is_named =
            |stock: &Recipe| recipes.iter().any(|recipe| recipe.tool.name == stock.tool.name);
        let stock: Vec<_> =
            Recipe::find_all(&root, &[])?.into_iter().filter(|stock| !is_named(stock)).collect();
        recipes.extend(stock);
    }
    let recipes = options.platforms.apply(&root, recipes)?;
    let builds: Vec<_> =
        recipes.into_iter().map(|recipe| Build::prepare(&root, recipe)).collect::<Result<_>>()?;

    let publisher = Publisher::new(
        home,
        options.signer.open(home)?,
        options.policy.as_deref(),
        options.other_credentials,
    )?;
    let settings = Settings {
        name: options.name.clone(),
        serial: options.serial,
        valid_for: options.valid_for,
        list_valid_for: options.revocations_valid_for,
        start_over: options.start_over,
        plain_http: options.plain_http,
    };
    let mut next = NextRelease::open(home, &publisher, &options.address, settings)?;
    if let Some(path) = &options.revocations {
        let list = revoke::previous_list(path, &publisher.signer, home, options.policy.as_deref())?;
        let list = list.with_context(|| format!("{} does not exist", printable_path(path)))?;
        next.revoked.extend(list.revoked);
    }
    options.remove.iter().try_for_each(|tool| next.remove(tool))?;
    if let Some(other) = &options.from {
        take_from(&mut next, other, options)?;
    }

    let mut added = BTreeSet::new();
    let mut add = |image: Candidate| {
        let (tool, platform) = next.add_image(&image, options.roll_back)?;
        ensure!(added.insert((tool.clone(), platform)), "{tool} is named twice");
        Ok(())
    };
    for folder in folders.iter().map(Path::new) {
        read_folder(folder, &publisher.signer)
            .and_then(&mut add)
            .with_context(|| printable_path(folder))?;
    }
    for build in builds {
        let cache = Cache::open(true)?;
        let image = build.plan.build(&cache)?;
        let bundles = publisher.signer.sign_all(&build.attest(&cache, &image)?, &image)?;
        add(Candidate::new(image, Vec::new()).with_bundles(bundle_files(bundles)))?;
    }
    ensure!(
        next.previous.is_some() || !next.tools.is_empty(),
        "there is no release there to renew\n  hint: name the tools to publish, or give --all"
    );

    next.check_is_whole()?;
    let scanned = scan_all(&mut next, &options.advisories, &answering);
    next.print_changes();
    next.commit()?;
    Ok(scanned)
}

fn take_from(next: &mut NextRelease<'_>, other: &str, options: &Options) -> Result<()> {
    let other = next.read_other(other)?;
    // What the other release revoked must not come back by way of a promotion.
    if next.revocations_restarted.is_none_or(|restarted| restarted <= other.catalogue.issued) {
        next.revoked.extend(other.list.revoked);
    }
    for tool in &options.tools {
        ensure!(other.catalogue.tools.contains_key(tool), "that release has no {tool}");
    }
    let is_wanted = |tool| {
        !options.remove.contains(tool) && (options.tools.is_empty() || options.tools.contains(tool))
    };
    let mut wanted = other.catalogue.entries().filter(|(tool, ..)| is_wanted(tool));
    wanted.try_for_each(|(tool, platform, entry)| {
        next.choose(tool, platform, entry, options.roll_back)
    })
}

/// Reads an image folder, and signs the statements that an unsigned build left in it.
fn read_folder(path: &Path, signer: &Signer) -> Result<Candidate> {
    let image = folder::read(path)?;
    if !image.bundles().is_empty() {
        return Ok(image);
    }
    let statements = sign::unsigned_statements(path, &image)?;
    Ok(image.with_bundles(bundle_files(signer.sign_all(&statements, image.image())?)))
}

pub fn bundle_files(bundles: Vec<(String, Vec<u8>)>) -> Vec<BundleFile> {
    bundles.into_iter().map(|(name, bytes)| BundleFile { name, contents: Ok(bytes) }).collect()
}

fn scan_all(next: &mut NextRelease<'_>, advisories: &[PathBuf], recipes: &[Recipe]) -> Result<()> {
    let mut failed = Vec::new();
    for (tool, images) in next.tools.clone().into_iter().filter(|_| !advisories.is_empty()) {
        for platform in images.keys() {
            if let Err(error) = next.scan(&tool, platform, advisories, recipes) {
                printer::note(format_args!(
                    "error: cannot scan {tool}: {}",
                    describe(error.as_ref())
                ));
                failed.push(tool.clone());
            }
        }
    }
    ensure!(
        failed.is_empty(),
        "the release is published, but with no new scan of {}",
        list(failed)
    );
    Ok(())
}

//! `scan` says which advisories apply to an image, and can sign the result.

use std::ffi::OsString;
use std::path::PathBuf;

use ampoule_admission::manifest::Tool;
use ampoule_admission::statement::{Kind, Predicate, Scan, Statement};
use ampoule_admission::{Candidate, Expected, limits};
use ampoule_scanner::{Answers, Report, Subject};
use ampoule_store::{Home, ImageRef};
use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;

use crate::recipe::Recipe;
use crate::scan_inputs::ScanInputs;
use crate::signing::{Signer, SignerOptions};
use crate::{checkout, claimed, image_folder, printer};

#[derive(clap::Args)]
#[command(mut_group("signer", |group| group.required(false)))]
pub struct Options {
    /// An image folder, or a name in the store
    image: ImageRef,
    /// A folder of CVE JSON 5 or OSV records, at any depth; may be repeated
    #[arg(long, value_name = "DIR", required = true)]
    advisories: Vec<PathBuf>,
    /// Print an OpenVEX document
    #[arg(long)]
    json: bool,
    /// The recipe whose answers.toml applies, if it is not in tool-recipes/
    #[arg(long)]
    recipe: Option<OsString>,
    #[command(flatten)]
    signer: SignerOptions,
    /// Verify the image's statements with this policy, not $AMPOULE_HOME/policy.toml
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
}

pub fn run(home: &Home, options: &Options) -> Result<()> {
    let (candidate, expected) = home.read(&options.image)?;
    let signer = options.signer.is_given().then(|| options.signer.open(home)).transpose()?;
    let inputs = read_inputs(home, options, &candidate, &expected, signer.as_ref())
        .with_context(|| format!("cannot scan {}", options.image))?;
    let answers = read_answers(&inputs.tool, options)?;

    let subject =
        Subject { inventory: &inputs.inventory, kernel: inputs.kernel.as_ref(), answers: &answers };
    let mut report = ampoule_scanner::scan(
        &subject,
        &options.advisories,
        checkout::last_commit_time,
        Timestamp::now(),
    )?;
    let replaced = signer.as_ref().and_then(|signer| scan_to_be_replaced(&candidate, signer));
    inputs.earlier_scans.iter().chain(&replaced).for_each(|earlier| report.keep_dates_of(earlier));

    let unscanned = report.unscanned_line().filter(|_| options.json);
    for warning in inputs.warnings.iter().chain(&report.warnings).chain(&unscanned) {
        printer::note(format_args!("warning: {warning}"));
    }
    if options.json {
        printer::result(format_args!(
            "{:#}",
            report.to_openvex(&inputs.tool, candidate.measurement())
        ));
    } else {
        printer::result(report.to_text());
    }
    let Some(signer) = signer else { return Ok(()) };
    sign(home, &options.image, &candidate, report, replaced.as_ref(), &signer)
        .with_context(|| format!("refusing to sign the scan of {}", options.image))
}

/// Reads what the image says of itself. A scan that is signed rests only on verified statements.
/// One that is only printed may rest on any, so that an image can be looked at before it is trusted.
fn read_inputs(
    home: &Home,
    options: &Options,
    candidate: &Candidate,
    expected: &Expected,
    signer: Option<&Signer>,
) -> Result<ScanInputs> {
    let own_key = signer.and_then(Signer::public_key);
    let policy = ScanInputs::policy(home, options.policy.as_deref(), own_key);
    match (policy.and_then(|policy| ScanInputs::verified(candidate, expected, &policy)), signer) {
        (Err(cause), None) if options.policy.is_none() => {
            ScanInputs::unverified(candidate, &image_folder::locate(home, &options.image)?, &cause)
        }
        (inputs, _) => inputs,
    }
}

/// Reads the answers beside the recipe that `--recipe` names, or else beside the stock recipe.
fn read_answers(tool: &Tool, options: &Options) -> Result<Answers> {
    let root = checkout::root()?;
    let recipe = match &options.recipe {
        Some(recipe) => Recipe::find(&root, recipe)?,
        None if Recipe::stock_names(&root)?.contains(&tool.name.to_string()) => {
            Recipe::find(&root, tool.name.as_str().as_ref())?
        }
        None => {
            printer::note(format_args!(
                "note: no answers apply to {} unless --recipe names its recipe",
                tool.name
            ));
            return Ok(Answers::default());
        }
    };
    ensure!(
        recipe.tool.name == tool.name,
        "the image is {}, and --recipe names the recipe of {}",
        tool.name,
        recipe.tool.name
    );
    Ok(Answers::read(&recipe.build.folder)?)
}

/// Returns the scan in the file that signing would overwrite.
fn scan_to_be_replaced(candidate: &Candidate, signer: &Signer) -> Option<Scan> {
    let name = signer.bundle_name(Kind::Scan);
    let file = candidate.bundles().iter().find(|bundle| bundle.name == name)?;
    match claimed::in_bundle(file, candidate.measurement())? {
        Predicate::Scan(scan) => Some(scan),
        _ => None,
    }
}

fn sign(
    home: &Home,
    image: &ImageRef,
    candidate: &Candidate,
    Report { scan, .. }: Report<'_>,
    replaced: Option<&Scan>,
    signer: &Signer,
) -> Result<()> {
    ensure!(!scan.feeds.is_empty(), "no feed covers any of its components; add --advisories");
    if let Some(feed) = replaced.and_then(|replaced| replaced.feed_newer_than(&scan)) {
        bail!(
            "your earlier scan used a newer feed, {feed}, and hosts do not go back; download the \
             feeds again"
        );
    }
    let statement = Statement::about_image(candidate.measurement(), &Predicate::Scan(scan));
    let bundles = signer.sign_all(&[statement], candidate.image())?;
    ensure!(
        bundles.iter().all(|(_, bundle)| bundle.len() as u64 <= limits::BUNDLE.bytes()),
        "its findings do not fit in a bundle of {}; update the image's components",
        limits::BUNDLE
    );
    image_folder::add_bundles(home, image, candidate.image(), &bundles)?;
    // A host's callers may not write its home, so a scan in the store is recorded for them now.
    if let (ImageRef::Stored(..), Ok(policy)) = (image, home.policy(None)) {
        let _ = home.admit(image, &policy);
    }
    printer::status("Signed", format_args!("the scan of {image}, with {signer}"));
    Ok(())
}

//! Rebuilds the images at an address, and pushes a vote for each that matches.
//!
//! Nothing there needs to be trusted. It only chooses among this checkout's own recipes, and a vote
//! says no more than that this checkout gives those bytes.

use std::path::Path;

use ampoule_admission::bundle::{Bundle, Credential, SigstoreRoot};
use ampoule_admission::candidate::{BundleFile, IMAGE_FILE};
use ampoule_admission::catalogue::Catalogue;
use ampoule_admission::manifest::Platform;
use ampoule_admission::statement::{Kind, Statement};
use ampoule_admission::{Candidate, ToolName, limits};
use ampoule_base::Digest;
use ampoule_base::error::describe;
use ampoule_base::text::{list, printable_path};
use ampoule_store::remote::{ImageArtifact, Place, RemoteError, Repository};
use ampoule_store::{Home, folder};
use anyhow::{Context, Result, ensure};

use super::{Options, compare};
use crate::attest::Build;
use crate::cache::Cache;
use crate::commands::{self, publish, sign};
use crate::image::architecture::{BUILD_MACHINE, architecture_of, with_ending};
use crate::recipe::Recipe;
use crate::signing::Signer;
use crate::{checkout, claimed, image_folder, printer, process};

/// One image at the address. A release also says which tool it is.
struct Target {
    tool: Option<ToolName>,
    label: String,
    is_wasm: bool,
    artifact: ImageArtifact,
}

struct Rebuilder<'a> {
    options: &'a Options,
    repository: Repository,
    /// The images share it, so each kernel is compiled once.
    cache: Cache,
    signer: Option<(Signer, Credential)>,
}

pub fn run(home: &Home, place: &Place, options: &Options) -> Result<()> {
    ensure!(
        options.signer.is_given() || options.unsigned.is_some(),
        "give --key or --keyless to vote, or --unsigned DIR only to compare"
    );
    Recipe::find_named(&checkout::root()?, &options.recipes)?;
    let open =
        if options.unsigned.is_some() { Repository::for_reading } else { Repository::for_writing };
    let read = || {
        let repository = open(place, options.plain_http)?;
        anyhow::Ok((targets(&repository, place, &options.tools)?, repository))
    };
    let (targets, repository) = read().with_context(|| format!("cannot read {place}"))?;
    // This may start the builder anew, so it comes before any work.
    if options.built.is_none() && targets.iter().any(|target| target.is_wasm) {
        process::require_wasmtime()?;
    }
    let signer = options.signer.is_given().then(|| options.signer.open(home)).transpose()?;
    let signer = signer
        .map(|signer| signer.credential().map(|credential| (signer, credential)))
        .transpose()?;
    let rebuilder = Rebuilder { options, repository, cache: Cache::open(options.cached)?, signer };

    // One image that differs must not keep the others from getting their votes.
    let mut failed = Vec::new();
    for target in &targets {
        if let Err(error) = rebuilder.rebuild(target) {
            printer::note(format_args!("error: {}: {}", target.label, describe(error.as_ref())));
            failed.push(&target.label);
        }
    }
    ensure!(failed.is_empty(), "there is no vote for {}", list(failed));
    Ok(())
}

/// Lists the images of the release at `place`, or else the one tool's that are there.
fn targets(repository: &Repository, place: &Place, only: &[ToolName]) -> Result<Vec<Target>> {
    let reference = place.reference();
    let target =
        |artifact| Target { tool: None, label: place.to_string(), is_wasm: false, artifact };
    match repository.find_images(reference) {
        Err(RemoteError::NotAnImage) => {}
        images => return Ok(images?.into_iter().map(target).collect()),
    }
    let bundles = repository.read_release(reference)?.ok_or(RemoteError::NotARelease)?;
    let catalogue =
        Catalogue::from_statement(&Bundle::parse(&bundles.catalogue)?.unverified_statement()?)?;
    for tool in only {
        ensure!(catalogue.tools.contains_key(tool), "the release has no {tool}");
    }
    let wanted = catalogue.entries().filter(|(tool, ..)| only.is_empty() || only.contains(tool));
    let targets = wanted.map(|(tool, platform, entry)| Target {
        is_wasm: platform == Platform::WasiP1.to_string(),
        tool: Some(tool.clone()),
        label: with_ending(tool.as_str(), platform.parse().map_or(BUILD_MACHINE, architecture_of)),
        artifact: ImageArtifact::of(entry.image.digest, entry.image.size),
    });
    Ok(targets.collect())
}

impl Rebuilder<'_> {
    fn rebuild(&self, Target { tool, label, artifact, .. }: &Target) -> Result<()> {
        let bundles = self.repository.read_bundles(artifact)?;
        if self.has_voted(&bundles, artifact.image.digest) {
            printer::status("Fresh", format_args!("{label} has your vote already"));
            return Ok(());
        }
        let theirs = Candidate::new(
            self.repository.read_blob(&artifact.image, limits::IMAGE, &mut |_| {})?,
            bundles,
        );
        let contents = commands::open(&theirs)?;
        let name = &contents.manifest.tool.name;
        ensure!(
            tool.as_ref().is_none_or(|tool| tool == name),
            "the catalogue lists an image of {name} for it"
        );

        let platform = contents.manifest.platform;
        let folder_name = with_ending(name.as_str(), architecture_of(platform));
        let statements = match &self.options.built {
            Some(built) => left_in(&built.join(&folder_name), &theirs)?,
            None => {
                let root = checkout::root()?;
                let named = Recipe::find_named(&root, &self.options.recipes)?;
                let recipe = match named.into_iter().find(|recipe| recipe.tool.name == *name) {
                    Some(recipe) => recipe,
                    None => Recipe::find(&root, name.as_str().as_ref())
                        .context("name its recipe with --recipe")?,
                };
                compare::rebuild(
                    &self.cache,
                    Build::prepare(&root, recipe.for_platform(&root, platform)?)?,
                    label,
                    &theirs,
                    &contents,
                )?
            }
        };
        if let Some((signer, _)) = &self.signer {
            let vote = publish::bundle_files(signer.sign_all(&statements, theirs.image())?);
            self.repository
                .put_manifests(&self.repository.put_bundles(&artifact.subject, &vote)?)?;
            printer::status(
                "Matched",
                format_args!("{label}, and pushed your vote, signed with {signer}"),
            );
        }
        if let Some(out) = &self.options.unsigned {
            let folder = out.join(folder_name);
            image_folder::check_destination(&folder)?;
            image_folder::publish(
                &folder,
                theirs.image(),
                &image_folder::statement_files(&statements),
                false,
            )?;
            printer::status(
                "Matched",
                format_args!("{label}, and left it in {}", printable_path(folder)),
            );
        }
        printer::result(theirs.measurement());
        Ok(())
    }

    /// Returns whether a whole vote of this party's is there. A push that was cut short may have left
    /// a part of one.
    ///
    /// A keyless signature is not verified. A forged one could only keep this party from voting, and
    /// whoever may push it could remove the vote as well.
    fn has_voted(&self, bundles: &[BundleFile], measurement: Digest) -> bool {
        let is_own = |bundle: Bundle| match (&self.signer, bundle.unverified_identity()) {
            (Some((signer, _)), _) if let Some(key) = signer.public_key() => bundle
                .verify(measurement, [key], &SigstoreRoot::default())
                .is_ok_and(|signed| signed.credential == Credential::Key(key.fingerprint())),
            (Some((_, own)), claimed) => claimed.as_ref() == Some(own),
            (None, Some(Credential::Certificate(claims))) => {
                self.options.voter == Some(claims.identity)
            }
            (None, _) => false,
        };
        let kind_of = |file: &BundleFile| Some(claimed::in_bundle(file, measurement)?.kind());
        let own = |file: &&BundleFile| {
            file.contents.iter().flat_map(|bytes| Bundle::parse(bytes)).any(is_own)
        };
        let signed: Vec<_> = bundles.iter().filter(own).filter_map(kind_of).collect();
        let mut expected = bundles.iter().filter_map(kind_of).chain([Kind::Provenance]);
        expected.all(|kind| !Kind::OF_A_BUILD.contains(&kind) || signed.contains(&kind))
    }
}

/// Reads the statements that `rebuild --unsigned` left in `path` for the image `theirs`.
fn left_in(path: &Path, theirs: &Candidate) -> Result<Vec<Statement>> {
    ensure!(path.join(IMAGE_FILE).exists(), "it was not rebuilt into {}", printable_path(path));
    let ours = folder::read(path)?;
    ensure!(
        ours.measurement() == theirs.measurement() && ours.bundles().is_empty(),
        "{} is not an unsigned build of the same image; the release may have changed meanwhile",
        printable_path(path)
    );
    sign::unsigned_statements(path, &ours)
}

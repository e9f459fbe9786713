//! `sign-dist` signs the files that `dist` wrote, as a step of its own that compiles nothing.

use std::fs;
use std::path::{Path, PathBuf};

use ampoule_admission::candidate::BUNDLE_SUFFIX;
use ampoule_admission::limits;
use ampoule_admission::statement::Statement;
use ampoule_base::files::{self, failed_to};
use ampoule_base::text::printable_path;
use ampoule_base::{Digest, Size};
use ampoule_store::Home;
use anyhow::{Context, Result, ensure};

use crate::dist::Artifact;
use crate::dist::provenance::{STATEMENT_SUFFIX, read_statement};
use crate::printer;
use crate::signing::SignerOptions;

const LARGEST_FILE: Size = Size::mib(1024);

#[derive(clap::Args)]
pub struct Options {
    /// The folder that `dist` wrote
    #[arg(value_name = "DIR", default_value = "dist")]
    folder: PathBuf,
    #[command(flatten)]
    signer: SignerOptions,
    /// Sign only if the files have exactly these digests; give it once for each file
    #[arg(long, value_name = "sha256:…")]
    expect: Vec<Digest>,
}

/// A file that is ready to be signed.
struct CheckedFile {
    path: PathBuf,
    contents: Vec<u8>,
    digest: Digest,
    statement: Statement,
}

pub fn run(home: &Home, options: &Options) -> Result<()> {
    let checked = check_folder(&options.folder)?;
    for file in &checked {
        ensure!(
            options.expect.is_empty() || options.expect.contains(&file.digest),
            "refusing to sign {}, since no --expect names its digest\n  measured  {}",
            printable_path(&file.path),
            file.digest
        );
    }
    for expected in &options.expect {
        ensure!(
            checked.iter().any(|file| file.digest == *expected),
            "refusing to sign, since no file in {} has the expected digest {expected}",
            printable_path(&options.folder)
        );
    }

    let signer = options.signer.open(home)?;
    for file in &checked {
        let bundle = with_suffix(&file.path, BUNDLE_SUFFIX);
        // The folder came from another job, and a link in it must not lead this write elsewhere.
        if bundle.is_symlink() {
            fs::remove_file(&bundle).map_err(|error| failed_to("replace", &bundle, &error))?;
        }
        files::write_atomically(&bundle, &signer.sign(&file.statement, &file.contents)?)?;
        printer::status("Signed", format_args!("{} with {signer}", printable_path(&file.path)));
        printer::result(printable_path(bundle));
    }
    Ok(())
}

/// Checks every file of `dist`'s in `folder`, so that none is signed unless all can be.
fn check_folder(folder: &Path) -> Result<Vec<CheckedFile>> {
    let mut checked = Vec::new();
    for entry in fs::read_dir(folder).map_err(|error| failed_to("list", folder, &error))? {
        let entry = entry?;
        if let Some(name) = entry.file_name().to_str()
            && let Some(artifact) = Artifact::named(name)
        {
            let path = entry.path();
            let refusing = format!("refusing to sign {}", printable_path(&path));
            checked.push(check_file(path, name, artifact).context(refusing)?);
        }
    }
    ensure!(
        !checked.is_empty(),
        "{} has nothing to sign; run `cargo xtask dist` first, or `sign` for a tool's image",
        printable_path(folder)
    );
    checked.sort_by(|first, second| first.path.cmp(&second.path));
    Ok(checked)
}

fn check_file(path: PathBuf, name: &str, artifact: Artifact) -> Result<CheckedFile> {
    let contents = files::read_regular(&path, LARGEST_FILE)?;
    // A tool's image under this name would gain a vote, without the audit that `sign` repeats.
    ensure!(artifact.could_be(&contents), "it is not the kind of file that its name says");
    let digest = Digest::of(&contents);
    let json = files::read_regular(&with_suffix(&path, STATEMENT_SUFFIX), limits::BUNDLE)
        .context("it lacks the statement that `dist` writes beside it")?;
    let statement = read_statement(&json, name, digest)?;
    Ok(CheckedFile { path, contents, digest, statement })
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut path = path.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

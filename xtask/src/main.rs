//! `ampoule-build`, also known as `cargo xtask`: recipe → image → attestations.

mod advisory_names;
mod attest;
mod audit;
mod cache;
mod carried;
mod checkout;
mod checks;
mod claimed;
mod commands;
mod debian;
mod difference;
mod disk_usage;
mod dist;
mod forbidden_programs;
mod image;
mod image_folder;
mod kconfig;
mod lock;
mod new_recipe;
mod outdated;
mod packages;
mod pinned_source;
mod pins;
mod printer;
mod process;
mod recipe;
mod release;
mod root_disk;
mod scan;
mod settings;
mod signing;
mod step_limits;
mod steps;
mod syscall_reasons;
mod tar_members;
mod test_boot;
mod test_tools;
mod toolchain;
mod update;
mod vendor;

use std::path::PathBuf;
use std::process::ExitCode;

use ampoule_base::text::printable_path;
use ampoule_store::Home;
use anyhow::Result;
use clap::{CommandFactory, Parser};

use crate::signing::keys;

/// Build, audit, test and sign Ampoule's images, reproducibly.
#[derive(Parser)]
#[command(name = "ampoule-build", version)]
struct Arguments {
    /// Show each step and its time on stderr, as AMPOULE_LOG=info does; -vv shows more
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    verbose: u8,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Build jq, run a verified call, and see a tampered copy refused
    Demo,
    /// Run the linters, and the tests that need no virtual machine
    Check,
    /// Run what CI runs: the linters and the tests
    Test(commands::test::Options),
    /// Measure jq calls beside a do-it-yourself VM, gVisor and cosign
    Bench(commands::bench::Options),
    /// Make DIR/ampoule.key and DIR/ampoule.pub, in cosign's format
    Keygen { dir: PathBuf },
    /// Build a tool's image from pinned sources, audit it, test it in a VM and sign it
    ///
    /// With neither --key nor --unsigned, a development key is made once and used.
    BuildImage(commands::build_image::Options),
    /// Write a recipe, its lock and a first case for a Debian, PyPI or npm package, a script or a container image
    NewRecipe(commands::new_recipe::Options),
    /// Run a recipe's cases on every tier, and propose its list of system calls
    Learn(commands::learn::Options),
    /// Sign an unsigned image, or add a signature to a verified one
    Sign(commands::sign::Options),
    /// Pin a recipe's sources, or the toolchain, by digest
    Lock(commands::lock::Options),
    /// List the pins that have a newer version, and the security fixes that they lack
    ///
    /// Exit status: 0 if no security fix is missing, 1 if one is, and 2 if that could not be found out.
    Outdated(commands::outdated::Options),
    /// Move pins to their newest versions, and raise the revision of each image that changes
    ///
    /// With no argument, it updates the toolchain and every stock recipe.
    Update(commands::update::Options),
    /// Check a packed image's kernel, files and programs
    Audit(commands::audit::Options),
    /// Say which CVEs and other advisories apply to an image, and optionally sign that
    ///
    /// It works offline. The exit status is 0 if the scan was made, whatever it found.
    Scan(commands::scan::Options),
    /// Publish the next release to a registry or a folder, for hosts to follow
    ///
    /// It builds, tests and signs the recipes, uploads the images, and last of all moves the signed
    /// catalogue. With nothing to publish, it renews the catalogue and the revocation list.
    Publish(Box<commands::publish::Options>),
    /// Build an image or a whole release again from this checkout, and add your vote if it matches
    Rebuild(commands::rebuild::Options),
    /// Issue or renew a signed revocation list
    Revoke(Box<commands::revoke::Options>),
    /// Compile the host's programs reproducibly, as a tarball, a static program and a container image
    Dist(commands::dist::Options),
    /// Sign the provenance of the files that `dist` wrote
    SignDist(commands::sign_dist::Options),
    /// Save every pinned input of some recipes in a folder or a registry
    ///
    /// With AMPOULE_VENDOR set to that, their builds need no other network.
    Vendor(commands::vendor::Options),
    /// Show the size of the build cache, or prune it
    Cache(commands::cache::Options),
    /// Print a shell's completions for this command
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    let Arguments { verbose, command } = Arguments::parse();
    let failure = match command {
        Command::Outdated(_) => ExitCode::from(outdated::UNKNOWN),
        _ => ExitCode::FAILURE,
    };
    run(command, verbose).unwrap_or_else(|error| {
        printer::note(format_args!("error: {}", ampoule_base::error::describe(error.as_ref())));
        failure
    })
}

fn run(command: Command, verbosity: u8) -> Result<ExitCode> {
    ampoule_base::logging::start(verbosity)?;
    let home = &Home::from_environment()?;
    let done = match command {
        Command::Demo => commands::demo::run(),
        Command::Check => commands::check::run(),
        Command::Test(options) => commands::test::run(&options),
        Command::Bench(options) => commands::bench::run(&options),
        Command::Keygen { dir } => {
            let key = keys::generate(&dir, keys::new_password)?;
            let [private, public] =
                [keys::PRIVATE_FILE, keys::PUBLIC_FILE].map(|name| printable_path(dir.join(name)));
            printer::status("Wrote", format_args!("{private} and {public}"));
            printer::result(key.public_key().fingerprint());
            Ok(())
        }
        Command::BuildImage(options) => commands::build_image::run(home, &options),
        Command::NewRecipe(options) => commands::new_recipe::run(options),
        Command::Learn(options) => commands::learn::run(&options),
        Command::Sign(options) => commands::sign::run(home, &options),
        Command::Lock(options) => commands::lock::run(&options),
        Command::Outdated(options) => return commands::outdated::run(&options),
        Command::Update(options) => commands::update::run(&options),
        Command::Audit(options) => commands::audit::run(home, options),
        Command::Scan(options) => commands::scan::run(home, &options),
        Command::Publish(options) => commands::publish::run(home, &options),
        Command::Rebuild(options) => commands::rebuild::run(home, &options),
        Command::Dist(options) => commands::dist::run(&options),
        Command::SignDist(options) => commands::sign_dist::run(home, &options),
        Command::Vendor(options) => commands::vendor::run(&options),
        Command::Cache(options) => commands::cache::run(&options),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "ampoule-build", &mut script);
            printer::result(String::from_utf8(script)?.trim_end());
            Ok(())
        }
        Command::Revoke(options) => commands::revoke::run(home, *options),
    };
    done.map(|()| ExitCode::SUCCESS)
}

//! `new-recipe` writes a recipe, a lock and a first case for a program in Debian's packages.

use std::fs;
use std::path::{Path, PathBuf};

use ampoule_admission::component::debian::upstream_version;
use ampoule_admission::{ToolName, Version};
use ampoule_base::files::failed_to;
use ampoule_base::text::{list, printable_path, shell_word, suggestion};
use anyhow::{Context, Result, bail, ensure};

use crate::cache::Cache;
use crate::debian::{Archive, STABLE};
use crate::image::architecture::architecture_of;
use crate::image::linking::libraries_of;
use crate::lock::revision;
use crate::lock::revision::SharedPins;
use crate::pins::{Lock, Pin};
use crate::recipe::cases::CASES_FILE;
use crate::recipe::{DEFAULT_PLATFORM, DebianName, GuestPath, LOCK_FILE, RECIPE_FILE};
use crate::steps::tree::{list_output, read_output};
use crate::steps::unpack::Packaging;
use crate::steps::{Runner, Step};
use crate::toolchain::DebianRequest;
use crate::{checkout, printer};

const PROGRAM_FOLDERS: [&str; 4] = ["/usr/bin", "/bin", "/usr/sbin", "/sbin"];

const CASES: &str = r#"format = 1

# Replace this with calls that do real work: the tool gets only the system calls that cases make.
[[case]]
name = "starts"
args = ["--help"]
stdout-contains = ""
"#;

#[derive(clap::Args)]
pub struct Options {
    /// The tool's name, which is also its program's
    name: ToolName,
    /// The package that has the program; repeat it for packages of data
    #[arg(long, value_name = "PACKAGE", required = true, value_parser = debian_name)]
    debian: Vec<DebianName>,
    /// The program's path, if it is not NAME in /usr/bin or the like
    #[arg(long, value_name = "PATH", value_parser = |text: &str| GuestPath::try_from(text.to_owned()))]
    program: Option<GuestPath>,
    /// The Debian release, which is taken with its security updates
    #[arg(long, value_parser = debian_name, default_value = STABLE)]
    suite: DebianName,
    /// Write the recipe to DIR/NAME/ [default: tool-recipes]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

fn debian_name(text: &str) -> Result<DebianName, ampoule_base::InvalidValue> {
    text.to_owned().try_into()
}

pub fn run(options: Options) -> Result<()> {
    let root = checkout::root()?;
    let cache = Cache::open(true)?;
    let name = &options.name;
    let folder = options.out.clone().unwrap_or(root.join("tool-recipes")).join(name.as_str());
    ensure!(
        !folder.exists(),
        "{} exists already; choose another name or `--out`",
        printable_path(&folder)
    );

    let packages = options.debian.iter().map(|name| name.0.clone()).collect();
    let request = DebianRequest { suite: options.suite.0, packages, alone: false };
    let architecture = architecture_of(DEFAULT_PLATFORM);
    let pins = Archive::new(&cache).resolve(&request, architecture, &[])?;
    let main = &options.debian[0].0;
    let main = pins.iter().find(|pin| pin.name == *main);
    let main = main.context("name a real package, not one that others provide")?;

    let unpack = |name: &str, pins| {
        Runner::new(&cache).output_of(&Step::unpack(name, Packaging::Prebuilt, pins))
    };
    let files = unpack(&format!("tool-{name}"), &pins)?;
    let usual = PROGRAM_FOLDERS.iter().map(|folder| format!("{folder}/{name}"));
    let candidates = options.program.map_or(usual.collect(), |path| vec![path.to_string()]);
    let Some(program) = candidates.into_iter().find(|path| read_output(&files, path).is_ok())
    else {
        let offered = programs_in(&unpack("package", std::slice::from_ref(main))?);
        bail!(
            "those packages have no such program{}\n  hint: name it with `--program`; {} has {}",
            suggestion(&format!("/usr/bin/{name}"), &offered),
            main.name,
            if offered.is_empty() { "none".into() } else { list(&offered) }
        );
    };
    let libraries = libraries_of(&[program.clone()].into(), architecture, |path| {
        read_output(&files, path).ok()
    })
    .context("a guest runs only compiled programs")?;

    let recipe = recipe_text(name, &program, main, &request)?;
    fs::create_dir_all(&folder).map_err(|error| failed_to("create", &folder, &error))?;
    let revision = revision::label(&upstream_version(&main.version), 1);
    let lock =
        Lock { revision, debian_request: request.summary(), debian: pins, ..Lock::default() };
    let shared = SharedPins::of_platform(&root, DEFAULT_PLATFORM, &Lock::read)?;
    Lock { revision_pins: Some(shared.digest_with(&lock)), ..lock }
        .write(&folder.join(LOCK_FILE))?;
    fs::write(folder.join(CASES_FILE), CASES)?;
    fs::write(folder.join(RECIPE_FILE), recipe)?;

    printer::status(
        "Wrote",
        format_args!("{}: {program} and {} libraries", printable_path(&folder), libraries.len()),
    );
    let argument =
        if options.out.is_some() { shell_word(folder.join("")) } else { name.to_string() };
    printer::note(format_args!(
        "\nDescribe the tool in {RECIPE_FILE}, put real calls in {CASES_FILE}, and then:\n  \
         cargo xtask learn {argument} --write\n  cargo xtask build-image {argument}"
    ));
    Ok(())
}

fn programs_in(package: &Path) -> Vec<String> {
    let mut all: Vec<_> =
        PROGRAM_FOLDERS.iter().flat_map(|folder| list_output(package, folder)).flatten().collect();
    all.sort();
    all
}

fn recipe_text(
    name: &ToolName,
    program: &str,
    main: &Pin,
    request: &DebianRequest,
) -> Result<String> {
    let version: Version = upstream_version(&main.version).parse()?;
    let package = &main.name;
    let suite = &request.suite;
    let packages = Vec::from_iter(&request.packages);
    Ok(format!(
        r#"format = 1
name = "{name}"
version = "{version}"
revision = 1
description = "{name}, from Debian's {package}"
program = "{program}"
# The libraries that it links come with it. Name any other file, or a folder with a final `/`.
data = []

[build]
debian = {{ suite = "{suite}", packages = {packages:?} }}

[syscalls]
"start and exit" = ["exit_group"]
# Small cases miss some of these, and large inputs need them.
allocate = ["brk", "madvise", "mmap", "mprotect", "mremap", "munmap"]
"#
    ))
}

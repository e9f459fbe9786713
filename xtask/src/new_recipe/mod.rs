//! Writes a recipe that builds with no edit. A draft is locked and unpacked to find the program, and
//! the program is then run in a sandbox to find a first case.

mod command;
mod draft;
mod first_case;
mod more_packages;
mod preparation;
mod server;
mod wrapper;

use std::fs;
use std::path::{Path, PathBuf};

use ampoule_admission::ToolName;
use ampoule_base::files::failed_to;
use ampoule_base::text::{list, printable, printable_path};
use anyhow::{Result, ensure};

use self::draft::Draft;
pub use self::server::ServerOptions;
use self::wrapper::Trial;
use crate::cache::Cache;
use crate::forbidden_programs::is_forbidden_name;
use crate::image::Plan;
use crate::image::architecture::architecture_of;
use crate::lock::revision::{self, SharedPins};
use crate::lock::{Locker, OldPins};
use crate::pins::Lock;
use crate::printer;
use crate::recipe::{RECIPE_FILE, Recipe};

/// The tool that the user asks for.
pub struct Wanted {
    pub name: ToolName,
    pub suite: String,
    pub debian: Vec<String>,
    pub pypi: Vec<String>,
    pub npm: Vec<String>,
    pub oci: Option<String>,
    pub script: Option<PathBuf>,
    pub program: Option<String>,
    pub server: ServerOptions,
}

/// Writes the recipe into the new `folder`. Nothing is left there unless a program was found.
pub fn write(cache: &Cache, checkout: &Path, wanted: &Wanted, folder: &Path) -> Result<()> {
    ensure!(
        !folder.exists(),
        "{} exists already; choose another name or `--out`",
        printable_path(folder)
    );
    if let Some(package) =
        wanted.debian.iter().find(|package| is_forbidden_name(package.trim_end_matches("-static")))
    {
        anyhow::bail!(
            "{package} is a shell or a debugger, which no image may hold: it would let an exploited tool do anything that its filter allows"
        );
    }
    wanted.server.check().map_err(anyhow::Error::msg)?;
    let parent = std::path::absolute(folder)?.parent().map(PathBuf::from).unwrap_or_default();
    fs::create_dir_all(&parent).map_err(|error| failed_to("create", &parent, &error))?;
    // The draft is beside its final place, so that a relative path in it stays right.
    let holder = tempfile::Builder::new().prefix(".draft-").tempdir_in(&parent)?;
    let mut draft = Draft::new(wanted, &holder.path().canonicalize()?)?;

    let locker = Locker::new(cache, checkout, OldPins::Keep);
    let mut plan = lock_draft(&locker, &draft)?;
    if let recommended @ [_, ..] =
        &more_packages::recommended(cache, &plan.tool.lock, &wanted.debian)?[..]
    {
        let mut larger = draft.clone();
        larger.debian.extend(recommended.iter().cloned());
        // A package may recommend one that its release lacks.
        match lock_draft(&locker, &larger) {
            Ok(larger_plan) => {
                (draft, plan) = (larger, larger_plan);
                printer::status(
                    "Added",
                    format_args!("what Debian recommends: {}", list(recommended)),
                );
            }
            Err(error) => printer::note(format_args!(
                "warning: the recipe lacks what Debian recommends, {}: {error:#}",
                list(recommended)
            )),
        }
    }
    let (mut tree, mut found) = plan.root_inputs(cache)?.assemble()?;
    if let missing @ [_, ..] = &more_packages::with_missing_libraries(&tree)[..] {
        draft.debian.extend(missing.iter().map(ToString::to_string));
        plan = lock_draft(&locker, &draft)?;
        (tree, found) = plan.root_inputs(cache)?.assemble()?;
    }
    let start_trial = || {
        let mut larger = draft.clone();
        if wanted.oci.is_none() {
            larger.debian.extend(wrapper::ASSUMED_PACKAGES.map(String::from));
        }
        Trial::new(cache, &tree, lock_draft(&locker, &larger)?.root_inputs(cache)?.unpruned()?)
    };
    draft.tool = command::find(cache, wanted, &plan, &tree, &found, start_trial)
        .inspect_err(|_| found.report())?;
    drop(tree);
    if !wanted.server.arguments.is_empty() {
        draft.tool.default_args = wanted.server.arguments.clone();
    }

    let recipe = read_draft(checkout, &draft)?;
    let lock = plan.tool.lock;
    let revision = revision::label(recipe.tool.version.as_str(), recipe.tool.revision);
    let revision_pins = Some(SharedPins::of(checkout, &recipe, &Lock::read)?.digest_with(&lock));
    Lock { revision, revision_pins, ..lock }.write(&recipe.build.lock_path)?;
    if wanted.server.mcp {
        // A server that does not start needs other flags, so no folder may be in the way of that.
        Plan::new(checkout, read_draft(checkout, &draft)?)?
            .listing(cache)?
            .iter()
            .for_each(server::report);
        first_case::write_for_server(holder.path())?;
    } else {
        first_case::write_placeholder(holder.path())?;
    }
    // A temporary folder is private, so the files move and the folder does not.
    fs::create_dir(folder).map_err(|error| failed_to("create", folder, &error))?;
    for entry in fs::read_dir(holder.path())? {
        let entry = entry?;
        fs::rename(entry.path(), folder.join(entry.file_name()))?;
    }
    drop(holder);

    let command = [&recipe.tool.program]
        .into_iter()
        .chain(&recipe.start.args)
        .map(printable)
        .collect::<Vec<_>>()
        .join(" ");
    printer::status("Wrote", format_args!("{}, which runs {command}", printable_path(folder)));
    found.report();
    if wanted.server.mcp {
        return Ok(());
    }
    let recipe = Recipe::find(checkout, folder.join(RECIPE_FILE).as_os_str())?;
    first_case::write(cache, &Plan::new(checkout, recipe)?, wanted.script.is_some())
}

/// Pins all that the draft asks for, and plans its image.
fn lock_draft(locker: &Locker<'_>, draft: &Draft) -> Result<Plan> {
    let recipe = read_draft(locker.root, draft)?;
    let build = &recipe.build;
    let old = Lock::read(&build.lock_path)?;
    locker
        .pins_for(build, architecture_of(recipe.platform), &old, &Lock::default())?
        .write(&build.lock_path)?;
    Plan::new(locker.root, recipe)
}

fn read_draft(checkout: &Path, draft: &Draft) -> Result<Recipe> {
    let path = draft.folder.join(RECIPE_FILE);
    fs::write(&path, draft.to_text())?;
    Recipe::find(checkout, path.as_os_str())
}

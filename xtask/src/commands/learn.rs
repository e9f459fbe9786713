//! `learn` proposes a recipe's system calls.
//!
//! The filter is never off. A case runs until a call stops it; that call joins the list, the image
//! is packed and admitted again, and the case starts over. Each case runs on every tier.

use std::collections::BTreeSet;
use std::ffi::OsString;

use ampoule_admission::manifest::{Platform, Syscall};
use ampoule_base::Architecture;
use ampoule_base::text::{list, printable_path};
use ampoule_base::toml_file::TomlFile;
use anyhow::{Context, Result, ensure};
use toml_edit::{Array, DocumentMut, Item, Value};

use crate::cache::{Cache, Warnings};
use crate::image::Plan;
use crate::recipe::Recipe;
use crate::recipe::cases::{Cases, ForbiddenSyscall};
use crate::syscall_reasons::{UNUSUAL, VDSO_FALLBACKS, reason_for};
use crate::test_boot::TestBoot;
use crate::{checkout, pins, printer};

#[derive(clap::Args)]
pub struct Options {
    /// A tool in tool-recipes/, or the path of a recipe
    #[arg(value_name = "TOOL|RECIPE")]
    recipe: OsString,
    /// Run the cases on linux/amd64 or linux/arm64 [default: the recipe's own]
    #[arg(long = "platform", value_name = "PLATFORM", value_parser = Platform::parse_architecture)]
    architecture: Option<Architecture>,
    /// Start from no calls at all, to find those that the recipe lists and no case makes; a recipe with a profile always does
    #[arg(long)]
    afresh: bool,
    /// Add the missing calls to the recipe; if it has a profile, they replace that
    #[arg(long)]
    write: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let root = checkout::root()?;
    let cache = Cache::open(true)?;
    let recipe = Recipe::find(&root, &options.recipe)?;
    let platform = options.architecture.map_or(recipe.platform, Platform::Linux);
    // Another platform's cases say nothing of what the recipe's own needs, so they only add calls.
    let only_adds = platform != recipe.platform;
    ensure!(
        !(only_adds && options.afresh),
        "--afresh works only on the recipe's own platform, {}; leave out --platform",
        recipe.platform
    );
    let recipe = recipe.for_platform(&root, platform)?;
    ensure!(
        recipe.platform.is_linux(),
        "WebAssembly makes no system calls, so there are none to learn"
    );
    if options.write {
        checkout::require_editable(&recipe.path())?;
    }
    let cases = Cases::read(&recipe)?;
    let allowed = recipe.capabilities.syscalls.clone();
    let profile = recipe.capabilities.profile.clone().filter(|_| !only_adds);
    let mut plan = Plan::new(&root, recipe)?;
    if options.afresh || profile.is_some() {
        plan.recipe.capabilities.syscalls.clear();
    }
    let fallbacks = VDSO_FALLBACKS.iter().filter(|_| !only_adds);
    plan.recipe.capabilities.syscalls.extend(fallbacks.flat_map(|name| name.parse()));
    let passed = allow_until_cases_pass(&mut plan, &cases, &cache);

    // The recipe is read again, since it may have been edited during all those runs.
    let path = plan.recipe.path();
    let mut document: DocumentMut = TomlFile::read(&path)?.text.parse()?;
    let table = document.entry("syscalls").or_insert_with(toml_edit::table);
    let listed = listed_calls(table);
    let needed = &plan.recipe.capabilities.syscalls;
    // A profile gives way only to a list that is known to be complete.
    let keeps_profile = only_adds || (profile.is_some() && passed.is_err());
    let missing = needed - if keeps_profile { &allowed } else { &listed };
    let unused = if only_adds { BTreeSet::new() } else { &listed - needed };
    add_calls(table, &missing).context("[syscalls] is not a table of lists")?;
    if let Err(error) = passed {
        if options.write && !missing.is_empty() {
            pins::write_beside_recipe(&path, document.to_string().as_bytes())?;
            printer::status(
                "Added",
                format_args!("{} to {}", list(&missing), printable_path(path)),
            );
        }
        return Err(error);
    }

    printer::result(format_args!("[syscalls]\n{}", document["syscalls"].to_string().trim()));
    if let Some(profile) = &profile {
        document.remove("profile");
        let counts =
            format!("{} calls, where the profile {profile} has {}", needed.len(), allowed.len());
        printer::status("Tighter", format_args!("the cases make {counts}"));
    }
    if !unused.is_empty() {
        printer::status("Unused", format_args!("by any case: {}", list(&unused)));
    }
    let unusual: Vec<_> =
        missing.iter().filter(|call| reason_for(&call.to_string()) == UNUSUAL).collect();
    if !unusual.is_empty() {
        printer::status("Review", format_args!("{}, which few tools need", list(unusual)));
    }
    let count = missing.len();
    if count == 0 && profile.is_none() {
        printer::status("Complete", "the recipe lists every call that its cases make");
    } else if options.write {
        pins::write_beside_recipe(&path, document.to_string().as_bytes())?;
        printer::status("Added", format_args!("{count} call(s) to {}", printable_path(path)));
    } else {
        printer::status(
            "Proposed",
            format_args!("{count} more call(s); `--write` adds them to the recipe"),
        );
    }
    Ok(())
}

/// Adds system calls to the plan's list until every case passes.
fn allow_until_cases_pass(plan: &mut Plan, cases: &Cases, cache: &Cache) -> Result<()> {
    // An MCP server has to start before its image can be built at all.
    let listing = loop {
        match plan.listing(cache) {
            Ok(listing) => break listing,
            Err(error) => allow_missing_call(plan, error, "the server's listing")?,
        }
    };
    let boot_plan = |plan: &Plan| TestBoot::new(&plan.build_with(cache, listing.as_ref())?);
    let mut boot = boot_plan(plan)?;
    let mut warnings = Warnings::default();
    for tier in 0..boot.tiers.len() {
        for case in &cases.all {
            while let Err(error) = case.run(cache, &boot, &boot.tiers[tier], &mut warnings) {
                allow_missing_call(plan, error, &format!("the case {case} {}", boot.tiers[tier]))?;
                boot = boot_plan(plan)?;
            }
        }
    }
    Ok(())
}

/// Allows the system call for want of which `place` failed with `error`, or fails if that was not why.
fn allow_missing_call(plan: &mut Plan, error: anyhow::Error, place: &str) -> Result<()> {
    let syscalls = &mut plan.recipe.capabilities.syscalls;
    let ForbiddenSyscall(name) = error.downcast().with_context(|| {
        format!("{place} failed, and not for want of a call; those so far are {}", list(&*syscalls))
    })?;
    printer::status("Needs", format_args!("{name}, in {}", place.trim_start_matches("the case ")));
    ensure!(syscalls.insert(name.parse()?), "no list can allow {name}");
    Ok(())
}

/// Returns the calls that the recipe's own `table` names.
fn listed_calls(table: &Item) -> BTreeSet<Syscall> {
    let groups = table.as_table_like().into_iter().flat_map(|table| table.iter());
    let names = groups.filter_map(|(_, group)| group.as_array()).flatten();
    names.filter_map(|name| name.as_str()?.parse().ok()).collect()
}

/// Adds each call to its group in `table`. Returns `None` if that is not a table of lists.
fn add_calls(table: &mut Item, calls: &BTreeSet<Syscall>) -> Option<()> {
    for name in calls.iter().map(Syscall::to_string) {
        let group = table.as_table_like_mut()?.entry(reason_for(&name));
        group.or_insert(Item::Value(Value::Array(Array::new()))).as_array_mut()?.push(name);
    }
    Some(())
}

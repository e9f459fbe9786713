//! Asks an MCP server what it offers, in such a way that another builder gets the same answer.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, SystemTime};

use ampoule_admission::manifest::mcp::Listing;
use ampoule_base::Digest;
use ampoule_base::text::excerpt;
use ampoule_engine::{Call, Ending, Request};
use ampoule_store::diff::{listing_texts, visible, word_by_word};
use anyhow::{Context, Result, anyhow, bail};
use serde_json::Value;

use crate::cache::{Cache, Warnings};
use crate::printer::Task;
use crate::recipe::cases::ForbiddenSyscall;
use crate::steps::tree::read_output;
use crate::test_boot::{TestBoot, Tier};

/// The time in the microVM, which is the start of 2025. A listing may well mention the date.
const CLOCK: Duration = Duration::from_secs(1_735_689_600);
const LISTING_FILE: &str = "listing.json";

/// Returns the listing of the server in `draft`, which is its image with no listing yet.
pub fn of(cache: &Cache, draft: &[u8]) -> Result<Listing> {
    let entry = cache.entry_with_warnings("listing", Digest::of(draft), |out, warnings| {
        let task = Task::start("Listing", "what the MCP server offers");
        fs::write(
            out.join(LISTING_FILE),
            serde_json::to_vec(&ask_until_agreed(&TestBoot::new(draft)?, warnings)?)?,
        )?;
        task.finish("Listed");
        Ok(())
    })?;
    Ok(serde_json::from_slice(&read_output(&entry, LISTING_FILE)?)?)
}

/// Asks on the weakest tier and in a microVM, and if those differ, in a microVM again.
fn ask_until_agreed(boot: &TestBoot, warnings: &mut Warnings) -> Result<Listing> {
    let microvm = &boot.tiers[boot.tiers.len() - 1];
    let first = ask(boot, &boot.tiers[0], warnings)?;
    let second = ask(boot, microvm, warnings)?;
    if let Some(listing) = agreed(&first, &second) {
        return Ok(listing);
    }
    let third = ask(boot, microvm, warnings)?;
    let listing = agreed(&second, &third).with_context(|| {
        format!(
            "the server lists something else each time that it starts, so nobody could rebuild its image{}\n  \
             hint: give it the argument or variable that fixes that part, or take another version",
            first_difference(&second, &third)
        )
    })?;
    warnings.add(format_args!(
        "the server's listing depends on the date or the machine; the image has it as of 2025-01-01, in a microVM{}",
        first_difference(&first, &second)
    ));
    Ok(listing)
}

/// Returns what two listings both say. If only their order differs, it is that of the names.
fn agreed(left: &Listing, right: &Listing) -> Option<Listing> {
    let sorted = |listing: &Listing| {
        let mut sorted = listing.clone();
        for items in [
            &mut sorted.tools,
            &mut sorted.prompts,
            &mut sorted.resources,
            &mut sorted.resource_templates,
        ] {
            items.sort_by_cached_key(|item| (item["name"].to_string(), item.to_string()));
        }
        sorted
    };
    if left == right {
        Some(left.clone())
    } else {
        Some(sorted(left)).filter(|left| *left == sorted(right))
    }
}

fn first_difference(left: &Listing, right: &Listing) -> String {
    let [left, right] = [left, right].map(|listing| BTreeMap::from_iter(listing_texts(listing)));
    let name = left.keys().chain(right.keys()).find(|name| left.get(*name) != right.get(*name));
    let describe = |name: &String| {
        let [old, new] =
            [&left, &right].map(|texts| texts.get(name).map_or("nothing", String::as_str));
        format!("\n  {}: {}", visible(name), word_by_word(old, new))
    };
    name.map(describe).unwrap_or_default()
}

fn ask(boot: &TestBoot, tier: &Tier, warnings: &mut Warnings) -> Result<Listing> {
    let mut request = Request::default();
    request.clock = Some(SystemTime::UNIX_EPOCH + CLOCK);
    let call = boot.call_with(Call::list_server, tier, request, None)?;
    if let Ending::ForbiddenSyscall { syscall } = call.outcome.ending {
        bail!(ForbiddenSyscall(syscall));
    }
    let mut answer: Value = serde_json::from_slice(&call.stdout).unwrap_or_default();
    let notices: String =
        call.outcome.notices.iter().map(|notice| format!("\n  {notice}")).collect();
    if call.outcome.ending.status() != 0 {
        bail!(
            "the MCP server {}, {tier}{notices}{}\n  hint: it must speak MCP on stdin and stdout, and start with no network. \
             Give it the arguments, variables and secrets that it needs, as docs/mcp-servers.md shows",
            call.outcome.explanation().unwrap_or_else(|| format!(
                "refused to list its tools: {}",
                excerpt(answer["error"].to_string())
            )),
            call.last_lines_of_stderr()
        );
    }
    call.outcome.notices.iter().for_each(|notice| warnings.add(format_args!("{tier}, {notice}")));
    let listing: Listing = serde_json::from_value(answer["result"].take())?;
    listing.check().map_err(|reason| anyhow!(reason))?;
    Ok(listing)
}

//! The commands that follow releases: `follow`, `unfollow`, `sync`, `export` and `import`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use ampoule_admission::ToolName;
use ampoule_admission::catalogue::CatalogueName;
use ampoule_admission::policy::{CatalogueRule, Signer};
use ampoule_base::error::Coded;
use ampoule_base::text::{list, printable_path};
use ampoule_store::release::{Obstacle, Progress, SyncError, SyncReport};
use ampoule_store::remote::Place;
use ampoule_store::{HostPolicy, PolicyError};
use anyhow::{Context, Result, bail};
use clap::builder::{OsStringValueParser, TypedValueParser};
use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Value, json};

use crate::host::Host;
use crate::parties::PartyFlags;
use crate::{failure, printer};

const JSON_FORMAT: u32 = 1;
const NOTHING_FOLLOWED: &str = "this host follows no catalogue\n  hint: start with `ampoule follow ADDRESS --publisher FILE.pub`";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Follow a publisher's releases, and sync with the newest
    ///
    /// A new party is trusted for this catalogue's tools alone. Following it again replaces all that
    /// was said of it.
    Follow(Box<FollowFlags>),
    /// Stop following a catalogue, and stop offering its tools
    Unfollow {
        /// Its name or its address
        catalogue: String,
    },
    /// Bring the store up to date with the catalogues that this host follows
    ///
    /// Exit status: 0 if every tool is up to date, 126 if the policy refuses a release or an image,
    /// and otherwise 125.
    Sync {
        /// Only the catalogues with these names or addresses
        catalogues: Vec<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Write the newest release of a followed catalogue to one file, for an air-gapped host
    Export {
        file: PathBuf,
        /// The catalogue's name or address, if this host follows several
        #[arg(long, value_name = "NAME")]
        catalogue: Option<String>,
    },
    /// Sync a followed catalogue from a file that `export` wrote
    Import {
        file: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

#[derive(clap::Args)]
pub struct FollowFlags {
    /// HOST/NAME[:TAG] in a registry, a folder, or a file that `export` wrote
    #[arg(value_parser = OsStringValueParser::new().try_map(|text| Place::from_os_str(&text)))]
    address: Place,
    #[command(flatten)]
    parties: PartyFlags,
    /// Take only this tool; may be repeated
    #[arg(long = "tool", value_name = "NAME")]
    tools: Vec<ToolName>,
    /// Take every tool but this one; may be repeated
    #[arg(long, value_name = "NAME", conflicts_with = "tools")]
    except: Vec<ToolName>,
    /// The name that the publisher gave the catalogue, if that is not this address, as for a mirror
    #[arg(long)]
    name: Option<CatalogueName>,
    /// Refuse releases below this serial, even at the first sync
    #[arg(long, value_name = "SERIAL", default_value = "0")]
    minimum_serial: u32,
    /// After each sync, remove all but this many earlier images of each tool [default: remove none]
    #[arg(long, value_name = "COUNT")]
    keep: Option<u32>,
    /// Do without TLS, as is the default for a registry on this machine
    #[arg(long)]
    plain_http: bool,
    /// Check the release and write the policy, but download no image yet
    #[arg(long)]
    no_sync: bool,
}

pub fn run(host: &Host, command: Command) -> Result<u8> {
    match command {
        Command::Follow(flags) => follow(host, *flags),
        Command::Unfollow { catalogue } => {
            let tools = host.home.unfollow(&host.policy_path, &catalogue)?;
            tools.iter().for_each(|tool| printer::note(format_args!("{tool}: withdrawn")));
            printer::note("no longer following it; `ampoule prune` removes its images");
            Ok(0)
        }
        Command::Sync { catalogues, json } => sync(host, &catalogues, json),
        Command::Export { file, catalogue } => {
            let policy = following_policy(host)?;
            let rule = match (catalogue, policy.catalogues()) {
                (Some(name), _) => policy.catalogue(&name)?,
                (None, [only]) => only,
                (None, all) => {
                    bail!("name one with --catalogue: {}", list(all.iter().map(|rule| &rule.name)))
                }
            };
            let exported = policy.export(rule, &file, &mut progress_printer());
            let exported = exported.with_context(|| format!("cannot export {}", rule.name))?;
            printer::note(format_args!(
                "wrote release {} of {} to {}, with {} tool(s)",
                exported.serial,
                rule.name,
                printable_path(&file),
                exported.tools.len()
            ));
            Ok(print_obstacles(&exported.obstacles, "is in the file, but a host would not take it"))
        }
        Command::Import { file, json } => {
            let place = Place::Path(file);
            let result =
                host.home.import(&place, &following_policy(host)?, &mut progress_printer());
            print_all([(format!("cannot import {place}"), None, result)], json)
        }
    }
}

fn follow(host: &Host, flags: FollowFlags) -> Result<u8> {
    let mut options = flags.parties.options()?;
    options.name = flags.name;
    options.tools.extend(flags.tools);
    options.except.extend(flags.except);
    options.minimum_serial = flags.minimum_serial;
    options.keep = flags.keep;
    options.plain_http = flags.plain_http;
    let before = host.policy().map(|policy| policy.catalogues().to_vec()).unwrap_or_default();
    let name = host.home.follow(&host.policy_path, &flags.address, &options);
    let name = name.with_context(|| format!("cannot follow {}", flags.address))?;
    let policy = host.policy()?;
    let CatalogueRule { quorum, signers, .. } = policy.catalogue(name.as_str())?;
    printer::note(format_args!(
        "following {name}, with a quorum of {quorum} among {}, in {}",
        list(signers),
        printable_path(&host.policy_path)
    ));
    if let Some(old) = before.iter().find(|old| old.name == name && old.quorum > *quorum) {
        printer::warning(format_args!(
            "its quorum was {} among {}, and is now lower",
            old.quorum,
            list(&old.signers)
        ));
    }
    let has_own_tools =
        |signer: &&Signer| signer.tools.as_ref().is_none_or(|tools| !tools.is_empty());
    let trusted_anyway = policy.signers().iter().filter(has_own_tools).map(|signer| &signer.name);
    let trusted_anyway: Vec<_> = trusted_anyway.filter(|name| signers.contains(*name)).collect();
    if *quorum > policy.quorum() && !trusted_anyway.is_empty() {
        printer::warning(format_args!(
            "the policy also trusts {} for tools outside this catalogue, with a quorum of {}\n  \
             hint: to end that, give that signer `tools = []`",
            list(trusted_anyway),
            policy.quorum()
        ));
    }
    if flags.no_sync { Ok(0) } else { sync(host, &[name.to_string()], false) }
}

fn sync(host: &Host, names: &[String], as_json: bool) -> Result<u8> {
    let policy = following_policy(host)?;
    let rules: Vec<_> = match names {
        [] => policy.catalogues().iter().collect(),
        names => names.iter().map(|name| policy.catalogue(name)).collect::<Result<_, _>>()?,
    };
    let sync_one = |rule: &CatalogueRule| {
        let result = host.home.sync(&policy, rule, &mut progress_printer());
        (format!("cannot sync {}", rule.name), Some(rule.name.clone()), result)
    };
    print_all(rules.into_iter().map(sync_one), as_json)
}

/// Loads the policy, which must follow a catalogue.
fn following_policy(host: &Host) -> Result<HostPolicy> {
    match host.policy() {
        Err(PolicyError::Missing { .. }) => bail!(NOTHING_FOLLOWED),
        Ok(policy) if policy.catalogues().is_empty() => bail!(NOTHING_FOLLOWED),
        policy => Ok(policy?),
    }
}

/// Prints the result of each sync as it ends, and returns the highest exit status. Each comes with
/// the words that go before its error, and with its catalogue's name if that is known.
fn print_all(
    results: impl IntoIterator<Item = (String, Option<CatalogueName>, Result<SyncReport, SyncError>)>,
    as_json: bool,
) -> Result<u8> {
    let mut status = 0;
    let mut records = Vec::new();
    for (context, name, result) in results {
        match result {
            Ok(report) => {
                if !as_json {
                    report.change_lines().iter().try_for_each(printer::result)?;
                    printer::result(&report)?;
                }
                status = status.max(print_obstacles(&report.obstacles, "is not up to date"));
                records.push(to_json(&report));
            }
            Err(error) => {
                status = status.max(error.status());
                records.push(json!({ "name": name, "error": error_json(&error) }));
                printer::error(failure::message(&anyhow::Error::new(error).context(context)));
            }
        }
    }
    if as_json {
        printer::json(&json!({ "format": JSON_FORMAT, "catalogues": records }))?;
    }
    Ok(status)
}

fn print_obstacles(obstacles: &BTreeMap<ToolName, Obstacle>, consequence: &str) -> u8 {
    for (tool, obstacle) in obstacles {
        printer::error(format_args!("{tool} {consequence}: {obstacle}"));
    }
    obstacles.values().map(Coded::status).max().unwrap_or(0)
}

fn to_json(report: &SyncReport) -> Value {
    let obstacles: BTreeMap<_, _> =
        report.obstacles.iter().map(|(tool, obstacle)| (tool, error_json(obstacle))).collect();
    json!({
        "name": report.catalogue,
        "serial": report.serial,
        "previous_serial": report.previous_serial,
        "expires": report.expires,
        "up_to_date": report.current,
        "changes": report.changes,
        "obstacles": obstacles,
        "newly_revoked": report.newly_revoked,
        "no_longer_revoked": report.no_longer_revoked,
        "pruned": report.pruned,
    })
}

fn error_json(error: &(impl Coded + ToString)) -> Value {
    json!({ "kind": error.kind(), "code": error.code(), "message": error.to_string() })
}

/// Returns a function that shows each download: as a bar on a terminal, and elsewhere as one line.
fn progress_printer() -> impl FnMut(Progress<'_>) {
    let mut shown: Option<(ToolName, ProgressBar)> = None;
    move |Progress { tool, done, total, .. }| {
        shown.take_if(|(last, _)| last != tool);
        let (_, bar) = shown.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{prefix} {wide_bar} {bytes}/{total_bytes}");
            let bar =
                ProgressBar::new(total).with_style(style.unwrap_or(ProgressStyle::default_bar()));
            if bar.is_hidden() {
                printer::note(format_args!("fetching {tool}, {}", HumanBytes(total)));
            }
            (
                tool.clone(),
                bar.with_prefix(format!("fetching {tool}")).with_finish(ProgressFinish::AndClear),
            )
        });
        bar.set_position(done);
    }
}

//! The `ampoule` command.

mod allocator;
mod audit_keys;
mod calls;
mod components;
mod diff;
mod doctor;
mod failure;
mod host;
mod inspect;
#[cfg(feature = "serve")]
mod notices;
mod one_call;
#[cfg(feature = "remote")]
mod parties;
mod printer;
#[cfg(feature = "serve")]
mod process_limits;
#[cfg(feature = "remote")]
mod registry;
#[cfg(feature = "remote")]
mod releases;
mod replay;
mod report;
mod run;
mod sandbox_options;
mod scans;
#[cfg(feature = "serve")]
mod serve;
mod signals;
#[cfg(target_env = "gnu")]
mod static_libc;
mod store;
mod streams;
mod terminal;
#[cfg(feature = "serve")]
mod tokens;
mod trust;
mod verify;

use std::path::PathBuf;
use std::process::ExitCode;

use ampoule_base::error::FAILED;
use ampoule_store::Home;
use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::host::Host;

/// Run a tool in a single-use microVM, booted only from an image that your policy trusts.
#[derive(Parser)]
#[command(name = "ampoule", version, after_help = AFTER_HELP)]
struct Arguments {
    /// Use this policy, not $AMPOULE_HOME/policy.toml
    #[arg(long, global = true, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Show each phase of a call and its time on stderr, as AMPOULE_LOG=info does; -vv shows more
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    verbose: u8,
    #[command(subcommand)]
    command: Command,
}

const AFTER_HELP: &str = "\
IMAGE is a folder if it has a `/` in it, and otherwise NAME[@VERSION|@sha256:…] in the store.

Exit status: the tool's own; 124 if a limit ended the call; 125 if Ampoule failed or was called
wrongly; 126 if the image was refused.";

#[derive(Subcommand)]
enum Command {
    /// Verify an image, run its tool once, and destroy the machine
    Run(run::Options),
    /// Check an image against the policy, and explain each rule
    Verify(verify::Options),
    /// Show what a verified image holds, who built it and what its tool may do
    Inspect(inspect::Options),
    /// Show what differs between two signed images, with what widens the tool's rights first
    Diff(diff::Options),
    /// Say whose signatures this host accepts
    #[command(subcommand)]
    Trust(trust::Command),
    #[cfg(feature = "remote")]
    #[command(flatten)]
    Releases(releases::Command),
    #[command(flatten)]
    Store(store::Command),
    #[cfg(feature = "remote")]
    #[command(flatten)]
    Registry(registry::Command),
    /// Check that this host can run calls
    Doctor(doctor::Options),
    /// Offer the store's tools, or one sealed server, to an agent over MCP on stdin and stdout
    #[cfg(feature = "serve")]
    Mcp(serve::McpFlags),
    /// Offer the store's tools over HTTP, as a JSON API and as MCP
    #[cfg(feature = "serve")]
    Serve(serve::HttpFlags),
    /// Make, list and revoke the bearer tokens of `serve`
    #[cfg(feature = "serve")]
    Token(tokens::Options),
    /// Search a call log, or verify that nobody has changed it
    Calls(calls::Options),
    /// Make the call of a receipt again, and say whether the outputs agree
    Replay(replay::Options),
    /// Print a shell's completions for this command
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    #[cfg(target_env = "gnu")]
    if cfg!(target_feature = "crt-static") {
        static_libc::use_built_in_lookups();
    }
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) => {
            let _ = error.print();
            // A caller would take clap's own status, 2, for the tool's.
            return ExitCode::from(if error.use_stderr() { FAILED } else { 0 });
        }
    };
    ExitCode::from(dispatch(arguments).unwrap_or_else(|error| {
        printer::error(failure::message(&error));
        failure::classify(&error).status()
    }))
}

/// Runs the subcommand, and returns the exit status.
fn dispatch(Arguments { policy, verbose, command }: Arguments) -> Result<u8> {
    ampoule_base::logging::start(verbose)?;
    signals::allow_waiting_for_children()?;
    let home = Home::from_environment()?;
    match command {
        // A call's time must not grow with the size of the store.
        Command::Run(_) | Command::Completions { .. } => home.remove_recent_leftovers(),
        _ => home.remove_leftovers(),
    }
    let host = &Host { policy_path: policy.unwrap_or_else(|| home.policy_path()), home };
    match command {
        Command::Run(options) => run::run(host, &options),
        Command::Verify(options) => verify::run(host, &options),
        Command::Doctor(options) => doctor::run(host, &options),
        #[cfg(feature = "serve")]
        Command::Mcp(options) => serve::mcp(host, options).map(|()| 0),
        #[cfg(feature = "serve")]
        Command::Serve(options) => serve::http(host, options).map(|()| 0),
        #[cfg(feature = "serve")]
        Command::Token(options) => tokens::run(host, options).map(|()| 0),
        Command::Replay(options) => replay::run(host, &options),
        Command::Calls(options) => calls::run(host, options),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "ampoule", &mut script);
            printer::result(String::from_utf8(script)?.trim_end()).map(|()| 0)
        }
        Command::Inspect(options) => inspect::run(host, &options).map(|()| 0),
        Command::Diff(options) => diff::run(host, &options).map(|()| 0),
        Command::Trust(command) => trust::run(host, command).map(|()| 0),
        #[cfg(feature = "remote")]
        Command::Registry(command) => registry::run(host, command).map(|()| 0),
        #[cfg(feature = "remote")]
        Command::Releases(command) => releases::run(host, command),
        Command::Store(command) => store::run(host, command),
    }
}

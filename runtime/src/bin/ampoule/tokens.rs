//! `ampoule token`: makes, lists and revokes the bearer tokens of `ampoule serve`.

use std::path::PathBuf;

use ampoule_base::Span;
use ampoule_base::text::{excerpt, printable_path, suggestion};
use ampoule_server::{Token, TokenEnd, TokenFile, TokenFileError};
use anyhow::{Result, ensure};
use jiff::{Timestamp, Unit};
use serde_json::json;

use crate::host::Host;
use crate::printer;

/// The version of the JSON that `token list` prints.
const FORMAT: u32 = 1;

#[derive(clap::Args)]
pub struct Options {
    /// The file that `ampoule serve --token-file` is given [default: $AMPOULE_HOME/hashed-tokens and tokens]
    #[arg(long, global = true, value_name = "FILE")]
    token_file: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a token and print it, once; only its hash is kept
    Create {
        /// The caller's name, as the callers file and the call log have it
        caller: String,
        /// How long it works, such as 90d [default: until it is revoked]
        #[arg(long, value_name = "DURATION")]
        expires: Option<Span>,
    },
    /// List the tokens
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Revoke a token, or all of a caller's; a running server refuses them at once
    Revoke {
        /// A token's id, or a caller's name
        #[arg(value_name = "ID|CALLER")]
        which: String,
    },
}

pub fn run(host: &Host, options: Options) -> Result<()> {
    let files = &match options.token_file {
        Some(path) => vec![TokenFile::at(path)],
        None => vec![TokenFile::in_home(&host.home), TokenFile::plain_in_home(&host.home)],
    };
    let file = &files[0];
    match options.command {
        Command::Create { caller, expires } => {
            let end =
                |span: Span| Timestamp::now().checked_add(span.duration())?.round(Unit::Second);
            let end = expires.map(end).transpose()?.map_or(TokenEnd::Never, TokenEnd::At);
            let (text, token) = file.create(caller.trim(), end)?;
            printer::note(format_args!(
                "made the token {} for {}, which expires: {end}; {} has its hash",
                token.id(),
                token.caller,
                printable_path(file.path())
            ));
            printer::result(text)
        }
        Command::List { json: true } => {
            let describe = |token: &Token| {
                let Token { caller, end, is_hashed, .. } = token;
                json!({ "id": token.id(), "caller": caller, "ends": end.to_string(), "valid": token.is_valid(), "hashed": is_hashed })
            };
            printer::json(
                &json!({ "format": FORMAT, "tokens": Vec::from_iter(tokens_in(files)?.iter().map(describe)) }),
            )
        }
        Command::List { json: false } => {
            let row = |token: &Token| {
                let yes_if = |is_so| if is_so { "yes" } else { "no" }.into();
                [
                    token.id(),
                    excerpt(&token.caller),
                    token.end.to_string(),
                    yes_if(token.is_valid()),
                    yes_if(token.is_hashed),
                ]
            };
            let mut rows = vec![["ID", "CALLER", "ENDS", "VALID", "HASHED"].map(String::from)];
            rows.extend(tokens_in(files)?.iter().map(row));
            printer::result(printer::table(&rows))
        }
        Command::Revoke { which } => revoke(files, which.trim()),
    }
}

fn revoke(files: &[TokenFile], which: &str) -> Result<()> {
    let is_meant = |token: &Token| token.id() == which || token.caller == which;
    let tokens = tokens_in(files)?;
    // What was typed is not repeated, since it may be a token itself.
    ensure!(
        tokens.iter().any(is_meant),
        "no token in {} has that id or caller{}\n  hint: `ampoule token list` shows them",
        printable_path(files[0].path()),
        suggestion(which, tokens.iter().map(|token| excerpt(&token.caller)))
    );
    let existing = files.iter().filter(|file| file.path().exists());
    let revoked =
        existing.map(|file| file.revoke(is_meant)).collect::<Result<Vec<_>, _>>()?.concat();
    if revoked.is_empty() {
        printer::note("that is revoked already");
    }
    for token in revoked {
        printer::note(format_args!(
            "revoked the token {} of {}",
            token.id(),
            excerpt(&token.caller)
        ));
    }
    Ok(())
}

fn tokens_in(files: &[TokenFile]) -> Result<Vec<Token>, TokenFileError> {
    let list = |file: &TokenFile| match file.list() {
        Err(TokenFileError::Unreadable(error)) if error.is_not_found() => Ok(Vec::new()),
        listed => listed,
    };
    Ok(files.iter().map(list).collect::<Result<Vec<_>, _>>()?.concat())
}

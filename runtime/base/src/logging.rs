//! Shows Ampoule's `tracing` spans and events on stderr, for `-v` and `AMPOULE_LOG`.

use std::{env, io};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::prelude::*;

use crate::text::InvalidValue;

const VARIABLE: &str = "AMPOULE_LOG";

/// The error when `AMPOULE_LOG` is not a valid log filter.
#[derive(Debug, thiserror::Error)]
#[error("{VARIABLE}: {source}")]
pub struct FilterError {
    source: InvalidValue,
}

/// Starts logging for this process. `verbosity` counts the `-v` flags, and with none
/// `AMPOULE_LOG` decides.
pub fn start(verbosity: u8) -> Result<(), FilterError> {
    let variable = env::var_os(VARIABLE).unwrap_or_default();
    let targets = match (verbosity, variable.to_string_lossy().trim()) {
        (0, "") => return Ok(()),
        (0, filter) => parse(filter).ok_or_else(|| FilterError {
            source: InvalidValue::new(filter, "a log filter such as info or ampoule_engine=debug"),
        })?,
        (1, _) => Targets::new().with_default(LevelFilter::INFO),
        _ => Targets::new().with_default(LevelFilter::DEBUG),
    };
    // Other crates log whole requests, which hold tokens and tools' data. No filter lets them in.
    let only_ours = filter_fn(|metadata| is_ours(metadata.target()));
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_target(false)
        .with_span_events(FmtSpan::CLOSE)
        // Reporting a closed stderr on stderr would panic.
        .log_internal_errors(false);
    tracing_subscriber::registry().with(lines).with(targets).with(only_ours).init();
    Ok(())
}

/// Parses a filter that names only Ampoule's crates. A misspelled level would otherwise be taken
/// for a crate's name, and show nothing.
fn parse(filter: &str) -> Option<Targets> {
    let targets: Targets = filter.parse().ok()?;
    targets.iter().all(|(target, _)| is_ours(target)).then_some(targets)
}

fn is_ours(target: &str) -> bool {
    target.starts_with("ampoule")
}

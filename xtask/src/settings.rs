//! Reads the builder's settings from its environment.

use std::env;
use std::str::FromStr;

use anyhow::{Context, Result};

/// Returns the value of `variable`, unless it is unset or blank.
pub fn read<T>(variable: &str) -> Result<Option<T>>
where
    T: FromStr<Err: std::error::Error + Send + Sync + 'static>,
{
    let value = env::var_os(variable).unwrap_or_default();
    let value = value.to_string_lossy();
    let given = Some(value.trim()).filter(|value| !value.is_empty());
    given.map(str::parse).transpose().with_context(|| format!("{variable} is unusable"))
}

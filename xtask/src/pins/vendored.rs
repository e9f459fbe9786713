//! Opens the folder or the registry that `AMPOULE_VENDOR` names, where `vendor` saved pinned files.

use std::sync::LazyLock;

use ampoule_base::error::describe;
use ampoule_store::remote::{Place, Repository};
use anyhow::{Context, Result, anyhow};

use crate::settings;

pub const SETTING: &str = "AMPOULE_VENDOR";

/// The saved files that this host is set to use.
pub struct Vendored {
    pub place: Place,
    pub repository: Repository,
}

/// It is opened once, so that a registry is asked for one token.
static OPENED: LazyLock<Result<Option<Vendored>>> = LazyLock::new(|| {
    let Some(place) = settings::read::<Place>(SETTING)? else { return Ok(None) };
    let repository = Repository::for_reading(&place, false);
    let repository = repository.with_context(|| format!("{SETTING} is unusable"))?;
    Ok(Some(Vendored { place, repository }))
});

/// Returns the saved files, unless the setting is unset.
pub fn open() -> Result<Option<&'static Vendored>> {
    OPENED.as_ref().map(Option::as_ref).map_err(|error| anyhow!(describe(error.as_ref())))
}

/// Returns the hint for a pinned file that could be had nowhere.
pub fn hint() -> String {
    match &*OPENED {
        Ok(Some(Vendored { place, .. })) => format!(
            "hint: {SETTING} ({place}) lacks it too; add it with `cargo xtask vendor`, on a host that has it"
        ),
        _ => format!(
            "hint: on a host that has it, run `cargo xtask vendor --to FOLDER|ADDRESS`, and set {SETTING} to that here"
        ),
    }
}

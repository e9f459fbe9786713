//! The public keys against which call logs and receipts are checked.

use std::path::PathBuf;

use ampoule_admission::{PublicKey, limits};
use ampoule_base::files::read_text;
use ampoule_base::text::printable_path;
use ampoule_engine::AuditFolder;
use anyhow::{Context, Result};

use crate::host::Host;

/// Reads the keys in `files`. With none, it returns this host's own.
pub fn read(host: &Host, files: &[PathBuf]) -> Result<Vec<PublicKey>> {
    if files.is_empty() {
        let [own, homes] = [AuditFolder::of, AuditFolder::for_reading]
            .map(|folder| folder(&host.home).public_keys());
        return Ok([own?, homes?].concat());
    }
    let read = |path: &PathBuf| {
        let hint = || {
            format!(
                "cannot use {}, which must be what `ampoule calls --public-key` prints",
                printable_path(path)
            )
        };
        read_text(path, limits::KEY_FILE)?.parse().with_context(hint)
    };
    files.iter().map(read).collect()
}

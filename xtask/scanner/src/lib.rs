//! Finds which security advisories apply to an image. `cargo xtask scan` is its command line.
//!
//! [`scan`] reads each record once, and keeps only what concerns the image. In order:
//!
//! 1. `feeds.rs` walks the folders, and `record/` says what one record claims of a component.
//! 2. `findings.rs` joins the claims about each flaw, and settles it with a patch, the kernel's
//!    files (`kernel.rs`) or a maintainer's answer (`answers.rs`). Whatever is in doubt stays open.
//! 3. A [`Report`] becomes a table, an OpenVEX document or a statement to sign.
#![deny(missing_docs)]

mod answers;
mod claim;
mod components;
mod error;
mod feeds;
mod findings;
mod kernel;
mod openvex;
mod record;
mod report;
mod table;

use std::path::{Path, PathBuf};

use ampoule_admission::component::Inventory;
use jiff::Timestamp;

pub use self::answers::{ANSWERS_FILE, Answers};
use self::components::Components;
pub use self::error::ScanError;
pub use self::kernel::KernelEvidence;
pub use self::report::Report;

/// What is known of the image to scan.
pub struct Subject<'a, 'b> {
    /// Its components.
    pub inventory: &'a Inventory,
    /// Which of its kernel's files were compiled. Without this, no kernel CVE is ruled out.
    pub kernel: Option<&'b KernelEvidence>,
    /// What its maintainer says of some findings.
    pub answers: &'b Answers,
}

/// Compares `subject` with the records below `folders`, at the time `now`.
///
/// `last_commit` gives the time of the last commit that changed a folder, if git tracks it. That
/// dates records which carry no date of their own.
pub fn scan<'a>(
    subject: &Subject<'a, '_>,
    folders: &[PathBuf],
    last_commit: impl Fn(&Path) -> Option<Timestamp>,
    now: Timestamp,
) -> Result<Report<'a>, ScanError> {
    let mut components = Components::of(subject.inventory);
    let mut feeds = Vec::new();
    for folder in folders {
        feeds.extend(feeds::read(folder, &mut components, last_commit(folder), now)?);
    }
    let mut findings: Vec<_> =
        components.iter().map(|component| findings::of(component, subject.kernel)).collect();
    let warnings = subject.answers.apply(&mut findings);
    Ok(Report::new(now, feeds, findings, warnings))
}

//! Asks Debian's archive what it has today, and what its changelogs say was fixed.

pub mod alternatives;
mod apt;
mod archive;
pub mod changelog;
pub mod install_script;
pub mod series;

pub use self::archive::{Archive, BinaryPackage, SourcePackage};

/// The release that new recipes come from, and that upstream releases are first compared with.
pub const STABLE: &str = "trixie";
/// The suite that follows upstream, and so is where a release that is ahead of [`STABLE`] is looked
/// up.
pub const UNSTABLE: &str = "sid";

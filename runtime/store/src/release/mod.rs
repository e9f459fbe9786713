//! Follows signed releases, and keeps the store up to date with them.
//!
//! [`crate::Home::follow`] writes a catalogue's rule into the policy, and [`crate::Home::sync`]
//! installs its newest release. `ampoule-admission` decides whether a release may be installed.

mod artifact;
mod downloads;
mod error;
mod export;
mod follow;
mod images;
mod names;
mod report;
mod sync;

pub use self::artifact::{image_tag, place_of, serial_tag};
pub use self::error::SyncError;
pub use self::export::Exported;
pub use self::report::{Obstacle, Progress, SyncReport, ToolChange};

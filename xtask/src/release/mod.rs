//! Publishes releases: images with their bundles, a revocation list, and the catalogue that names
//! them all.

mod last_release;
pub mod next;
mod previous;
pub mod publisher;
pub mod tools;

use ampoule_store::remote::Place;
use clap::builder::{OsStringValueParser, TypedValueParser};

/// Returns the parser for an argument that names a registry's repository or a folder.
pub fn place_parser() -> impl TypedValueParser<Value = Place> {
    OsStringValueParser::new().try_map(|text| Place::from_os_str(&text))
}

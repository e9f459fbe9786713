//! Tests the scanner on small records and SBOMs.
#![allow(clippy::unwrap_used)]

mod answers;
mod cve_records;
mod feeds;
mod kernel;
mod osv_records;
mod output;
mod support;

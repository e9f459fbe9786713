//! Tests a host's files, with tiny images and real signatures.
#![allow(clippy::unwrap_used)]

mod folder;
mod image_cache;
mod kept_scans;
mod policy_file;
mod revocation_list;

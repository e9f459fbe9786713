//! The formats and admission, on tiny images with real signatures.
#![allow(clippy::unwrap_used, clippy::disallowed_methods)]

mod admission;
mod archive;
mod catalogues;
mod components;
mod conformance;
mod egress;
mod keys;
mod policy_file;
mod properties;
mod rules;
mod scans;
mod time;

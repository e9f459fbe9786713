#![allow(clippy::unwrap_used)]

mod admission;
mod archive;
mod compatibility;
mod components;
mod conformance;
mod egress;
mod keys;
mod policy_file;
mod properties;
mod revocation_list;
mod rules;
mod support;

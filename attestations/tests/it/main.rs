//! The views behave as the first release's own types did.
#![allow(clippy::unwrap_used)]

mod compatibility;
mod revocation_list;

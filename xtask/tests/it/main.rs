//! Tests of the repository itself, which build nothing.
#![allow(clippy::unwrap_used)]

mod layout;
mod manual;
mod workflows;

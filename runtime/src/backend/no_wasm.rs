//! Stands in for `wasm` in a build without Wasmtime.

use std::os::unix::net::UnixStream;

use super::Order;
use crate::{Boot, RunError, Snapshots};

#[derive(Default)]
pub(crate) struct Modules {}

pub(crate) struct Instance {
    pub channel: UnixStream,
    never: std::convert::Infallible,
}

pub(crate) fn start(
    _: &Modules,
    _: Option<&Snapshots>,
    _: &Order<'_>,
    _: &dyn Fn(&str),
) -> Result<(Instance, Boot), RunError> {
    Err(RunError::Unavailable("this build of Ampoule lacks the `wasm` feature".into()))
}

impl Instance {
    pub fn is_alive(&self) -> bool {
        match self.never {}
    }

    pub fn doom(&self) {
        match self.never {}
    }
}

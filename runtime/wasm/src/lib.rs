//! Runs a WebAssembly image in Wasmtime, inside this process.
//!
//! [`Modules`] compiles each image's module once, and an [`Instance`] runs it for one call. A
//! thread speaks the guest's side of the protocol over a socket pair, so limits, input and output
//! go through the same host code as for a microVM. The module sees files that exist only in memory
//! (`tree`), through WASI preview 1 (`wasi`).
#![deny(missing_docs)]

mod error;
mod fault;
#[doc(hidden)]
pub mod fuzzing;
mod guest;
mod instance;
mod modules;
mod streams;
mod tree;
mod wasi;

pub use error::WasmError;
pub use guest::InstanceLimits;
pub use instance::Instance;
pub use modules::{CodeCache, CodeSource, LoadedModule, Modules};

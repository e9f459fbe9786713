//! Offers a host's tools to other programs: over MCP on stdio, and over HTTP as a JSON API and as
//! MCP. Both take their calls to one [`Service`], which applies each caller's rights and logs
//! every call.
//!
//! ```no_run
//! use ampoule_server::{HttpOptions, HttpServer, Service, ServiceOptions};
//! use ampoule_store::Home;
//!
//! let service = Service::start(Home::from_environment()?, ServiceOptions::default(), |notice| {
//!     eprintln!("{notice:?}");
//! })?;
//! let server = HttpServer::new(service.clone(), HttpOptions::new("127.0.0.1:8437".parse()?))?;
//! let never_stop = async || std::future::pending().await;
//! service.run_to_end(server.serve(never_stop))?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![deny(missing_docs)]

mod auth;
mod call;
mod callers;
mod error;
mod failure;
mod files;
mod http;
mod json_values;
mod mcp;
mod memo;
mod metrics;
mod offers;
mod options;
mod private_paths;
#[cfg(feature = "remote")]
mod releases;
mod revocations;
mod sealed;
mod service;
mod tools;

pub use auth::{Token, TokenEnd, TokenFile};
pub use error::{ServerError, TokenFileError};
pub use http::{Address, HttpOptions, HttpServer, TlsFiles};
pub use mcp::serve_stdio;
pub use options::ServiceOptions;
pub use sealed::OneServer;
pub use service::{Notice, Service};

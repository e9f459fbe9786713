//! Runs one tool call in a single-use microVM, booted only from an image that the policy admits.
//!
//! A [`store::Home`] holds the policy and the images. Most programs want an [`engine::Pool`], which
//! admits the image for each call, keeps sandboxes ready, and can bound and log every call. This is
//! `cargo run --example embed`:
//!
//! ```no_run
#![doc = include_str!("../examples/embed.rs")]
//! ```
//!
//! For one call, or to admit an image only once, use an [`engine::Launcher`]:
//!
//! ```no_run
//! use ampoule::engine::{Call, Capture, Launcher, Preferences, Request, Stdio};
//! use ampoule::store::Home;
//!
//! let home = Home::from_environment()?;
//! let policy = home.policy(None)?;
//! let image = home.admit(&"jq".parse()?, &policy)?;
//!
//! let mut request = Request::default();
//! request.arguments.push(".a".into());
//! let output = Capture::default();
//! let stdio = Stdio::new(&br#"{"a":1}"#[..], output.clone(), std::io::sink());
//! let launcher = Launcher::new(&policy, Preferences::default())?;
//! let outcome = Call::new(&image, request)?.run(&launcher, stdio)?;
//! assert_eq!((outcome.ending.status(), output.bytes()), (0, b"1\n".to_vec()));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # The first release's API
//!
//! [`admission`], [`base`], [`engine`], [`gateway`], `server` and [`store`] are the crates that
//! do the work. Every other name here is the API of the first release, which keeps working. Its
//! types cannot gain fields, so it refuses an image that needs something newer to describe it.
#![deny(missing_docs)]

mod released;

pub use ampoule_admission as admission;
pub use ampoule_base as base;
pub use ampoule_engine as engine;
pub use ampoule_gateway as gateway;
#[cfg(feature = "serve")]
pub use ampoule_server as server;
pub use ampoule_store as store;
pub use released::*;

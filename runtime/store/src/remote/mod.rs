//! Pushes images to OCI registries and pulls them, and downloads revocation lists.

mod pull;
mod registry;
mod session;

pub use self::pull::{PullError, Pulled, pull};
pub use self::registry::{Address, Registry};
pub use crate::download::{RemoteError, download};

//! Pushes images to OCI registries and pulls them, and downloads revocation lists.

mod pull;
mod push;
mod registry;
mod session;

pub use self::pull::{PullError, Pulled, pull};
pub use self::push::{PushError, Pushed, push};
pub use self::registry::{Address, Registry};
pub use crate::download::{RemoteError, download};

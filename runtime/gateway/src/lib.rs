//! The egress gateway: a guest's only way to the network. Each call gets its own, which denies
//! every request that the image, the policy and the call do not all allow.
//!
//! A request passes through the modules in this order: `tunnels` takes connections off the guest's
//! channel, `front` speaks proxy and TLS on them, `exchange` inspects the request and its response
//! by `rules`, and `upstream` reaches the real server.
#![deny(missing_docs)]

mod address;
mod authority;
mod body;
mod dummies;
mod error;
mod exchange;
mod front;
mod gateway;
pub mod limits;
mod redaction;
mod rules;
mod secrets;
mod traffic;
mod tunnels;
mod upstream;

pub use authority::Authority;
pub use error::{GatewayError, SecretFault};
pub use gateway::{CallAccess, Gateway, environment};
pub use secrets::SecretNames;
pub use traffic::{Denial, Exchange, Traffic};
pub use tunnels::Tunnels;

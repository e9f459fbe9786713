//! The gateway's own bounds, beside those in the policy.

use ampoule_base::{Size, Span};

/// The largest head of an HTTP message, in either direction.
pub const HTTP_HEAD: Size = Size::kib(128);
/// How many bodies the gateway holds in memory at once, in each direction.
pub const HELD_BODIES: usize = 2;
/// How long the gateway tries to connect to one address of a server.
pub const CONNECT: Span = Span::seconds(10);
/// The largest file that holds a secret.
pub const SECRET: Size = Size::kib(16);

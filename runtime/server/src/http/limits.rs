//! The bounds on connections that docs/serving.md lists.

use std::time::Duration;

pub const MAX_CONNECTIONS: usize = 1024;
/// The largest head of a request, in bytes.
pub const MAX_HEAD: usize = 32 << 10;
/// The time allowed for each of a request's head, its body and the response. An idle connection
/// lasts as long.
pub const TRANSFER_TIME: Duration = Duration::from_secs(30);
/// The time allowed for a TLS handshake.
pub const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// How many bytes of a file are in memory at once. Each such part has [`TRANSFER_TIME`] to itself.
pub const FILE_CHUNK: usize = 128 << 10;

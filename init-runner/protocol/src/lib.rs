//! The frames that host and guest exchange over their one byte stream.
//!
//! A frame is a little-endian `u32` length and a [postcard] message. A call runs in this order:
//!
//! ```text
//! guest  Ready
//! host   Configure
//! guest  Armed                       ← a snapshot holds this state
//! host   Rehearse?, LimitOutput?, Gateway?, (InputDirectory | InputFile FileData* | Share)*,
//!        Start, (Stdin | Tunnel)*, StdinEnd, Tunnel*
//! guest  (Stdout | Stderr | StdinTaken | Tunnel)*, (OutputFile FileData*)*, Ended
//! ```
//!
//! Version 1 has no `Armed`, nor any frame that is declared after `StdinEnd`. Version 3 differs
//! from 2 only in that its guest can run under gVisor.
//! Postcard numbers variants by position, so within a [`VERSION`] new ones go last.

use std::io::{self, Read, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
pub use serde_bytes::ByteBuf as Bytes;

/// The version that an image's manifest records and its guest announces.
pub const VERSION: u32 = 3;
/// On the kernel command line, this makes the channel vsock, not a virtio serial port.
pub const VSOCK_SWITCH: &str = "AMPOULE_VSOCK";
/// In the environment, this says that the kernel is gVisor's and the channel is stdin. Its value is
/// the call's memory limit in bytes, which gVisor does not enforce.
pub const GVISOR_SWITCH: &str = "AMPOULE_GVISOR";
/// The host's port, which accepts one connection.
pub const VSOCK_PORT: u32 = 1024;
/// The most data in one frame.
pub const MAX_CHUNK: usize = 64 << 10;
/// The most stdin that the host sends ahead of [`FromGuest::StdinTaken`].
pub const STDIN_WINDOW: usize = 512 << 10;
/// The most data that either side sends on one connection ahead of [`Flow::Taken`].
pub const TUNNEL_WINDOW: usize = 256 << 10;
/// The most connections at once. Further ones wait in the guest.
pub const MAX_TUNNELS: usize = 16;
/// Where the tool finds the proxy, and the certificate behind it.
pub const PROXY_ADDRESS: &str = "127.0.0.1:3128";
pub const GATEWAY_CERTIFICATE: &str = "/dev/gateway.pem";
/// The most bytes in all of a call's arguments, counting a terminator and a pointer for each.
pub const MAX_ARGUMENT_BYTES: usize = 1 << 20;

/// What the host sends.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToGuest {
    Configure(Confinement),
    /// A path relative to `/input`.
    InputDirectory(Bytes),
    /// A path relative to `/input`. The file's contents follow as `FileData`.
    InputFile(Bytes),
    FileData(Bytes),
    Start(Start),
    Stdin(Bytes),
    StdinEnd,
    /// Asks a restored guest to say `Armed` again.
    Wake,
    /// The call that follows is the manifest's warm-up. After it the guest arms itself afresh.
    Rehearse,
    /// Makes `/output` smaller than the [`Confinement`] said.
    LimitOutput(u64),
    /// Starts the proxy, and has the tool trust this certificate, which is in PEM.
    Gateway(String),
    /// Mounts the 9p device with this tag at a path relative to `/input`.
    Share {
        tag: String,
        path: Bytes,
    },
    Tunnel(u32, Flow),
}

/// What the tool may do. The host takes it from the signed manifest.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Confinement {
    pub program: String,
    /// `NAME=value` entries: the tool's whole environment.
    pub environment: Vec<String>,
    /// The numbers of the allowed system calls.
    pub syscalls: Vec<u32>,
    pub max_processes: u32,
    pub tmp_bytes: u64,
    pub output_bytes: u64,
}

/// What belongs to this call alone.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Start {
    pub arguments: Vec<Bytes>,
    pub unix_time_nanos: u64,
    pub entropy: [u8; 32],
    /// Whether to send the files in `/output`, or only count them.
    pub send_output_files: bool,
}

/// What the guest sends. The host trusts none of it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum FromGuest {
    Ready {
        version: u32,
    },
    Stdout(Bytes),
    Stderr(Bytes),
    /// This many bytes of stdin have reached the tool.
    StdinTaken(u32),
    /// A path relative to `/output`. Exactly `size` bytes follow as `FileData`.
    OutputFile {
        path: Bytes,
        size: u64,
    },
    FileData(Bytes),
    /// Always the last frame, so output without it is known to be cut.
    Ended(Summary),
    /// `tool_runner` itself could not go on.
    Failed(String),
    /// The tool's process is confined, and lacks only its input and its arguments.
    Armed,
    Tunnel(u32, Flow),
}

/// One event on a connection to the proxy. The guest numbers these, and uses no number twice.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Flow {
    /// From the guest only, like `Forget`.
    Open,
    Data(Bytes),
    /// This much data has been passed on, so the other side may send as much again.
    Taken(u32),
    /// The sender has no more data.
    End,
    /// The connection is over, and no longer counts towards [`MAX_TUNNELS`].
    Forget,
}

/// How the call went, as the guest saw it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub exit: Exit,
    /// The tool ended while other processes ran; they were killed, perhaps in mid-write.
    pub killed_stragglers: bool,
    /// Entries of `/output` that were not sent: unwanted, or not regular files.
    pub unsent_files: u32,
    pub tmp_full: bool,
    pub output_full: bool,
}

/// How the tool ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Status(u8),
    Signal(u8),
    ForbiddenSyscall(u32),
    OutOfMemory,
}

/// A message that travels as one frame.
pub trait Frame: Serialize + DeserializeOwned {
    /// The longest encoding that a reader accepts.
    const MAX_LENGTH: usize;

    fn write_to(&self, channel: &mut impl Write) -> io::Result<()> {
        let mut frame = postcard::to_extend(self, vec![0; 4]).map_err(invalid)?;
        let length = checked_length::<Self>(frame.len() - 4)?;
        frame[..4].copy_from_slice(&(length as u32).to_le_bytes());
        channel.write_all(&frame)
    }

    /// Reads one frame and not a byte more. A malformed one is [`io::ErrorKind::InvalidData`].
    fn read_from(channel: &mut impl Read) -> io::Result<Self> {
        let mut header = [0; 4];
        channel.read_exact(&mut header)?;
        let mut body = vec![0; checked_length::<Self>(u32::from_le_bytes(header) as usize)?];
        channel.read_exact(&mut body)?;
        match postcard::take_from_bytes(&body).map_err(invalid)? {
            (message, []) => Ok(message),
            _ => Err(invalid("bytes after the message")),
        }
    }
}

impl Frame for ToGuest {
    const MAX_LENGTH: usize = MAX_ARGUMENT_BYTES + 1024;
}

impl Frame for FromGuest {
    const MAX_LENGTH: usize = MAX_CHUNK + 16;
}

fn checked_length<F: Frame>(length: usize) -> io::Result<usize> {
    if length > F::MAX_LENGTH {
        return Err(invalid(format_args!("{length} bytes, over the limit of {}", F::MAX_LENGTH)));
    }
    Ok(length)
}

fn invalid(cause: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("malformed frame: {cause}"))
}

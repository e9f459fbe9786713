//! The frames that host and guest exchange over their one byte stream.
//!
//! A frame is a little-endian `u32` length and a [postcard] message. A call runs in this order:
//!
//! ```text
//! guest  Ready
//! host   Configure, Provide
//! guest  Armed                       ← a snapshot holds this state
//! host   (Rehearse | Folders | Prepare | Resume)?, LimitOutput?, Gateway?, Variables?, NoStdin?,
//!        (InputDirectory | InputLink | (InputFile | InputProgram) FileData* | Share)*, FileStatus*,
//!        Start, (Stdin | Tunnel)*, StdinEnd, Tunnel*
//! guest  (Stdout | Stderr | StdinTaken | Tunnel)*, (OutputFile FileData*)*, Ended
//! ```
//!
//! An MCP server outlives its answers. After each, the host sends `CollectOutput`, and the guest
//! replies `(OutputFile FileData*)*, Armed` while the server goes on running.
//!
//! `Prepare` starts the tool before any call. The guest says `Armed` once the tool is ready, and keeps
//! it stopped. The call then begins with `Resume`, or else the tool is started afresh. After `Resume`
//! the guest says `Ready` if the tool declines the call, and is started afresh after all.
//!
//! Version 1 has no `Armed`, nor any frame that is declared after `StdinEnd`. Version 3 differs
//! from 2 only in that its guest can run under gVisor. Version 4 adds the host's frames from
//! `Provide` on.
//! Postcard numbers variants by position, so within a [`VERSION`] new ones go last.
#![deny(missing_docs)]

mod released;
mod streams;

use std::io::{self, Read, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
pub use serde_bytes::ByteBuf as Bytes;

pub use self::released::ToGuest;
pub use self::streams::{FrameBuffer, OutputStream, Received};

/// The protocol version, which an image's manifest records and its guest announces.
pub const VERSION: u32 = 4;
/// The variable on the kernel command line that makes the channel vsock, not a virtio serial port.
pub const VSOCK_SWITCH: &str = "AMPOULE_VSOCK";
/// The environment variable that says that the kernel is gVisor's and the channel is stdin. Its
/// value is the call's memory limit in bytes, which gVisor does not enforce.
pub const GVISOR_SWITCH: &str = "AMPOULE_GVISOR";
/// The variable that says that the image has a root disk. A VM mounts that from its first disk.
pub const ROOT_DISK_SWITCH: &str = "AMPOULE_ROOT_DISK";
/// The host's vsock port, which accepts one connection.
pub const VSOCK_PORT: u32 = 1024;
/// The most bytes of a file or a connection that one frame carries.
pub const MAX_CHUNK: usize = 64 << 10;
/// The most bytes of stdin, stdout or stderr that one frame carries.
pub const MAX_STREAM_CHUNK: usize = 256 << 10;
/// The most bytes of stdin that the host sends ahead of [`FromGuest::StdinTaken`].
pub const STDIN_WINDOW: usize = 1 << 20;
/// The most bytes that either side sends on one connection ahead of [`Flow::Taken`].
pub const TUNNEL_WINDOW: usize = 256 << 10;
/// The most connections to the proxy that are open at once. Further ones wait in the guest.
pub const MAX_TUNNELS: usize = 16;
/// The address in the guest at which the tool finds the HTTP proxy.
pub const PROXY_ADDRESS: &str = "127.0.0.1:3128";
/// The path in the guest of the certificate by which the tool trusts the host's gateway.
pub const GATEWAY_CERTIFICATE: &str = "/dev/gateway.pem";
/// The descriptor from which a prepared tool reads its call. docs/preparation.md gives the format.
pub const CALL_DESCRIPTOR: i32 = 100;
/// The descriptor to which a prepared tool writes a byte when it is ready, and another to take its
/// call.
pub const REPLY_DESCRIPTOR: i32 = 101;
/// The most bytes in all of a call's arguments, counting a terminator and a pointer for each.
pub const MAX_ARGUMENT_BYTES: usize = 1 << 20;
/// The most bytes in all of the variables that a caller sets, counted as arguments are.
pub const MAX_VARIABLE_BYTES: usize = 128 << 10;

/// A message that the host sends to the guest.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum FromHost {
    /// Tells the guest which program to run and how to confine it.
    Configure(Confinement),
    /// Creates a directory at this path, which is relative to `/input`.
    InputDirectory(Bytes),
    /// Creates a file at this path, which is relative to `/input`. Its contents follow as
    /// `FileData`.
    InputFile(Bytes),
    /// Carries the next bytes of the latest `InputFile`.
    FileData(Bytes),
    /// Ends the input files and starts the tool.
    Start(Start),
    /// Carries the next bytes of the tool's stdin.
    Stdin(Bytes),
    /// Closes the tool's stdin, once the bytes before it have reached the tool.
    StdinEnd,
    /// Asks a restored guest to say `Armed` again.
    Wake,
    /// Says that the call that follows is the manifest's warm-up, after which the guest arms itself
    /// afresh.
    Rehearse,
    /// Shrinks `/output` to this many bytes, which is less than the [`Confinement`] said.
    LimitOutput(u64),
    /// Starts the proxy, and has the tool trust this certificate, which is in PEM.
    Gateway(String),
    /// Mounts a folder of the host, read-only, below `/input`.
    Share {
        /// The mount tag of the 9p device that serves the folder.
        tag: String,
        /// The mount point, relative to `/input`.
        path: Bytes,
    },
    /// Carries an event on the proxy connection that has this number.
    Tunnel(u32, Flow),
    /// Tells the guest what the tool is given besides its [`Confinement`].
    Provide(Provisions),
    /// Sets these variables for one call. Each is `NAME=value`, and replaces any of its name.
    Variables(Vec<Bytes>),
    /// Says that the tool's stdin is `/dev/null`, and not a pipe.
    NoStdin,
    /// Does what `InputFile` does, for a file that is marked as executable. It still cannot be run.
    InputProgram(Bytes),
    /// Creates a symbolic link below `/input`.
    InputLink {
        /// The link's path, relative to `/input`.
        path: Bytes,
        /// The path that it leads to.
        target: Bytes,
    },
    /// Makes an empty folder at each of these absolute paths. Inputs with absolute paths fill them,
    /// and they are read-only once the tool starts.
    Folders(Vec<Bytes>),
    /// Makes an entry of such a folder look as it does on the host.
    FileStatus {
        /// The entry's absolute path.
        path: Bytes,
        /// Its permission bits.
        mode: u32,
        /// When it was last changed, in seconds and nanoseconds since the Unix epoch.
        modified: (i64, u32),
    },
    /// Asks for `Armed`, while the tool goes on running.
    CollectOutput {
        /// Whether the files in `/output` that have changed since they were last sent come first.
        send_files: bool,
    },
    /// Says that the start which follows is the manifest's preparation, and belongs to no call.
    Prepare {
        /// Whether the tool gets [`CALL_DESCRIPTOR`] and [`REPLY_DESCRIPTOR`].
        has_handover: bool,
        /// Whether the tool is an MCP server, which is ready when the host sends `CollectOutput`.
        is_server: bool,
    },
    /// Gives the call that follows to the prepared tool.
    Resume {
        /// How many of the call's first arguments are the manifest's, which the tool has already.
        fixed_arguments: u32,
    },
}

/// What a tool is given besides its [`Confinement`]. The host takes this from the signed manifest.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Provisions {
    /// The tool's `argv[0]`.
    pub program_name: String,
    /// The folder in which the tool starts, if that is not `/input`.
    pub workdir: Option<String>,
    /// The numbers of the system calls that fail with `ENOSYS`.
    pub unavailable_syscalls: Vec<u32>,
    /// Whether the tool may open IPv4 sockets.
    pub ip_sockets: bool,
    /// Whether the tool may open Unix sockets.
    pub unix_sockets: bool,
    /// Whether the tool may lock files.
    pub file_locks: bool,
    /// Whether there is a `/dev/shm`, of the size of `/tmp`.
    pub shared_memory: bool,
    /// The size of `/input` in bytes, if the tool owns it and may write to it.
    pub writable_input_bytes: Option<u64>,
    /// The system calls that are allowed only with certain arguments.
    pub narrowed_syscalls: Vec<NarrowedSyscall>,
}

/// A system call that is allowed if its arguments pass every test.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NarrowedSyscall {
    /// The call's number.
    pub number: u32,
    /// Each test is an argument's position, a mask, and the value that the masked bits must have.
    pub tests: Vec<(u8, u64, u64)>,
}

/// The program to run and the limits on what it may do. The host takes them from the signed
/// manifest.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Confinement {
    /// The path in the guest of the tool's executable.
    pub program: String,
    /// The tool's whole environment, as `NAME=value` entries.
    pub environment: Vec<String>,
    /// The numbers of the allowed system calls.
    pub syscalls: Vec<u32>,
    /// The most processes and threads that the tool may have at once.
    pub max_processes: u32,
    /// The size of `/tmp`, in bytes.
    pub tmp_bytes: u64,
    /// The size of `/output`, in bytes.
    pub output_bytes: u64,
}

/// The values that belong to one call alone, and so cannot be in a snapshot.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Start {
    /// The tool's arguments, without `argv[0]`.
    pub arguments: Vec<Bytes>,
    /// The time to set the guest's clock to, in nanoseconds since the Unix epoch.
    pub unix_time_nanos: u64,
    /// Random bytes that reseed the guest kernel's generator.
    pub entropy: [u8; 32],
    /// Whether to send the files in `/output`, or only count them.
    pub send_output_files: bool,
}

/// A message that the guest sends to the host. The host trusts none of them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum FromGuest {
    /// Says that the guest has booted and waits for [`FromHost::Configure`].
    Ready {
        /// The protocol [`VERSION`] that the guest speaks.
        version: u32,
    },
    /// Carries the next bytes of the tool's stdout.
    Stdout(Bytes),
    /// Carries the next bytes of the tool's stderr.
    Stderr(Bytes),
    /// Says that this many more bytes of stdin have reached the tool.
    StdinTaken(u32),
    /// Starts a file that the tool left in `/output`.
    OutputFile {
        /// The file's path, relative to `/output`.
        path: Bytes,
        /// The exact number of bytes that follow as `FileData`.
        size: u64,
    },
    /// Carries the next bytes of the latest `OutputFile`.
    FileData(Bytes),
    /// Says how the call ended. It is always a call's last frame, so output without it is known to
    /// be cut short.
    Ended(Summary),
    /// Says why `tool_runner` itself could not go on.
    Failed(String),
    /// Says that the tool's process is confined, and lacks only its input and its arguments.
    Armed,
    /// Carries an event on the proxy connection that has this number.
    Tunnel(u32, Flow),
}

/// One event on a connection to the proxy. The guest numbers the connections, and uses no number
/// twice.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Flow {
    /// Says that the tool has opened the connection. Only the guest sends it.
    Open,
    /// Carries the connection's next bytes.
    Data(Bytes),
    /// Says that this many bytes have been passed on, so the other side may send as many again.
    Taken(u32),
    /// Says that the sender has no more data.
    End,
    /// Says that the connection is over, and no longer counts towards [`MAX_TUNNELS`]. Only the
    /// guest sends it.
    Forget,
}

/// The guest's account of how a call went.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    /// How the tool ended.
    pub exit: Exit,
    /// Whether other processes still ran when the tool ended. They were killed, perhaps in
    /// mid-write.
    pub killed_stragglers: bool,
    /// The number of entries of `/output` that were not sent, because they were unwanted or not
    /// regular files. Directories are not counted.
    pub unsent_files: u32,
    /// Whether `/tmp` had run out of space or of inodes when the tool ended.
    pub tmp_full: bool,
    /// Whether `/output` had run out of space or of inodes when the tool ended.
    pub output_full: bool,
}

/// The way in which the tool ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    /// The tool exited with this status.
    Status(u8),
    /// The signal with this number killed the tool.
    Signal(u8),
    /// The tool was stopped for making the forbidden system call with this number.
    ForbiddenSyscall(u32),
    /// The tool failed, and a process was killed because the guest ran out of memory.
    OutOfMemory,
}

/// A message that travels as one frame.
pub trait Frame: Serialize + DeserializeOwned {
    /// The length in bytes of the longest encoding that a reader accepts.
    const MAX_LENGTH: usize;

    /// Writes this message as one frame. One that is longer than [`Self::MAX_LENGTH`] is
    /// [`io::ErrorKind::InvalidData`].
    fn write_to(&self, channel: &mut impl Write) -> io::Result<()> {
        let mut frame = postcard::to_extend(self, vec![0; 4]).map_err(invalid)?;
        let length = checked_length::<Self>(frame.len() - 4)?;
        frame[..4].copy_from_slice(&(length as u32).to_le_bytes());
        channel.write_all(&frame)
    }

    /// Reads one frame and not a byte more. A malformed one is [`io::ErrorKind::InvalidData`].
    fn read_from(channel: &mut impl Read) -> io::Result<Self> {
        let mut body = vec![0; read_length::<Self>(channel)?];
        channel.read_exact(&mut body)?;
        decode(&body)
    }
}

impl Frame for FromHost {
    const MAX_LENGTH: usize = MAX_ARGUMENT_BYTES + 1024;
}

impl Frame for FromGuest {
    const MAX_LENGTH: usize = MAX_STREAM_CHUNK + 16;
}

fn read_length<F: Frame>(channel: &mut impl Read) -> io::Result<usize> {
    let mut header = [0; 4];
    channel.read_exact(&mut header)?;
    checked_length::<F>(u32::from_le_bytes(header) as usize)
}

fn decode<'a, T: Deserialize<'a>>(body: &'a [u8]) -> io::Result<T> {
    match postcard::take_from_bytes(body).map_err(invalid)? {
        (message, []) => Ok(message),
        _ => Err(invalid("bytes after the message")),
    }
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

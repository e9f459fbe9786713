//! Every released item of `ampoule-protocol`.

use crate::names::*;

// protocol
const _: u32 = protocol::VERSION;
const _: &str = protocol::VSOCK_SWITCH;
const _: &str = protocol::GVISOR_SWITCH;
const _: u32 = protocol::VSOCK_PORT;
const _: usize = protocol::MAX_CHUNK;
const _: usize = protocol::STDIN_WINDOW;
const _: usize = protocol::TUNNEL_WINDOW;
const _: usize = protocol::MAX_TUNNELS;
const _: &str = protocol::PROXY_ADDRESS;
const _: &str = protocol::GATEWAY_CERTIFICATE;
const _: usize = protocol::MAX_ARGUMENT_BYTES;

is_enum!(ToGuest {
    Configure(Confinement),
    InputDirectory(protocol::Bytes),
    InputFile(protocol::Bytes),
    FileData(protocol::Bytes),
    Start(Start),
    Stdin(protocol::Bytes),
    StdinEnd,
    Wake,
    Rehearse,
    LimitOutput(u64),
    Gateway(String),
    Share { tag: String, path: protocol::Bytes },
    Tunnel(u32, Flow),
});
implements!(ToGuest: Clone + Debug + DeserializeOwned + Eq + Frame + Serialize + AutoTraits);

is_struct!(Confinement {
    program: String,
    environment: Vec<String>,
    syscalls: Vec<u32>,
    max_processes: u32,
    tmp_bytes: u64,
    output_bytes: u64,
});
implements!(Confinement: Clone + Debug + DeserializeOwned + Eq + Serialize + AutoTraits);

is_struct!(Start {
    arguments: Vec<protocol::Bytes>,
    unix_time_nanos: u64,
    entropy: [u8; 32],
    send_output_files: bool,
});
implements!(Start: Clone + Debug + DeserializeOwned + Eq + Serialize + AutoTraits);

is_enum!(FromGuest {
    Ready { version: u32 },
    Stdout(protocol::Bytes),
    Stderr(protocol::Bytes),
    StdinTaken(u32),
    OutputFile { path: protocol::Bytes, size: u64 },
    FileData(protocol::Bytes),
    Ended(Summary),
    Failed(String),
    Armed,
    Tunnel(u32, Flow),
});
implements!(FromGuest: Clone + Debug + DeserializeOwned + Eq + Frame + Serialize + AutoTraits);

is_enum!(Flow { Open, Data(protocol::Bytes), Taken(u32), End, Forget });
implements!(Flow: Clone + Debug + DeserializeOwned + Eq + Serialize + AutoTraits);

is_struct!(Summary {
    exit: Exit,
    killed_stragglers: bool,
    unsent_files: u32,
    tmp_full: bool,
    output_full: bool,
});
implements!(Summary: Clone + Debug + DeserializeOwned + Eq + Serialize + AutoTraits);

is_enum!(Exit { Status(u8), Signal(u8), ForbiddenSyscall(u32), OutOfMemory });
implements!(Exit: Copy + Debug + DeserializeOwned + Eq + Serialize + AutoTraits);

fn frames_are_read_and_written<F: Frame>(frame: &F) -> (usize, io::Result<()>, io::Result<F>) {
    (F::MAX_LENGTH, frame.write_to(&mut io::sink()), F::read_from(&mut io::empty()))
}

//! Calls WASI functions as a hostile module could, with no module to compile, and checks that the
//! sandbox's promises hold. The `wasi` fuzz target and a property test both use this.

use std::os::unix::net::UnixStream;
use std::sync::Arc;

use ampoule_admission::initrd::Entry;
use ampoule_admission::manifest::Tool;
use ampoule_protocol::{Bytes, Frame, FromHost};

use crate::streams::Streams;
use crate::tree::{Area, Kind, ROOT, Tree};
use crate::wasi::{FUNCTIONS, Process};

const AREA_BYTES: u64 = 16 << 10;
const MEMORY_BYTES: usize = 8 << 10;
/// The paths at the start of the module's memory, so that random calls often name a real file.
const PATHS: [&str; 12] = [
    "tmp",
    "output",
    "input",
    "tmp/a",
    "tmp/b",
    "tmp/a/b",
    "output/a",
    "output/a/b",
    "input/given",
    "data",
    "../input/given",
    "dev/zero",
];
const PATH_SLOT: usize = 16;
/// The buffers for reads and writes, as pairs of an address and a length. They follow the paths in
/// the module's memory.
const BUFFERS: [u32; 8] = [1024, 1, 1024, 100, 1024, 5000, 8000, 193];
const READ_ONLY: [(&str, &[u8]); 2] = [("data", b"the image's"), ("input/given", b"the caller's")];

/// Makes the calls that `script` encodes, and returns the bytes that they left in `/output`.
///
/// # Panics
///
/// If a read-only file changed, or if `/output` grew past its limit.
pub fn replay_wasi_calls(script: &[u8]) -> u64 {
    let mut process = new_process();
    let mut memory = new_memory();
    let mut script = Script { bytes: script.iter(), path_length: None };
    while let Some(&function) = script.bytes.next() {
        let function = FUNCTIONS[usize::from(function) % FUNCTIONS.len()];
        // A module may ignore any error, so the calls go on.
        let _ = function(&mut process, &mut memory, &mut || script.next_argument());
    }

    let tree = &process.tree;
    for (path, expected) in READ_ONLY {
        let found = tree.locate(ROOT, path.as_bytes()).ok().and_then(|location| location.found);
        let Some(Kind::File(contents)) =
            found.and_then(|id| tree.node(id).ok()).map(|node| &node.kind)
        else {
            panic!("{path} is gone");
        };
        let mut bytes = vec![0; contents.length() as usize];
        contents.read(0, &mut bytes);
        assert_eq!(bytes, expected, "{path} changed");
    }
    let outputs = tree.outputs(usize::MAX);
    let output_bytes = outputs
        .iter()
        .filter_map(|(_, contents)| *contents)
        .map(|contents| contents.length())
        .sum();
    assert!(output_bytes <= AREA_BYTES, "/output holds {output_bytes} bytes");
    output_bytes
}

struct Script<'a> {
    bytes: std::slice::Iter<'a, u8>,
    /// The next argument, if the last was a path's address: a path's length always follows it.
    path_length: Option<u64>,
}

impl Script<'_> {
    /// Decodes the next argument. Most bytes stand for a value that a real module would pass, and
    /// some for an extreme one.
    fn next_argument(&mut self) -> u64 {
        if let Some(length) = self.path_length.take() {
            return length;
        }
        match self.next_byte() {
            small @ 0..=127 => small % 16,
            path @ 128..=191 => {
                let index = path as usize % PATHS.len();
                self.path_length = Some(PATHS[index].len() as u64);
                (index * PATH_SLOT) as u64
            }
            buffer @ 192..=207 => (PATHS.len() * PATH_SLOT) as u64 + buffer % 4 * 8,
            208..=223 => 512,
            224..=239 => u64::MAX - self.next_byte(),
            240..=247 => 1 << (self.next_byte() % 64),
            _ => (0..4).fold(0, |value, _| value << 8 | self.next_byte()),
        }
    }

    fn next_byte(&mut self) -> u64 {
        self.bytes.next().copied().unwrap_or_default().into()
    }
}

fn new_memory() -> Vec<u8> {
    let mut memory = Vec::new();
    for path in PATHS {
        memory.extend(format!("{path:PATH_SLOT$}").bytes());
    }
    memory.extend(BUFFERS.iter().flat_map(|word| word.to_le_bytes()));
    memory.resize(MEMORY_BYTES, 0);
    memory
}

fn new_process() -> Process {
    let [(image_path, image_bytes), (_, input_bytes)] = READ_ONLY;
    let file = Entry {
        path: format!("/{image_path}"),
        mode: 0o100_444,
        owner: (0, 0),
        links: 1,
        contents: image_bytes.into(),
    };
    let mut tree = Tree::from_image(vec![file]).expect("the image is one plain file");
    tree.limit_memory(1 << 20);
    tree.limit(Area::Tmp, AREA_BYTES);
    tree.limit(Area::Output, AREA_BYTES);
    let input = tree.add_input_file(b"given").expect("there is room for one input");
    tree.append_input(input, input_bytes).expect("there is room for one input");

    // The host hangs up after sending stdin, so that no call can wait.
    let (mut host, guest) = UnixStream::pair().expect("a socket pair");
    for frame in [FromHost::Stdin(Bytes::from(*b"stdin")), FromHost::StdinEnd] {
        frame.write_to(&mut host).expect("the socket has room");
    }
    let tool = Tool {
        name: "fuzzed".parse().expect("a tool's name"),
        version: "1".parse().expect("a version"),
        revision: 1,
        description: String::new(),
        program: "/fuzzed".into(),
        environment: [("NAME".into(), "value".into())].into(),
        warm_up: None,
        usage: None,
    };
    Process::new(
        &tool,
        vec![Bytes::from(*b"argument")],
        tree,
        Streams::new(guest.into(), Arc::default()),
    )
}

//! The host's side of the protocol, against guests that break it. No VM is involved.

use std::io;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use ampoule_admission::manifest::Limits;
use ampoule_base::{Size, Span};
use ampoule_protocol::{Bytes, Exit, Frame, FromGuest, FromHost, STDIN_WINDOW, Summary};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::inputs::InputTree;
use super::outputs::OutputFolder;
use super::send::CallSetup;
use super::session_end::SessionError;
use super::{Capture, Ending, Limit, Stdio, session};

const ROOM: u64 = 1000;
const SUCCESS: FromGuest = FromGuest::Ended(Summary {
    exit: Exit::Status(0),
    killed_stragglers: false,
    unsent_files: 0,
    tmp_full: false,
    output_full: false,
});

/// The result of a session: its ending and whether it was complete, or the error's message.
type Report = Result<(Ending, bool), String>;

/// Runs the host's side of a call against `guest`, with the time limit `time`.
fn run_session(
    time: &str,
    stdio: Stdio,
    output: Option<&Path>,
    guest: impl FnOnce(UnixStream) + Send,
) -> Report {
    let room = Size::new(ROOM);
    let time: Span = time.parse().unwrap();
    let limits =
        Limits { time, memory: Size::mib(64), input: room, output: room, tmp: room, processes: 1 };
    let setup = CallSetup {
        resume: None,
        folders: Vec::new(),
        clock: None,
        record: Default::default(),
        output_room: None,
        architecture: None,
        inputs: InputTree::collect(&[], &[], &limits, false).unwrap(),
        variables: Vec::new(),
        can_lack_stdin: false,
        gateway: None,
        arguments: Vec::new(),
        send_output_files: output.is_some(),
    };
    let output = output.map(|path| OutputFolder::new(path.into()).unwrap());
    let (host_end, guest_end) = UnixStream::pair().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| guest(guest_end));
        let cancellation = Default::default();
        match session::run(
            &host_end,
            setup,
            output,
            stdio,
            &limits,
            &cancellation,
            &Default::default(),
        ) {
            Ok(end) => Ok((end.ending, end.complete)),
            Err(SessionError::Closed) => Err("closed".into()),
            Err(SessionError::Failed(error)) => Err(error.to_string()),
        }
    })
}

fn null_stdio() -> Stdio {
    Stdio::new(io::empty(), io::sink(), io::sink())
}

fn encode(frames: &[FromGuest]) -> Vec<u8> {
    let mut bytes = Vec::new();
    frames.iter().for_each(|frame| frame.write_to(&mut bytes).unwrap());
    bytes
}

/// Returns a guest that sends `bytes`, and then hangs up.
fn guest_sending(bytes: &[u8]) -> impl FnOnce(UnixStream) + Send {
    move |mut channel| {
        let _ = channel.write_all(bytes).and_then(|()| channel.shutdown(std::net::Shutdown::Write));
        let _ = io::copy(&mut channel, &mut io::sink());
    }
}

fn data(text: &str) -> Bytes {
    Bytes::from(text.as_bytes())
}

fn file(path: &str, size: u64) -> FromGuest {
    FromGuest::OutputFile { path: data(path), size }
}

fn stopped_by(limit: Limit) -> Report {
    Ok((Ending::Limit { limit }, false))
}

#[test]
fn a_stream_that_panics_ends_the_call_with_an_error() {
    struct Broken;
    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            panic!("the caller's own fault")
        }
    }
    let silent_guest = |mut channel| drop(io::copy(&mut channel, &mut io::sink()));
    let report = run_session("1h", Stdio::new(Broken, io::sink(), io::sink()), None, silent_guest);
    assert_eq!(report, Err("a stream of the call panicked".into()));
}

#[test]
fn a_guest_that_says_nothing_or_dribbles_meets_the_deadline() {
    let silent_guest = |mut channel| drop(io::copy(&mut channel, &mut io::sink()));
    assert_eq!(run_session("100ms", null_stdio(), None, silent_guest), stopped_by(Limit::Time));

    let slow_guest = |mut channel: UnixStream| {
        channel.write_all(&60_000u32.to_le_bytes()).unwrap();
        while channel.write_all(&[0]).is_ok() {
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
    };
    assert_eq!(run_session("100ms", null_stdio(), None, slow_guest), stopped_by(Limit::Time));
}

#[test]
fn an_endless_guest_delivers_exactly_the_limit() {
    for frame in [FromGuest::Stdout, FromGuest::Stderr] {
        let output = Capture::default();
        let stdio = Stdio::new(io::empty(), output.clone(), output.clone());
        let endless = |mut channel| while frame(data("0123456")).write_to(&mut channel).is_ok() {};
        assert_eq!(run_session("1m", stdio, None, endless), stopped_by(Limit::Output));
        assert_eq!(output.bytes().len() as u64, ROOM);
    }
}

#[test]
fn a_reader_that_never_reads_cannot_hold_the_call_past_its_deadline() {
    let (_never_read, full) = UnixStream::pair().unwrap();
    full.set_nonblocking(true).unwrap();
    while (&full).write(&[0; 4096]).is_ok() {}
    full.set_nonblocking(false).unwrap();
    let script = encode(&[FromGuest::Stdout(data("stuck")), SUCCESS]);
    assert_eq!(
        run_session(
            "100ms",
            Stdio::new(io::empty(), full, io::sink()),
            None,
            guest_sending(&script)
        ),
        stopped_by(Limit::Time)
    );
}

#[test]
fn a_guest_that_takes_no_stdin_is_sent_only_the_window() {
    let mut received = 0;
    let never_acknowledging = |mut channel| {
        while let Ok(frame) = FromHost::read_from(&mut channel) {
            if let FromHost::Stdin(data) = frame {
                received += data.len();
            }
        }
    };
    let stdio = Stdio::new(io::repeat(0).take(1 << 30), io::sink(), io::sink());
    assert_eq!(run_session("1s", stdio, None, never_acknowledging), stopped_by(Limit::Time));
    assert!((1..=STDIN_WINDOW).contains(&received), "{received}");
}

#[test]
fn each_broken_conversation_fails_for_its_own_reason_and_leaves_no_file() {
    let part = FromGuest::FileData(data("ab"));
    for (script, message) in [
        (vec![0xff; 4], "over the limit"),
        (vec![1, 0, 0, 0, 99], "malformed frame"),
        (encode(&[FromGuest::Stdout(data("cut"))]), "closed"),
        (encode(&[FromGuest::Stdout(data(""))]), "an empty frame"),
        (encode(&[FromGuest::Ready { version: 1 }]), "out of order"),
        (encode(&[FromGuest::StdinTaken(1)]), "out of order"),
        (encode(&[FromGuest::StdinTaken(0)]), "out of order"),
        (encode(std::slice::from_ref(&part)), "out of order"),
        (encode(&[file("a", 1), part.clone()]), "not the size that it announced"),
        (encode(&[file("a", 3), part.clone(), SUCCESS]), "not the size that it announced"),
        (encode(&[file("a", 3), part]), "closed"),
        (
            encode(&[FromGuest::Failed("\x1b[2J\nerror: forged".into())]),
            r"\u{1b}[2J\nerror: forged",
        ),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let error = run_session("1m", null_stdio(), Some(folder.path()), guest_sending(&script))
            .unwrap_err();
        assert!(error.contains(message), "{error}");
        assert_eq!(folder.path().read_dir().unwrap().count(), 0, "{message}");
    }
    let unasked = run_session("1m", null_stdio(), None, guest_sending(&encode(&[file("a", 0)])));
    assert!(unasked.unwrap_err().contains("a file unasked"));
}

#[test]
fn an_output_name_cannot_leave_its_folder() {
    let outer = tempfile::tempdir().unwrap();
    let absolute = outer.path().join("x").display().to_string();
    for name in ["../x", "a/../../x", &absolute, "", ".", "a//b", "a/", "a\0b"] {
        let script = encode(&[file(name, 0), SUCCESS]);
        let error = run_session(
            "1m",
            null_stdio(),
            Some(&outer.path().join("out")),
            guest_sending(&script),
        )
        .unwrap_err();
        assert!(error.contains("it named an output file"), "{error}");
    }
    let deep = encode(&[file(&["a"; 40].join("/"), 0)]);
    assert_eq!(
        run_session("1m", null_stdio(), Some(outer.path()), guest_sending(&deep)),
        stopped_by(Limit::OutputFiles)
    );
    assert_eq!(outer.path().read_dir().unwrap().count(), 0);
}

#[test]
fn folders_count_towards_the_limit_on_files() {
    let folder = tempfile::tempdir().unwrap();
    let files: Vec<_> =
        (0..100).map(|number| file(&format!("{number}/{}", ["a"; 31].join("/")), 0)).collect();
    assert_eq!(
        run_session("1m", null_stdio(), Some(folder.path()), guest_sending(&encode(&files))),
        stopped_by(Limit::OutputFiles)
    );
    assert_eq!(folder.path().read_dir().unwrap().count(), 1024 / 32);
}

/// Counts the bytes in the plain files below `folder`. Anything else there fails the test.
fn bytes_below(folder: &Path) -> u64 {
    let size = |entry: std::fs::DirEntry| match entry.metadata().unwrap() {
        metadata if metadata.is_dir() => bytes_below(&entry.path()),
        metadata => {
            assert!(metadata.is_file() && metadata.permissions().mode() & 0o7111 == 0);
            metadata.len()
        }
    };
    folder.read_dir().into_iter().flatten().flatten().map(size).sum()
}

fn frames() -> impl Strategy<Value = Vec<FromGuest>> {
    let bytes = || prop::collection::vec(any::<u8>(), 0..400).prop_map(Bytes::from);
    let path = || r"(a|b|\.\.|/|\x1b){1,4}";
    let whole_file = (path(), bytes())
        .prop_map(|(path, data)| vec![file(&path, data.len() as u64), FromGuest::FileData(data)]);
    let lone = prop_oneof![
        4 => bytes().prop_map(FromGuest::Stdout),
        1 => bytes().prop_map(FromGuest::Stderr),
        1 => (path(), any::<u64>()).prop_map(|(path, size)| file(&path, size)),
        1 => any::<u32>().prop_map(FromGuest::StdinTaken),
        1 => any::<String>().prop_map(FromGuest::Failed),
        2 => Just(SUCCESS),
    ];
    prop::collection::vec(prop_oneof![whole_file, lone.prop_map(|frame| vec![frame])], 0..8)
        .prop_map(|groups| groups.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(0xa3b0),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_conversation_costs_more_than_the_limit(frames in frames(), damage: Option<(prop::sample::Index, u8)>) {
        let mut script = encode(&frames);
        if let Some((at, byte)) = damage.filter(|_| !script.is_empty()) {
            *at.get_mut(&mut script) = byte;
        }
        let outer = tempfile::tempdir().unwrap();
        let output = Capture::default();
        let stdio = Stdio::new(io::empty(), output.clone(), output.clone());
        let report = run_session("1m", stdio, Some(&outer.path().join("out")), guest_sending(&script));

        prop_assert!(output.bytes().len() as u64 + bytes_below(outer.path()) <= ROOM);
        prop_assert!(outer.path().read_dir().unwrap().all(|entry| entry.unwrap().file_name() == "out"));
        match report {
            Ok((_, complete)) => prop_assert!(!complete || damage.is_some() || frames.contains(&SUCCESS)),
            Err(message) => prop_assert!(message.len() < 4096 && !message.contains('\x1b')),
        }
    }
}

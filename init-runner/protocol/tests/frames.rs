//! Tests how frames are encoded, and which malformed ones are refused.

use std::io::ErrorKind;

use ampoule_protocol::{Bytes, Exit, Frame, FromGuest, FromHost, MAX_CHUNK, Summary};

fn encode(frame: &impl Frame) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame.write_to(&mut bytes).expect("the frame fits");
    bytes
}

/// Released images use these encodings, so they can never change.
#[test]
fn version_1_encodings_are_pinned() {
    assert_eq!(encode(&FromGuest::Ready { version: 1 }), [2, 0, 0, 0, 0, 1]);
    assert_eq!(encode(&FromHost::Stdin(Bytes::from(*b"hi"))), [4, 0, 0, 0, 5, 2, b'h', b'i']);
    let ended = FromGuest::Ended(Summary {
        exit: Exit::ForbiddenSyscall(41),
        killed_stragglers: true,
        unsent_files: 3,
        tmp_full: false,
        output_full: true,
    });
    assert_eq!(encode(&ended), [7, 0, 0, 0, 6, 2, 41, 1, 3, 0, 1]);
}

#[test]
fn version_2_encodings_are_pinned() {
    assert_eq!(encode(&FromGuest::Armed), [1, 0, 0, 0, 8]);
    assert_eq!(encode(&FromHost::Wake), [1, 0, 0, 0, 7]);
    assert_eq!(encode(&FromHost::LimitOutput(5)), [2, 0, 0, 0, 9, 5]);
}

#[test]
fn a_full_chunk_round_trips() {
    let frame = FromGuest::Stdout(Bytes::from(vec![7; MAX_CHUNK]));
    assert_eq!(FromGuest::read_from(&mut &encode(&frame)[..]).unwrap(), frame);
}

#[test]
fn an_oversized_frame_is_refused_from_its_header() {
    let error = FromGuest::read_from(&mut &[0xff; 4][..]).unwrap_err();
    assert!(error.to_string().contains("over the limit"), "{error}");
}

#[test]
fn bytes_after_the_message_are_refused() {
    let error = FromGuest::read_from(&mut &[3, 0, 0, 0, 0, 1, 9][..]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidData);
}

#[test]
fn the_released_type_reads_what_its_successor_writes() {
    let mut frames = Vec::new();
    FromHost::Tunnel(7, ampoule_protocol::Flow::End).write_to(&mut frames).unwrap();
    let read = ampoule_protocol::ToGuest::read_from(&mut &frames[..]).unwrap();
    assert_eq!(read, ampoule_protocol::ToGuest::Tunnel(7, ampoule_protocol::Flow::End));
}

//! Tests how frames are encoded, and which malformed ones are refused.

use std::io::ErrorKind;

use ampoule_protocol::{
    Bytes, Exit, Frame, FrameBuffer, FromGuest, FromHost, MAX_STREAM_CHUNK, OutputStream, Received,
    Summary,
};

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
    let frame = FromGuest::Stdout(Bytes::from(vec![7; MAX_STREAM_CHUNK]));
    assert_eq!(FromGuest::read_from(&mut &encode(&frame)[..]).unwrap(), frame);
}

#[test]
fn a_frame_buffer_reads_and_writes_the_usual_encodings() {
    let mut buffer = FrameBuffer::default();
    for length in [1, 127, 128, 16_384, MAX_STREAM_CHUNK] {
        let data = Vec::from_iter((0..length).map(|index| index as u8));
        let bytes = || Bytes::from(data.clone());
        for (stream, frame) in [
            (OutputStream::Stdout, FromGuest::Stdout(bytes())),
            (OutputStream::Stderr, FromGuest::Stderr(bytes())),
        ] {
            let mut sent = Vec::new();
            assert_eq!(buffer.forward(&mut &data[..], stream, &mut sent).unwrap(), length);
            assert_eq!(sent, encode(&frame));
        }
        let frames =
            [FromHost::Stdin(bytes()), FromHost::FileData(bytes())].map(|one| encode(&one));
        let mut channel = &frames.concat()[..];
        assert_eq!(buffer.receive(&mut channel).unwrap(), Received::Stdin(&data));
        let other = Received::Other(FromHost::FileData(bytes()));
        assert_eq!(buffer.receive(&mut channel).unwrap(), other);
    }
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

//! The guest's way to move stdin, stdout and stderr with no copy and no allocation of its own. Fresh
//! memory costs a page fault for every 4 KiB, and those are slow under gVisor and under emulation.

use std::io::{self, Read, Write};

use crate::{Frame, FromHost, MAX_STREAM_CHUNK, decode, invalid, read_length};

/// The position of [`FromHost::Stdin`] among the variants, which is also its first byte.
const STDIN: u8 = 5;
/// The room that is kept before the data, for a frame's length, its variant and the data's length.
const HEADER_ROOM: usize = 16;

/// One of the tool's outputs. Its value is the position of its frame among [`crate::FromGuest`]'s
/// variants.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum OutputStream {
    /// The tool's stdout.
    Stdout = 1,
    /// The tool's stderr.
    Stderr = 2,
}

/// A frame of the host's.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Received<'a> {
    /// The data of a [`FromHost::Stdin`], which is still in the buffer.
    Stdin(&'a [u8]),
    /// Any other frame.
    Other(FromHost),
}

/// Memory that holds one frame after another, in either direction.
pub struct FrameBuffer(Vec<u8>);

impl Default for FrameBuffer {
    fn default() -> Self {
        // Pages that are never written cost nothing.
        Self(vec![0; FromHost::MAX_LENGTH])
    }
}

impl FrameBuffer {
    /// Reads one frame, as [`Frame::read_from`] does.
    pub fn receive(&mut self, channel: &mut impl Read) -> io::Result<Received<'_>> {
        let body = &mut self.0[..read_length::<FromHost>(channel)?];
        channel.read_exact(body)?;
        match &*body {
            [STDIN, data @ ..] => decode(data).map(Received::Stdin),
            other => decode(other).map(Received::Other),
        }
    }

    /// Sends one read's worth of `source` as a frame, and returns how many bytes that was. At the end
    /// of `source` it sends nothing.
    pub fn forward(
        &mut self,
        source: &mut impl Read,
        stream: OutputStream,
        channel: &mut impl Write,
    ) -> io::Result<usize> {
        let length = source.read(&mut self.0[HEADER_ROOM..][..MAX_STREAM_CHUNK])?;
        if length > 0 {
            let mut header = [0; HEADER_ROOM];
            let used = postcard::to_slice(&(stream as u8, length), &mut header[4..]);
            let used = used.map_err(invalid)?.len();
            header[..4].copy_from_slice(&((used + length) as u32).to_le_bytes());
            let frame = &mut self.0[HEADER_ROOM - 4 - used..HEADER_ROOM + length];
            frame[..4 + used].copy_from_slice(&header[..4 + used]);
            channel.write_all(frame)?;
        }
        Ok(length)
    }

    /// Lends the memory for other data.
    pub fn chunk(&mut self) -> &mut [u8] {
        &mut self.0[..crate::MAX_CHUNK]
    }
}

//! Passes the host's stdin to the tool, and keeps what the pipe has no room for.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};

use ampoule_protocol::{Frame, FromGuest};

/// The bytes that the tool has not taken yet. The host's window bounds them, so the channel can
/// always be read.
#[derive(Default)]
pub struct StdinQueue {
    waiting: VecDeque<u8>,
    has_ended: bool,
}

impl StdinQueue {
    pub fn add(
        &mut self,
        data: &[u8],
        pipe: &mut Option<File>,
        channel: &mut File,
    ) -> io::Result<()> {
        let taken = if self.is_waiting() { 0 } else { write(data, pipe, channel)? };
        self.waiting.extend(&data[taken..]);
        Ok(())
    }

    pub fn flush(&mut self, pipe: &mut Option<File>, channel: &mut File) -> io::Result<()> {
        let taken = write(self.waiting.as_slices().0, pipe, channel)?;
        self.waiting.drain(..taken);
        Ok(())
    }

    pub fn end(&mut self) {
        self.has_ended = true;
    }

    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Returns whether the tool has been given all of its stdin.
    pub fn is_finished(&self) -> bool {
        self.has_ended && !self.is_waiting()
    }
}

/// Writes as much of `data` as the pipe takes, and tells the host how much that was.
fn write(data: &[u8], pipe: &mut Option<File>, channel: &mut File) -> io::Result<usize> {
    match pipe.as_mut().map_or(Ok(0), |pipe| pipe.write(data)) {
        Ok(0) => {}
        Ok(length) => {
            return FromGuest::StdinTaken(length as u32).write_to(channel).map(|()| length);
        }
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
        // The tool closed its stdin. With no more `StdinTaken`, the host stops sending.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => *pipe = None,
        Err(error) => return Err(error),
    }
    Ok(0)
}

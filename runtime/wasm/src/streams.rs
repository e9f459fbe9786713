//! A module's standard streams, and the only places where it can wait. Each wait ends with the
//! call.

use std::collections::VecDeque;
use std::io::Read;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ampoule_protocol::{Bytes, Frame, FromGuest, FromHost, MAX_CHUNK};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use crate::fault::Stop;

pub(crate) struct Streams {
    channel: Arc<UnixStream>,
    is_killed: Arc<AtomicBool>,
    /// The input that has arrived and is not yet read, which is at most one frame's worth.
    stdin: VecDeque<u8>,
    stdin_has_ended: bool,
}

impl Streams {
    pub fn new(channel: Arc<UnixStream>, is_killed: Arc<AtomicBool>) -> Self {
        Self { channel, is_killed, stdin: VecDeque::new(), stdin_has_ended: false }
    }

    /// Fails once the call is over.
    pub fn check(&self) -> Result<(), Stop> {
        if self.is_killed.load(Ordering::SeqCst) { Err(Stop::Abandoned) } else { Ok(()) }
    }

    pub fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Stop> {
        while !self.has_stdin() {
            match FromHost::read_from(&mut &*self.channel) {
                Ok(FromHost::Stdin(data)) => {
                    self.send(FromGuest::StdinTaken(data.len() as u32))?;
                    self.stdin = data.into_vec().into();
                }
                Ok(FromHost::StdinEnd) => self.stdin_has_ended = true,
                _ => return Err(Stop::Abandoned),
            }
        }
        self.stdin.read(buffer).map_err(|_| Stop::Abandoned)
    }

    /// Sends `data` to the host. `frame` says which stream it belongs to.
    pub fn write(&self, frame: fn(Bytes) -> FromGuest, data: &[u8]) -> Result<(), Stop> {
        data.chunks(MAX_CHUNK).try_for_each(|chunk| self.send(frame(Bytes::from(chunk))))
    }

    /// Returns whether a read of stdin would return at once.
    pub fn has_stdin(&self) -> bool {
        !self.stdin.is_empty() || self.stdin_has_ended
    }

    /// Waits for at most `time`. Returns true if stdin was awaited, and came.
    pub fn wait(&self, time: Duration, for_stdin: bool) -> Result<bool, Stop> {
        let wanted = if for_stdin { PollFlags::IN } else { PollFlags::empty() };
        let mut channel = [PollFd::new(&*self.channel, wanted)];
        match poll(&mut channel, Timespec::try_from(time).ok().as_ref()) {
            Ok(0) | Err(Errno::INTR) => Ok(false),
            Ok(_) if channel[0].revents() == PollFlags::IN => Ok(true),
            _ => Err(Stop::Abandoned),
        }
    }

    fn send(&self, frame: FromGuest) -> Result<(), Stop> {
        frame.write_to(&mut &*self.channel).map_err(|_| Stop::Abandoned)
    }
}

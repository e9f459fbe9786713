//! Carries stdio between the channel and the running tool, and answers the system calls that its
//! filter pauses.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use ampoule_protocol::{Exit, FrameBuffer, FromHost, MAX_CHUNK, OutputStream, Received};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::proxy::{self, Proxy};
use crate::stdin_queue::StdinQueue;
use crate::tool::Tool;
use crate::unexpected_frame;

/// How long stdout is left to fill after a small read. A tool that writes a little at a time would
/// otherwise wake this process and the host for each write.
const BATCHING_DELAY: Timespec = Timespec { tv_sec: 0, tv_nsec: 1_000_000 };

/// Why the relay has returned.
pub enum Stop {
    /// The tool has ended, or has made a forbidden call.
    Exited(Exit),
    /// The host has sent `CollectOutput`.
    Collect { send_files: bool },
    /// The tool has written to its handover, or has closed it.
    Replied,
}

/// What the relay attends to, besides the tool's system calls and its exit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Attention {
    Streams,
    Reply,
    StreamsAndReply,
}

#[derive(Clone, Copy)]
enum Event {
    PausedSyscall,
    ChildEnded,
    Stdout,
    Stderr,
    Reply,
    StdinHasRoom,
    HostFrame,
    Proxy(proxy::Event),
}

/// The data that is on its way between the host and the tool.
#[derive(Default)]
pub struct Relay {
    pub proxy: Proxy,
    buffer: FrameBuffer,
    stdin: StdinQueue,
    is_batching: bool,
}

impl Relay {
    /// Relays the tool's streams and connections until there is a reason to stop.
    pub fn run(
        &mut self,
        channel: &mut File,
        tool: &mut Tool,
        attention: Attention,
    ) -> io::Result<Stop> {
        loop {
            let events = self.wait(channel, tool, attention)?;
            self.is_batching = false;
            for event in events {
                if let Some(stop) = self.handle(event, channel, tool)? {
                    return Ok(stop);
                }
            }
            if self.stdin.is_finished() {
                tool.stdin = None;
            }
        }
    }

    /// Forwards what is left in the pipes, once nothing writes to them.
    pub fn drain(&mut self, channel: &mut File, tool: &mut Tool) -> io::Result<()> {
        for (pipe, stream) in
            [(&mut tool.stdout, OutputStream::Stdout), (&mut tool.stderr, OutputStream::Stderr)]
        {
            while pipe.as_ref().map_or(Ok(0), rustix::io::ioctl_fionread)? > 0 {
                self.forward(pipe, stream, channel)?;
            }
        }
        Ok(())
    }

    fn handle(
        &mut self,
        event: Event,
        channel: &mut File,
        tool: &mut Tool,
    ) -> io::Result<Option<Stop>> {
        match event {
            Event::PausedSyscall => return Ok(tool.answer_paused_syscall()?.map(Stop::Exited)),
            Event::ChildEnded => return Ok(tool.reap()?.map(Stop::Exited)),
            Event::Reply => return Ok(Some(Stop::Replied)),
            Event::Stdout => {
                let length = self.forward(&mut tool.stdout, OutputStream::Stdout, channel)?;
                self.is_batching = (1..MAX_CHUNK).contains(&length);
            }
            Event::Stderr => _ = self.forward(&mut tool.stderr, OutputStream::Stderr, channel)?,
            Event::StdinHasRoom => self.stdin.flush(&mut tool.stdin, channel)?,
            Event::Proxy(event) => self.proxy.handle(event, channel, self.buffer.chunk())?,
            Event::HostFrame => match self.buffer.receive(channel)? {
                Received::Stdin(data) => self.stdin.add(data, &mut tool.stdin, channel)?,
                Received::Other(FromHost::StdinEnd) => self.stdin.end(),
                Received::Other(FromHost::Tunnel(number, flow)) => {
                    self.proxy.deliver(number, flow, channel)?
                }
                Received::Other(FromHost::CollectOutput { send_files }) => {
                    return Ok(Some(Stop::Collect { send_files }));
                }
                _ => return Err(unexpected_frame()),
            },
        }
        Ok(None)
    }

    /// Blocks until a descriptor is ready or a batch is due, and returns the events to handle.
    fn wait(&self, channel: &File, tool: &Tool, attention: Attention) -> io::Result<Vec<Event>> {
        fn when(is_wanted: bool, pipe: Option<&File>) -> Option<BorrowedFd<'_>> {
            pipe.filter(|_| is_wanted).map(File::as_fd)
        }
        let streams = attention != Attention::Reply;
        let reply = tool.handover.as_ref().map(|handover| &handover.reply);
        let stdin = when(self.stdin.is_waiting(), tool.stdin.as_ref());
        let sources = [
            (Event::Reply, when(attention != Attention::Streams, reply), PollFlags::IN),
            (Event::PausedSyscall, tool.listener.as_ref().map(AsFd::as_fd), PollFlags::IN),
            (Event::ChildEnded, Some(tool.child_signals.as_fd()), PollFlags::IN),
            (
                Event::Stdout,
                when(streams && !self.is_batching, tool.stdout.as_ref()),
                PollFlags::IN,
            ),
            (Event::Stderr, when(streams, tool.stderr.as_ref()), PollFlags::IN),
            (Event::StdinHasRoom, stdin, PollFlags::OUT),
            (Event::HostFrame, when(streams, Some(channel)), PollFlags::IN),
        ];
        let (events, mut descriptors): (Vec<_>, Vec<_>) = sources
            .into_iter()
            .filter_map(|(event, fd, flags)| Some((event, PollFd::from_borrowed_fd(fd?, flags))))
            .chain(self.proxy.interests().map(|(event, fd, flags)| {
                (Event::Proxy(event), PollFd::from_borrowed_fd(fd, flags))
            }))
            .unzip();
        let timeout = self.is_batching.then_some(&BATCHING_DELAY);
        rustix::io::retry_on_intr(|| poll(&mut descriptors, timeout))?;
        let happened = events.into_iter().zip(&descriptors).filter(|(event, fd)| match event {
            // The listener hangs up as the tool exits, and a read would then block for ever.
            Event::PausedSyscall => fd.revents().contains(PollFlags::IN),
            _ => !fd.revents().is_empty(),
        });
        Ok(happened.map(|(event, _)| event).collect())
    }

    /// Sends one read's worth of `pipe` to the host, or closes the pipe at its end.
    fn forward(
        &mut self,
        pipe: &mut Option<File>,
        stream: OutputStream,
        channel: &mut File,
    ) -> io::Result<usize> {
        let Some(source) = pipe else { return Ok(0) };
        let length = self.buffer.forward(source, stream, channel)?;
        if length == 0 {
            *pipe = None;
        }
        Ok(length)
    }
}

//! Carries stdio between the channel and the running tool, and answers the system calls that its
//! filter pauses.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};

use ampoule_protocol::{Bytes, Exit, Frame, FromGuest, FromHost, MAX_CHUNK};
use rustix::event::{PollFd, PollFlags, poll};

use crate::files::SentFiles;
use crate::proxy::{self, Proxy};
use crate::tool::Tool;
use crate::{sys, unexpected_frame};

#[derive(Clone, Copy)]
enum Event {
    PausedSyscall,
    ChildEnded,
    Stdout,
    Stderr,
    StdinHasRoom,
    HostFrame,
    Proxy(proxy::Event),
}

/// Relays the tool's streams and connections until it has ended or has made a forbidden call.
pub fn until_exit(
    channel: &mut File,
    tool: &mut Tool,
    mut proxy: Proxy,
    sent_files: &mut SentFiles,
) -> io::Result<Exit> {
    let mut buffer = vec![0; MAX_CHUNK];
    // The host's window bounds this queue, so the channel is always read.
    let mut queued_stdin = VecDeque::<u8>::new();
    let mut stdin_ended = false;
    loop {
        for event in wait(channel, tool, &proxy, !queued_stdin.is_empty())? {
            match event {
                Event::PausedSyscall => {
                    if let Some(forbidden) = answer_paused_syscall(tool)? {
                        return Ok(Exit::ForbiddenSyscall(forbidden));
                    }
                }
                Event::ChildEnded => {
                    if let Some(exit) = tool.reap()? {
                        return Ok(exit);
                    }
                }
                Event::Stdout => {
                    forward(&mut tool.stdout, FromGuest::Stdout, channel, &mut buffer)?
                }
                Event::Stderr => {
                    forward(&mut tool.stderr, FromGuest::Stderr, channel, &mut buffer)?
                }
                Event::StdinHasRoom => write_stdin(&mut tool.stdin, &mut queued_stdin, channel)?,
                Event::Proxy(event) => proxy.handle(event, channel, &mut buffer)?,
                Event::HostFrame => match FromHost::read_from(channel)? {
                    FromHost::Stdin(data) => queued_stdin.extend(data.as_slice()),
                    FromHost::StdinEnd => stdin_ended = true,
                    FromHost::Tunnel(number, flow) => proxy.deliver(number, flow, channel)?,
                    FromHost::CollectOutput { send_files } => {
                        sent_files.send_changed(channel, send_files)?;
                        FromGuest::Armed.write_to(channel)?;
                    }
                    _ => return Err(unexpected_frame()),
                },
            }
        }
        if stdin_ended && queued_stdin.is_empty() {
            tool.stdin = None;
        }
    }
}

/// Forwards what is left in the pipes once nothing can write to them.
pub fn drain(channel: &mut File, tool: &mut Tool) -> io::Result<()> {
    let mut buffer = vec![0; MAX_CHUNK];
    while tool.stdout.is_some() || tool.stderr.is_some() {
        forward(&mut tool.stdout, FromGuest::Stdout, channel, &mut buffer)?;
        forward(&mut tool.stderr, FromGuest::Stderr, channel, &mut buffer)?;
    }
    Ok(())
}

/// Blocks until a descriptor is ready, and returns the events that are due.
fn wait(
    channel: &File,
    tool: &Tool,
    proxy: &Proxy,
    stdin_is_queued: bool,
) -> io::Result<Vec<Event>> {
    fn if_open(pipe: &Option<File>) -> Option<BorrowedFd<'_>> {
        pipe.as_ref().map(File::as_fd)
    }
    let sources = [
        (Event::PausedSyscall, tool.listener.as_ref().map(AsFd::as_fd), PollFlags::IN),
        (Event::ChildEnded, Some(tool.child_signals.as_fd()), PollFlags::IN),
        (Event::Stdout, if_open(&tool.stdout), PollFlags::IN),
        (Event::Stderr, if_open(&tool.stderr), PollFlags::IN),
        (Event::StdinHasRoom, if_open(&tool.stdin).filter(|_| stdin_is_queued), PollFlags::OUT),
        (Event::HostFrame, Some(channel.as_fd()), PollFlags::IN),
    ];
    let (events, mut descriptors): (Vec<_>, Vec<_>) =
        sources
            .into_iter()
            .filter_map(|(event, fd, flags)| Some((event, PollFd::from_borrowed_fd(fd?, flags))))
            .chain(proxy.interests().map(|(event, fd, flags)| {
                (Event::Proxy(event), PollFd::from_borrowed_fd(fd, flags))
            }))
            .unzip();
    rustix::io::retry_on_intr(|| poll(&mut descriptors, None))?;
    let happened = events.into_iter().zip(&descriptors).filter(|(event, fd)| match event {
        // The listener hangs up as the tool exits, and a read would then block for ever.
        Event::PausedSyscall => fd.revents().contains(PollFlags::IN),
        _ => !fd.revents().is_empty(),
    });
    Ok(happened.map(|(event, _)| event).collect())
}

/// Lets a paused system call proceed, or returns its number if it is forbidden. The thread that
/// made it then stays paused until it is killed.
fn answer_paused_syscall(tool: &mut Tool) -> io::Result<Option<u32>> {
    let Some(listener) = &tool.listener else { return Ok(None) };
    match sys::receive_paused_syscall(listener)? {
        Some(call) if tool.syscall_policy.allows(call.number) => {
            if let Some(file) = tool.next_stdin.take() {
                call.replace_stdin(listener, &file)?;
            }
            call.proceed(listener).map(|()| None)
        }
        paused => Ok(paused.map(|call| call.number)),
    }
}

/// Sends one read's worth of `pipe` to the host, or closes the pipe at its end.
fn forward(
    pipe: &mut Option<File>,
    frame: fn(Bytes) -> FromGuest,
    channel: &mut File,
    buffer: &mut [u8],
) -> io::Result<()> {
    match pipe.as_mut().map_or(Ok(0), |pipe| pipe.read(buffer))? {
        0 => *pipe = None,
        length => frame(Bytes::from(&buffer[..length])).write_to(channel)?,
    }
    Ok(())
}

/// Writes as much of `queue` as the pipe takes, and tells the host how much that was.
fn write_stdin(
    pipe: &mut Option<File>,
    queue: &mut VecDeque<u8>,
    channel: &mut File,
) -> io::Result<()> {
    let Some(open_pipe) = pipe else { return Ok(()) };
    match open_pipe.write(queue.as_slices().0) {
        Ok(length) => {
            queue.drain(..length);
            FromGuest::StdinTaken(length as u32).write_to(channel)?;
        }
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
        // The tool closed its stdin. With no more `StdinTaken`, the host stops sending.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => *pipe = None,
        Err(error) => return Err(error),
    }
    Ok(())
}

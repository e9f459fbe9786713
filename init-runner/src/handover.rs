//! The two pipes by which a tool that has been started early gets its call.

use std::fs::File;
use std::io::{self, Read, Write};

use ampoule_protocol::{Bytes, Exit};
use rustix::fs::{OFlags, fcntl_setfl};

use crate::pipe;
use crate::relay::Stop;

/// What a prepared tool has done with the call that it was offered.
#[derive(Debug, PartialEq, Eq)]
pub enum Answer {
    /// It is making the call.
    Taken,
    /// It has not touched the call, which can start afresh.
    Declined,
    /// The call is over, and must not be made again.
    Ended(Exit),
}

/// This process's ends of the pipes.
pub struct Handover {
    call: Option<File>,
    pub reply: File,
}

impl Handover {
    /// Returns the handover, and the tool's ends of its call and its reply.
    pub fn new() -> io::Result<(Self, [File; 2])> {
        let (tools_call, call) = pipe::for_tool()?;
        let (reply, tools_reply) = pipe::for_tool()?;
        fcntl_setfl(&call, OFlags::NONBLOCK)?;
        fcntl_setfl(&reply, OFlags::NONBLOCK)?;
        Ok((Self { call: Some(call), reply }, [tools_call, tools_reply]))
    }

    /// Describes the call to the tool, and returns whether the whole description was written.
    pub fn offer(&mut self, has_stdin: bool, variables: &[Bytes], arguments: &[Bytes]) -> bool {
        let mut message = Vec::from(if has_stdin { "pipe\0" } else { "null\0" });
        for field in variables.iter().chain([&Bytes::new()]).chain(arguments) {
            message.extend(field.iter().chain(&[0]));
        }
        self.call.take().is_some_and(|mut pipe| pipe.write_all(&message).is_ok())
    }

    /// Returns the tool's answer to an offer, once the relay has stopped waiting for it.
    pub fn answer_after(&mut self, stop: Stop) -> Answer {
        match stop {
            Stop::Exited(exit @ Exit::ForbiddenSyscall(_)) => Answer::Ended(exit),
            // A quick tool can reply, make its call and end before the reply is seen.
            Stop::Exited(exit) if self.is_yes() => Answer::Ended(exit),
            Stop::Replied if self.is_yes() => Answer::Taken,
            _ => Answer::Declined,
        }
    }

    /// Reads the reply without waiting. Any byte is a yes.
    pub fn is_yes(&mut self) -> bool {
        self.reply.read(&mut [0]).is_ok_and(|length| length == 1)
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::OwnedFd;

    use super::*;

    fn answer(reply: &[u8], stop: Stop) -> Answer {
        let (ours, mut tools) = io::pipe().unwrap();
        tools.write_all(reply).unwrap();
        drop(tools);
        Handover { call: None, reply: OwnedFd::from(ours).into() }.answer_after(stop)
    }

    #[test]
    fn a_call_is_taken_if_the_tool_replied_even_when_its_exit_is_seen_first() {
        let exit = Exit::Status(0);
        assert_eq!(answer(b"y", Stop::Replied), Answer::Taken);
        assert_eq!(answer(b"y", Stop::Exited(exit)), Answer::Ended(exit));
        assert_eq!(answer(b"", Stop::Replied), Answer::Declined);
        assert_eq!(answer(b"", Stop::Exited(exit)), Answer::Declined);
    }
}

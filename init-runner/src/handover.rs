//! The two pipes by which a tool that has been started early gets its call.

use std::fs::File;
use std::io::{self, Read, Write};

use ampoule_protocol::Bytes;
use rustix::fs::{OFlags, fcntl_setfl};

use crate::pipe;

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

    /// Reads the reply without waiting. Any byte is a yes.
    pub fn is_yes(&mut self) -> bool {
        self.reply.read(&mut [0]).is_ok_and(|length| length == 1)
    }
}

//! The few QMP commands that save a machine and load one. The socket closes before a call starts.

use std::io;
use std::io::{BufRead, BufReader, IoSlice, Read, Take, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use ampoule_base::text::excerpt;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use serde_json::{Value, json};

use crate::backend::deadline::{BootDeadline, DeadlineStream};
use crate::error::SnapshotError;
use crate::{RunError, limits};

/// A client for QEMU's monitor, which speaks QMP.
pub(super) struct Monitor<'a> {
    deadline: &'a BootDeadline<'a>,
    replies: BufReader<Take<DeadlineStream<'a>>>,
}

impl<'a> Monitor<'a> {
    pub fn new(socket: &'a UnixStream, deadline: &'a BootDeadline<'a>) -> Self {
        let replies = BufReader::new(deadline.wrap(socket).take(limits::CONTROL_REPLIES.bytes()));
        Self { deadline, replies }
    }

    /// Stops the machine, and returns everything but its memory.
    pub fn save(mut self) -> io::Result<Vec<u8>> {
        let stream = self.migrate("migrate")?;
        let mut state = Vec::new();
        self.deadline.wrap(&stream).take(limits::DEVICE_STATE.bytes()).read_to_end(&mut state)?;
        drop(stream);
        self.deadline.retry(|| {
            let progress = self.execute("query-migrate", json!({}), None)?;
            match progress["status"].as_str() {
                Some("completed") => Ok(Some(())),
                Some("failed") => Err(refusal("migrate", &progress["error-desc"])),
                _ => Ok(None),
            }
        })?;
        Ok(state)
    }

    /// Loads the device state that [`Self::save`] returned. The machine runs as soon as it has all
    /// of it.
    pub fn load(mut self, state: &[u8]) -> io::Result<()> {
        let stream = self.migrate("migrate-incoming")?;
        self.deadline.wrap(&stream).write_all(state)
    }

    /// Starts a migration with `command`, and returns the stream that carries the device state.
    fn migrate(&mut self, command: &str) -> io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        let leave_memory_out =
            json!({ "capabilities": [{ "capability": "x-ignore-shared", "state": true }] });
        self.execute("qmp_capabilities", json!({}), None)?;
        self.execute("migrate-set-capabilities", leave_memory_out, None)?;
        self.execute("getfd", json!({ "fdname": "state" }), Some(theirs))?;
        self.execute(command, json!({ "uri": "fd:state" }), None)?;
        Ok(ours)
    }

    fn execute(
        &mut self,
        command: &str,
        arguments: Value,
        descriptor: Option<UnixStream>,
    ) -> io::Result<Value> {
        let request = json!({ "execute": command, "arguments": arguments }).to_string();
        let descriptors = Vec::from_iter(descriptor.as_ref().map(AsFd::as_fd));
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut ancillary = SendAncillaryBuffer::new(&mut space);
        if descriptor.is_some() {
            ancillary.push(SendAncillaryMessage::ScmRights(&descriptors));
        }
        // All of a conversation's requests fit in the socket's buffer, so this never waits.
        let socket = self.replies.get_ref().get_ref().stream;
        sendmsg(socket, &[IoSlice::new(request.as_bytes())], &mut ancillary, SendFlags::NOSIGNAL)?;

        // The greeting and events come between the answers.
        for line in self.replies.by_ref().lines() {
            let mut reply: Value = serde_json::from_str(&line?)?;
            if let Some(error) = reply.get("error") {
                return Err(refusal(command, &error["desc"]));
            }
            if let Some(answer) = reply.get_mut("return") {
                return Ok(answer.take());
            }
        }
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}

fn refusal(command: &str, cause: &Value) -> io::Error {
    let reason = excerpt(cause.as_str().unwrap_or("no reason given"));
    let refusal = SnapshotError::Refused { vmm: "QEMU", request: format!("`{command}`"), reason };
    io::Error::other(RunError::from(refusal))
}

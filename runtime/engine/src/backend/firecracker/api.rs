//! The few requests that save a machine and load one. The socket is in the jail's own `/run`.

use std::io;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use ampoule_base::text::excerpt;
use serde_json::Value;

use crate::backend::deadline::BootDeadline;
use crate::error::SnapshotError;
use crate::{RunError, limits};

pub(super) const SOCKET: &str = "/run/api";

/// A client for Firecracker's HTTP API.
pub(super) struct Api<'a> {
    socket: UnixStream,
    deadline: &'a BootDeadline<'a>,
}

impl<'a> Api<'a> {
    pub fn connect(deadline: &'a BootDeadline<'a>) -> io::Result<Self> {
        Ok(Self {
            socket: deadline.retry(|| Ok(deadline.vmm.process.connect(SOCKET).ok()))?,
            deadline,
        })
    }

    /// Sends one request, and fails unless Firecracker answers with success.
    pub fn send(&self, method: &str, path: &str, body: &Value) -> io::Result<()> {
        let mut socket = self.deadline.wrap(&self.socket);
        let body = body.to_string();
        let head = format!("{method} {path} HTTP/1.1\r\nContent-Length: {}\r\n\r\n", body.len());
        socket.write_all((head + &body).as_bytes())?;

        let mut socket = socket.take(limits::CONTROL_REPLIES.bytes());
        let mut reply = Vec::new();
        let mut buffer = [0; 4096];
        while let length @ 1.. = socket.read(&mut buffer)? {
            reply.extend(&buffer[..length]);
            let mut headers = [httparse::EMPTY_HEADER; 16];
            let mut response = httparse::Response::new(&mut headers);
            match (response.parse(&reply).map_err(io::Error::other)?, response.code) {
                (httparse::Status::Partial, _) => {}
                (_, Some(200..300)) => return Ok(()),
                (httparse::Status::Complete(head), _) => {
                    let reason = excerpt(&reply[head..]);
                    let refusal =
                        SnapshotError::Refused { vmm: "Firecracker", request: path.into(), reason };
                    return Err(io::Error::other(RunError::from(refusal)));
                }
            }
        }
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}

//! The few requests that save a machine and load one. The socket is in the jail's own `/run`.

use std::io;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use ampoule_base::text::excerpt;
use serde_json::Value;

use crate::backend::watch::Watch;
use crate::error::SnapshotError;
use crate::{RunError, limits};

pub(super) const SOCKET: &str = "/run/api";

pub(super) struct Api<'a> {
    socket: UnixStream,
    watch: &'a Watch<'a>,
}

impl<'a> Api<'a> {
    pub fn connect(watch: &'a Watch<'a>) -> io::Result<Self> {
        Ok(Self { socket: watch.retry(|| Ok(watch.vmm.process.connect(SOCKET).ok()))?, watch })
    }

    pub fn send(&self, method: &str, path: &str, body: &Value) -> io::Result<()> {
        let (mut socket, body) = (self.watch.over(&self.socket), body.to_string());
        let head = format!("{method} {path} HTTP/1.1\r\nContent-Length: {}\r\n\r\n", body.len());
        socket.write_all((head + &body).as_bytes())?;

        let (mut socket, mut reply) = (socket.take(limits::CONTROL_REPLIES.bytes()), Vec::new());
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

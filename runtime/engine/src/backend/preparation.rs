//! Starts a tool before its call, as its manifest says, and waits until it is ready.
//!
//! Nothing here has a caller's data or a secret to send. What the tool prints is hostile, and reaches
//! no call.

use std::io::{self, Read, Write};
use std::time::{Duration, SystemTime};

use ampoule_admission::VerifiedImage;
use ampoule_admission::manifest::{Preparation, Reseed, Syscall};
use ampoule_gateway::Authority;
use ampoule_protocol::{Bytes, Exit, Frame, FromGuest, FromHost};
use serde_json::Value;

use super::handshake::start_frame;
use super::prepared_tool::{Prepared, PreparedTool};
use super::traits::BootRequest;
use crate::error::{PreparationError, PreparationFault, ProtocolError};
use crate::mcp::{Answer, Conversation, Link, Peer, Stop};
use crate::{RunError, ServerFault, limits};

/// The variable that tells a program that many calls will start from copies of it.
const SHARED_VARIABLE: &str = "AMPOULE_SHARED=1";
/// How far in the past the clock is during a shared preparation. OpenSSL has no portable way to be told
/// that it has been copied, but it reseeds every generator that is over an hour old before using it.
const SHARED_CLOCK_LAG: Duration = Duration::from_secs(2 * 3600);

/// Returns whether calls on `image` may all start from one prepared snapshot. A tool with a network
/// may not, since it trusts an authority that lasts for one call.
pub(crate) fn is_shareable(image: &VerifiedImage) -> bool {
    let manifest = image.manifest();
    image.may_share_preparation()
        && manifest.preparation.as_ref().is_some_and(|preparation| preparation.reseed.is_some())
        && manifest.capabilities.egress.is_empty()
}

/// Has the armed guest on `channel` prepare its tool. The guest is armed again afterwards.
pub(super) fn prepare(
    channel: impl Read + Write,
    request: &BootRequest<'_>,
    preparation: &Preparation,
    kind: Prepared,
    stderr: &mut Vec<u8>,
) -> io::Result<PreparedTool> {
    let has_network = !request.image.manifest().capabilities.egress.is_empty();
    let authority = has_network.then(Authority::new).transpose();
    let authority = authority.map_err(|error| io::Error::other(RunError::from(error)))?;
    let mut guest =
        Preparing { channel, request, stdout: Vec::new(), stderr, printed: 0, failure: None };
    guest.start(preparation, kind, authority.as_ref())?;

    let mut peer = Peer::default();
    if request.image.manifest().mcp.is_some() {
        match Conversation::new(&mut guest, &mut peer, request.image, None).greet() {
            Err(Stop::Fault(fault)) => {
                return Err(failed(PreparationFault::Server(fault.to_string())));
            }
            _ => guest.failure.take().map_or(Ok(()), Err)?,
        }
        // A snapshot does not record how its server was greeted.
        if kind == Prepared::Shared && !peer.had_handshake() {
            return Err(failed(PreparationFault::Server(ServerFault::Handshake.to_string())));
        }
        FromHost::CollectOutput { send_files: false }.write_to(&mut guest.channel)?;
    }
    while !guest.receive()? {}
    if request.image.manifest().mcp.is_some() && awaits_client(&guest.stdout) {
        return Err(failed(PreparationFault::Unanswered));
    }
    Ok(PreparedTool { kind, authority, peer, has_printed: guest.printed > 0 })
}

/// The channel to a guest whose tool is preparing.
struct Preparing<'a, C> {
    channel: C,
    request: &'a BootRequest<'a>,
    /// What an MCP server has written, and is yet to be parsed.
    stdout: Vec<u8>,
    stderr: &'a mut Vec<u8>,
    printed: usize,
    /// Why the link to an MCP server has ended.
    failure: Option<io::Error>,
}

impl<C: Read + Write> Preparing<'_, C> {
    fn start(
        &mut self,
        preparation: &Preparation,
        kind: Prepared,
        authority: Option<&Authority>,
    ) -> io::Result<()> {
        let manifest = self.request.image.manifest();
        let is_server = manifest.mcp.is_some();
        let is_shared = kind == Prepared::Shared;
        // A server's call comes on stdin, so it is told of that only in order to reseed.
        let has_handover = !is_server || (is_shared && preparation.reseed == Some(Reseed::OnCall));
        let arguments = match is_server {
            true => manifest.start.arguments(Vec::new()),
            false => [&manifest.start.args[..], &preparation.args].concat(),
        };
        let variables =
            preparation.environment.iter().map(|(name, value)| format!("{name}={value}"));
        let variables = variables.chain(is_shared.then(|| SHARED_VARIABLE.into()));
        let now = SystemTime::now() - if is_shared { SHARED_CLOCK_LAG } else { Duration::ZERO };
        let frames = [
            Some(FromHost::Prepare { has_handover, is_server }),
            authority.map(|authority| FromHost::Gateway(authority.pem())),
            has_handover.then(|| FromHost::Variables(variables.map(Bytes::from).collect())),
            Some(start_frame(arguments.into_iter().map(Bytes::from).collect(), now, false)?),
        ];
        frames.iter().flatten().try_for_each(|frame| frame.write_to(&mut self.channel))
    }

    /// Reads one frame, and returns whether it says that the tool is ready.
    fn receive(&mut self) -> io::Result<bool> {
        let (data, kept) = match FromGuest::read_from(&mut self.channel)? {
            FromGuest::Armed => return Ok(true),
            FromGuest::StdinTaken(_) => return Ok(false),
            FromGuest::Stdout(data) => (data, &mut self.stdout),
            FromGuest::Stderr(data) => (data, &mut *self.stderr),
            FromGuest::Tunnel(..) => return Err(failed(PreparationFault::Network)),
            FromGuest::Ended(summary) => return Err(failed(self.fault_for(summary.exit))),
            FromGuest::Failed(message) => {
                return Err(io::Error::other(RunError::Guest { message }));
            }
            _ => return Err(out_of_order()),
        };
        self.printed += data.len();
        if self.printed as u64 > limits::PREPARATION_OUTPUT.bytes() {
            return Err(failed(PreparationFault::Output(limits::PREPARATION_OUTPUT)));
        }
        kept.extend_from_slice(&data);
        Ok(false)
    }

    fn fault_for(&self, exit: Exit) -> PreparationFault {
        PreparationFault::Ended(match exit {
            Exit::Status(status) => format!("exited with status {status}"),
            Exit::Signal(signal) => format!("was killed by signal {signal}"),
            Exit::OutOfMemory => "ran out of memory".into(),
            Exit::ForbiddenSyscall(number) => {
                let call = Syscall::from_number(self.request.architecture, number);
                let name = call.map_or_else(|| format!("number {number}"), |call| call.to_string());
                return PreparationFault::ForbiddenSyscall(name);
            }
        })
    }

    fn read_line(&mut self) -> io::Result<Vec<u8>> {
        let mut searched = 0;
        loop {
            if let Some(end) = self.stdout[searched..].iter().position(|&byte| byte == b'\n') {
                return Ok(self.stdout.drain(..=searched + end).collect());
            }
            searched = self.stdout.len();
            if self.receive()? {
                return Err(out_of_order());
            }
        }
    }
}

impl<C: Read + Write> Link for Preparing<'_, C> {
    fn send(&mut self, message: &Value) {
        let sent = FromHost::Stdin(Bytes::from(format!("{message}\n"))).write_to(&mut self.channel);
        self.failure = self.failure.take().or(sent.err());
    }

    fn next_line(&mut self) -> Result<Vec<u8>, Stop> {
        let line = self.failure.take().map_or_else(|| self.read_line(), Err);
        line.map_err(|error| {
            self.failure = Some(error);
            Stop::Link
        })
    }

    fn wait_for(&mut self, _: &std::sync::mpsc::Receiver<Answer>) -> Result<Option<Answer>, Stop> {
        Ok(None)
    }
}

/// Returns whether what a server wrote after its greeting has a request in it, or half a message.
fn awaits_client(stdout: &[u8]) -> bool {
    let is_notification = |line: &[u8]| {
        line.ends_with(b"\n")
            && serde_json::from_slice(line).is_ok_and(|message: Value| message["id"].is_null())
    };
    !stdout
        .split_inclusive(|&byte| byte == b'\n')
        .all(|line| line.trim_ascii().is_empty() || is_notification(line))
}

fn failed(fault: PreparationFault) -> io::Error {
    io::Error::other(RunError::from(PreparationError { fault, stderr: Vec::new() }))
}

fn out_of_order() -> io::Error {
    io::Error::other(RunError::from(ProtocolError::Violation {
        what: "it sent a frame out of order",
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_notifications_may_be_dropped_after_the_greeting() {
        let log = "{\"method\": \"notifications/message\"}\n";
        let ping = "{\"method\": \"ping\", \"id\": 1}\n";
        let awaits = ["", log, ping, log.trim_end()].map(|text| awaits_client(text.as_bytes()));
        assert_eq!(awaits, [false, false, true, true]);
    }
}

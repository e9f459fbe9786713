//! What host and guest say before any caller's data is involved.

use std::io;
use std::io::{Read, Write};
use std::time::SystemTime;

use ampoule_admission::manifest::WarmUp;
use ampoule_protocol::{Bytes, Confinement, Frame, FromGuest, Start, ToGuest};

use super::traits::BootRequest;
use crate::error::{BootError, ProtocolError};
use crate::{RunError, limits};

/// Returns the name under which the guest finds the call's share at `index`.
pub(crate) fn share_tag(index: usize) -> String {
    format!("share{index}")
}

/// Makes the frame that starts the tool, with the current time and fresh entropy.
pub(crate) fn start_frame(arguments: Vec<Bytes>, send_output_files: bool) -> io::Result<ToGuest> {
    let unix_time_nanos = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
    let entropy = ampoule_base::random_bytes()?;
    Ok(ToGuest::Start(Start { arguments, unix_time_nanos, entropy, send_output_files }))
}

/// Arms a guest that has just booted: sends its confinement, so that it lacks only a request.
pub(super) fn arm(mut channel: impl Read + Write, request: &BootRequest<'_>) -> io::Result<()> {
    let manifest = request.image.manifest();
    expect(&mut channel, &FromGuest::Ready { version: manifest.protocol })?;
    let tool = &manifest.tool;
    let capabilities = &manifest.capabilities;
    let environment = tool.environment.iter().map(|(name, value)| format!("{name}={value}"));
    let has_network = !capabilities.egress.is_empty();
    ToGuest::Configure(Confinement {
        program: tool.program.clone(),
        environment: environment
            .chain(ampoule_gateway::environment().filter(|_| has_network))
            .collect(),
        syscalls: capabilities.syscall_numbers(request.architecture).map_err(io::Error::other)?,
        max_processes: capabilities.limits.processes,
        tmp_bytes: capabilities.limits.tmp.bytes(),
        output_bytes: limits::output_room(capabilities.limits.output),
    })
    .write_to(&mut channel)?;
    if manifest.protocol == 1 { Ok(()) } else { expect(&mut channel, &FromGuest::Armed) }
}

/// Proves that a restored guest runs, before any of the caller's stdin is spent on it.
pub(super) fn wake(mut channel: impl Read + Write) -> io::Result<()> {
    ToGuest::Wake.write_to(&mut channel)?;
    expect(&mut channel, &FromGuest::Armed)
}

/// Makes the warm-up call and discards its output. The guest is then armed again.
pub(super) fn warm_up(mut channel: impl Read + Write, call: &WarmUp) -> io::Result<()> {
    let arguments = call.args.iter().map(|text| Bytes::from(text.as_bytes())).collect();
    // A manifest is too small to hold more than one chunk.
    let stdin = ToGuest::Stdin(Bytes::from(call.stdin.as_bytes()));
    let mut frames = Vec::new();
    for frame in [ToGuest::Rehearse, start_frame(arguments, false)?, stdin, ToGuest::StdinEnd] {
        frame.write_to(&mut frames)?;
    }
    channel.write_all(&frames)?;
    loop {
        match FromGuest::read_from(&mut channel)? {
            FromGuest::Stdout(_) | FromGuest::Stderr(_) | FromGuest::StdinTaken(_) => {}
            FromGuest::Ended(_) => return expect(&mut channel, &FromGuest::Armed),
            other => return Err(unexpected(other)),
        }
    }
}

/// Reads one frame, and fails unless it is `wanted`.
fn expect(channel: &mut impl Read, wanted: &FromGuest) -> io::Result<()> {
    match FromGuest::read_from(channel)? {
        frame if frame == *wanted => Ok(()),
        other => Err(unexpected(other)),
    }
}

fn unexpected(frame: FromGuest) -> io::Error {
    io::Error::other(match frame {
        FromGuest::Failed(message) => RunError::from(BootError::Guest { message }),
        _ => ProtocolError::Violation { what: "it did not start by saying it was ready" }.into(),
    })
}

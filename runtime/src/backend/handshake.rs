//! What host and guest say before any caller's data is involved.

use std::io::{self, Read, Write};
use std::time::SystemTime;

use ampoule_attestations::manifest::WarmUp;
use ampoule_attestations::text::excerpt;
use ampoule_attestations::{Manifest, Size};
use ampoule_protocol::{Bytes, Confinement, Frame, FromGuest, Start, ToGuest};

use crate::{RunError, gateway, limits};

/// A tmpfs stores whole pages.
const PAGE: u64 = 4096;

/// The host counts exact bytes; the guest only needs room for what it would accept.
pub(crate) fn output_room(limit: Size) -> u64 {
    limit.bytes() + PAGE * limits::OUTPUT_FILES as u64
}

/// With the time and entropy of this moment.
pub(crate) fn start_frame(arguments: Vec<Bytes>, send_output_files: bool) -> io::Result<ToGuest> {
    let unix_time_nanos = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
    let entropy = crate::entropy()?;
    Ok(ToGuest::Start(Start { arguments, unix_time_nanos, entropy, send_output_files }))
}

/// Takes a guest from its boot to the point where it lacks only a request.
pub(super) fn arm(mut channel: impl Read + Write, manifest: &Manifest) -> io::Result<()> {
    expect(&mut channel, &FromGuest::Ready { version: manifest.protocol })?;
    let (tool, capabilities) = (&manifest.tool, &manifest.capabilities);
    let environment = tool.environment.iter().map(|(name, value)| format!("{name}={value}"));
    let has_network = !capabilities.egress.is_empty();
    ToGuest::Configure(Confinement {
        program: tool.program.clone(),
        environment: environment.chain(gateway::environment().filter(|_| has_network)).collect(),
        syscalls: capabilities.syscalls.iter().map(|call| call.number()).collect(),
        max_processes: capabilities.limits.processes,
        tmp_bytes: capabilities.limits.tmp.bytes(),
        output_bytes: output_room(capabilities.limits.output),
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
pub(super) fn rehearse(mut channel: impl Read + Write, call: &WarmUp) -> io::Result<()> {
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
            other => return Err(out_of_turn(other)),
        }
    }
}

fn expect(channel: &mut impl Read, wanted: &FromGuest) -> io::Result<()> {
    match FromGuest::read_from(channel)? {
        frame if frame == *wanted => Ok(()),
        other => Err(out_of_turn(other)),
    }
}

fn out_of_turn(frame: FromGuest) -> io::Error {
    io::Error::other(match frame {
        FromGuest::Failed(cause) => RunError::Boot(excerpt(cause)),
        _ => RunError::Protocol("it did not start by saying it was ready".into()),
    })
}

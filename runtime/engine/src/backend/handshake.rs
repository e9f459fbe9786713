//! What host and guest say before any caller's data is involved.

use std::io;
use std::io::{Read, Write};
use std::time::SystemTime;

use ampoule_admission::manifest::{Grant, Manifest, Translation, WarmUp};
use ampoule_protocol::{
    Bytes, Confinement, Frame, FromGuest, FromHost, NarrowedSyscall, Provisions, Start,
};

use super::traits::BootRequest;
use crate::error::{BootError, ProtocolError};
use crate::{RunError, limits};

/// Returns the name under which the guest finds the call's share at `index`.
pub(crate) fn share_tag(index: usize) -> String {
    format!("share{index}")
}

/// Makes the frame that starts the tool, with the time `now` and fresh entropy.
pub(crate) fn start_frame(
    arguments: Vec<Bytes>,
    now: SystemTime,
    send_output_files: bool,
) -> io::Result<FromHost> {
    let unix_time_nanos =
        now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
    let entropy = ampoule_base::random_bytes()?;
    Ok(FromHost::Start(Start { arguments, unix_time_nanos, entropy, send_output_files }))
}

/// Arms a guest that has just booted: sends its confinement, so that it lacks only a request.
pub(super) fn arm(mut channel: impl Read + Write, request: &BootRequest<'_>) -> io::Result<()> {
    let manifest = request.image.manifest();
    expect(&mut channel, &FromGuest::Ready { version: manifest.protocol })?;
    let tool = &manifest.tool;
    let capabilities = &manifest.capabilities;
    let environment = tool.environment.iter().map(|(name, value)| format!("{name}={value}"));
    let has_network = !capabilities.egress.is_empty();
    FromHost::Configure(Confinement {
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
    if manifest.protocol >= 4 {
        FromHost::Provide(provisions(request)?).write_to(&mut channel)?;
    }
    if manifest.protocol == 1 { Ok(()) } else { expect(&mut channel, &FromGuest::Armed) }
}

fn provisions(request: &BootRequest<'_>) -> io::Result<Provisions> {
    let manifest = request.image.manifest();
    let capabilities = &manifest.capabilities;
    let has = |grant| capabilities.grants.contains(&grant);
    let mut provisions = Provisions::default();
    provisions.program_name = program_name(manifest).into();
    provisions.workdir = manifest.start.workdir.clone();
    provisions.unavailable_syscalls =
        capabilities.unavailable_syscall_numbers(request.architecture).map_err(io::Error::other)?;
    provisions.narrowed_syscalls =
        capabilities.syscall_translations(request.architecture).iter().map(narrowed).collect();
    provisions.ip_sockets = !capabilities.egress.is_empty();
    provisions.unix_sockets = has(Grant::UnixSockets);
    provisions.file_locks = has(Grant::FileLocks);
    provisions.shared_memory = has(Grant::SharedMemory);
    provisions.writable_input_bytes =
        has(Grant::WritableWorkdir).then(|| limits::workdir_room(&capabilities.limits));
    Ok(provisions)
}

fn narrowed(translation: &Translation) -> NarrowedSyscall {
    let mut call = NarrowedSyscall::default();
    call.number = translation.number;
    let conditions = translation.conditions.iter();
    call.tests = conditions.map(|wanted| (wanted.index, wanted.mask, wanted.value)).collect();
    call
}

/// Returns the tool's `argv[0]`. That is the name by which a shell would start it, and by which it
/// names itself in messages. A program on a root disk may also use it to find its own files, so
/// there it is the whole path unless `PATH` leads to the program's folder.
fn program_name(manifest: &Manifest) -> &str {
    let program = &manifest.tool.program;
    let (folder, name) = program.rsplit_once('/').unwrap_or_default();
    let search_path = manifest.tool.environment.get("PATH");
    let is_found = search_path.is_some_and(|path| path.split(':').any(|entry| entry == folder));
    if is_found || !manifest.has_root_disk() { name } else { program }
}

/// Proves that a restored guest runs, before any of the caller's stdin is spent on it.
pub(super) fn wake(mut channel: impl Read + Write) -> io::Result<()> {
    FromHost::Wake.write_to(&mut channel)?;
    expect(&mut channel, &FromGuest::Armed)
}

/// Makes the warm-up call and discards its output. The guest is then armed again.
pub(super) fn warm_up(
    mut channel: impl Read + Write,
    manifest: &Manifest,
    call: &WarmUp,
) -> io::Result<()> {
    let arguments = manifest.start.arguments(call.args.clone());
    let arguments = arguments.into_iter().map(Bytes::from).collect();
    // A manifest is too small to hold more than one chunk.
    let stdin = FromHost::Stdin(Bytes::from(call.stdin.as_bytes()));
    let mut frames = Vec::new();
    for frame in [
        FromHost::Rehearse,
        start_frame(arguments, SystemTime::now(), false)?,
        stdin,
        FromHost::StdinEnd,
    ] {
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

//! PID 1 of an Ampoule guest. It serves one call, and then the host destroys the machine.

mod architecture;
mod arguments;
mod call_input;
mod channel;
mod files;
mod filter;
mod folders;
mod gvisor;
mod memory_watch;
mod mounts;
mod proxy;
mod relay;
mod sys;
mod tool;
mod work_areas;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::Duration;

use ampoule_protocol::{Bytes, Exit, Frame, FromGuest, FromHost, Start, Summary, VERSION};
use rustix::time::{ClockId, Timespec, clock_settime};

use crate::files::SentFiles;
use crate::memory_watch::MemoryWatch;
use crate::tool::Tool;
use crate::work_areas::WorkAreas;

fn main() -> io::Result<()> {
    // Anywhere else, this would mount over /tmp and kill every process it can.
    if std::process::id() != 1 {
        return Err(io::Error::other("tool_runner runs only as PID 1 of an Ampoule guest"));
    }
    let (mut channel, kernel_log) = match gvisor::is_in_use() {
        true => (gvisor::take_channel()?, None),
        false => mounts::with_all_devices(|| {
            mounts::mount_root_disk().during("mounting the root disk")?;
            Ok((channel::open()?, Some(sys::open_kernel_log()?)))
        })?,
    };
    let last_frame = match serve(&mut channel, kernel_log) {
        Ok(summary) => FromGuest::Ended(summary),
        Err(error) => FromGuest::Failed(error.to_string()),
    };
    last_frame.write_to(&mut channel)?;
    // Exiting would panic the kernel, perhaps before the host has read everything.
    loop {
        std::thread::park();
    }
}

/// Sets up the guest, runs any warm-up that the host asks for, and then runs the one real call.
fn serve(channel: &mut File, mut kernel_log: Option<File>) -> io::Result<Summary> {
    mounts::prepare_root().during("preparing the root")?;
    FromGuest::Ready { version: VERSION }.write_to(channel)?;
    let (FromHost::Configure(confinement), FromHost::Provide(provisions)) =
        (FromHost::read_from(channel)?, FromHost::read_from(channel)?)
    else {
        return Err(unexpected_frame());
    };
    let areas = WorkAreas::new(&confinement, &provisions);
    loop {
        areas.mount().during("mounting the work areas")?;
        let spawn = || tool::spawn(&confinement, &provisions).during("starting the tool");
        let tool = spawn()?;
        match channel::await_call(channel)? {
            FromHost::Rehearse => {
                let first_frame = FromHost::read_from(channel)?;
                let summary = run_call(channel, first_frame, tool, &areas, &[], &mut kernel_log)?;
                FromGuest::Ended(summary).write_to(channel)?;
                areas.discard().during("clearing up after the warm-up")?;
            }
            FromHost::Folders(paths) => {
                let to_path = |path: Bytes| PathBuf::from(OsString::from_vec(path.into_vec()));
                let paths: Vec<_> = paths.into_iter().map(to_path).collect();
                tool::kill_everything()?;
                drop(tool);
                folders::create(&paths, &areas).during("making a folder")?;
                let first_frame = FromHost::read_from(channel)?;
                return run_call(channel, first_frame, spawn()?, &areas, &paths, &mut kernel_log);
            }
            first_frame => {
                return run_call(channel, first_frame, tool, &areas, &[], &mut kernel_log);
            }
        }
    }
}

/// Receives a call's input, runs the tool to its end, and sends its output.
fn run_call(
    channel: &mut File,
    first_frame: FromHost,
    mut tool: Tool,
    areas: &WorkAreas,
    folders: &[PathBuf],
    kernel_log: &mut Option<File>,
) -> io::Result<Summary> {
    let call = call_input::receive(channel, first_frame, areas).during("receiving the input")?;
    for path in folders {
        folders::make_read_only(path).during("making a folder read-only")?;
    }
    let start = &call.start;
    // gVisor takes time and entropy from the host as it goes.
    if !gvisor::is_in_use() {
        set_time_and_entropy(start).during("setting the time and entropy")?;
    }
    let memory_watch = MemoryWatch::start().during("watching the memory")?;
    tool.start(&start.arguments, &call.variables, call.has_stdin)
        .during("passing the arguments")?;

    let mut sent_files = SentFiles::default();
    let mut exit = relay::until_exit(channel, &mut tool, call.proxy, &mut sent_files)?;
    let killed_stragglers = tool::kill_everything()?;
    relay::drain(channel, &mut tool)?;
    let was_killed = memory_watch.is_some_and(MemoryWatch::finish);
    if exit != Exit::Status(0) && (was_killed || kernel_log.as_mut().is_some_and(ran_out_of_memory))
    {
        exit = Exit::OutOfMemory;
    }
    Ok(Summary {
        exit,
        killed_stragglers,
        tmp_full: areas.is_scratch_full()?,
        output_full: work_areas::is_full(work_areas::OUTPUT)?,
        unsent_files: sent_files
            .send_changed(channel, start.send_output_files)
            .during("sending the output files")?,
    })
}

/// Sets the clock and reseeds the kernel's generator, since many guests start from the same bytes.
/// It must come before `execve`, which draws the tool's addresses and its stack canary.
fn set_time_and_entropy(start: &Start) -> io::Result<()> {
    let now = Duration::from_nanos(start.unix_time_nanos);
    clock_settime(ClockId::Realtime, Timespec::try_from(now).map_err(io::Error::other)?)?;
    sys::reseed(&start.entropy)
}

/// Returns whether the unread part of the kernel's log says that the OOM killer ended a process.
fn ran_out_of_memory(kernel_log: &mut File) -> bool {
    let mut record = [0; 8192];
    loop {
        match kernel_log.read(&mut record) {
            Ok(length @ 1..) => {
                // The message starts after the first `;`. Only its start counts, since later text
                // can hold a name that the tool chose.
                let message = record[..length].splitn(2, |&byte| byte == b';').nth(1);
                if message.is_some_and(|message| message.starts_with(b"Out of memory: Killed")) {
                    return true;
                }
            }
            // Older records were overwritten; newer ones follow.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
            _ => return false,
        }
    }
}

fn unexpected_frame() -> io::Error {
    io::Error::other("the host sent a frame out of order")
}

/// Adds to an error what was being done, since a bare errno explains little.
trait ErrorContext<T> {
    fn during(self, activity: &str) -> io::Result<T>;
}

impl<T, E: std::fmt::Display> ErrorContext<T> for Result<T, E> {
    fn during(self, activity: &str) -> io::Result<T> {
        self.map_err(|error| io::Error::other(format!("{activity}: {error}")))
    }
}
